//! File actions as the shell commands that they stand for, so that a rule about `rm` also holds for a delete request.

use std::borrow::Cow;

use sandgate_policy::{Action, Actions, Certainty, Flag, Glob, Request, Run, Transfer, Word};

const PROGRAMS: [(&str, Actions); 5] = [
    ("rm", Actions::DELETE),
    ("mv", Actions::MOVE),
    ("cp", Actions::COPY),
    ("mkdir", Actions::MAKE_FOLDER),
    ("tar", Actions::EXTRACT),
];

const RECURSIVE: &[&str] = &["-r", "-R", "--recursive"];

/// The file actions that count as a run of this program.
pub fn equivalent_to(program: &Glob) -> Actions {
    PROGRAMS.into_iter().filter(|(name, _)| program.matches(name)).map(|(_, actions)| actions).collect()
}

/// The request's runs, or the one run that its file action stands for.
pub fn runs(request: &Request) -> Cow<'_, [Run]> {
    let is_recursive = || request.effects.files.iter().any(|file| file.recursive);
    let run = match &request.action {
        Action::Delete(path) if is_recursive() => run("rm", &[RECURSIVE, &["-f", "--force"]], &[path]),
        Action::Delete(path) => run("rm", &[], &[path]),
        Action::Move(Transfer { source, destination }) => run("mv", &[], &[source, destination]),
        Action::Copy(Transfer { source, destination }) => run("cp", &[RECURSIVE], &[source, destination]),
        Action::MakeFolder(path) => run("mkdir", &[&["-p", "--parents"]], &[path]),
        Action::Extract(_) => run("tar", &[&["-x", "--extract", "--get"]], &[]),
        _ => return Cow::Borrowed(&request.effects.runs),
    };
    Cow::Owned(vec![run])
}

fn run(program: &str, options: &[&[&str]], operands: &[&str]) -> Run {
    let word = |text: &str| Word { text: text.into(), certainty: Certainty::Literal };
    let flag = |names: &&[&str]| Flag { names: names.iter().map(|&name| name.into()).collect(), value: None };
    Run {
        program: program.into(),
        arguments: options.iter().map(|names| names[0]).chain(operands.iter().copied()).map(word).collect(),
        subcommand: Vec::new(),
        options: options.iter().map(flag).collect(),
        operands: operands.iter().copied().map(word).collect(),
        variables: Vec::new(),
        directory: None,
        piped_from: Vec::new(),
        input: None,
        elsewhere: None,
        origin: None,
    }
}
