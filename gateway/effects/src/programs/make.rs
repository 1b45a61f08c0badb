//! The recipes of a Makefile that the command has written.

use std::collections::BTreeSet;

use super::{Host, Invocation, launch};
use crate::budget::STEP;
use crate::error::Done;
use crate::recorder::CodeLocation;
use crate::text::{PLAIN, Text};

struct Rule<'a> {
    targets: &'a str,
    prerequisites: &'a str,
    /// Each line of the recipe, with its number.
    recipe: Vec<(u32, &'a str)>,
}

/// Follows the recipes of the goals and of their prerequisites. make's variables count as unknown names.
pub fn make(host: &mut impl Host, call: &Invocation) -> Done {
    let file = call.values("-f").next().cloned().unwrap_or_else(|| Text::new("Makefile"));
    let content = if file.text == "-" { host.input().cloned().unwrap_or_default() } else { host.read_file(&file)? };
    if !content.has_known_part() || call.has("-n") {
        return Ok(());
    }
    let rules = rules(&content.text);
    let mut goals: Vec<_> =
        call.operands.iter().map(|goal| goal.text.as_str()).filter(|goal| !goal.contains('=')).collect();
    if goals.is_empty() {
        goals.extend(rules.iter().map(|rule| rule.targets.trim()).find(|targets| !targets.starts_with('.')));
    }
    let mut location = CodeLocation { allows_unknown_code: true, ..host.recorder().location.clone() };
    location.script = content.file().map(|path| path.to_path("/").into()).or(location.script);
    let mut seen = BTreeSet::new();
    while let Some(goal) = goals.pop() {
        host.spend(STEP + content.text.len())?;
        for rule in rules.iter().filter(|rule| rule.targets.split_whitespace().any(|target| target == goal)) {
            goals.extend(rule.prerequisites.split_whitespace().filter(|name| seen.insert(*name)));
            for (line, command) in &rule.recipe {
                let script = Text::new(without_variables(command.trim_start_matches(['\t', ' ', '@', '-', '+'])));
                host.at_location(CodeLocation { line: *line, ..location.clone() }, |host| {
                    launch::start_script(host, &script)
                })?;
            }
        }
    }
    Ok(())
}

fn rules(makefile: &str) -> Vec<Rule<'_>> {
    let mut rules: Vec<Rule> = Vec::new();
    for (number, line) in (1..).zip(makefile.lines()) {
        if line.starts_with('\t') {
            rules.last_mut().into_iter().for_each(|rule| rule.recipe.push((number, line)));
        } else if let Some((targets, rest)) = line.split_once(':')
            && !targets.contains(['=', '#'])
            && !rest.starts_with('=')
        {
            let (prerequisites, command) = rest.split_once(';').unwrap_or((rest, ""));
            rules.push(Rule { targets, prerequisites, recipe: vec![(number, command)] });
        }
    }
    rules
}

fn without_variables(command: &str) -> String {
    let mut script = String::new();
    let mut rest = command;
    while let Some((before, after)) = rest.split_once('$') {
        let mut characters = after.chars();
        let first = characters.next();
        script.push_str(before);
        script.push(if first == Some('$') { '$' } else { PLAIN });
        rest = match first {
            Some('(' | '{') => after.split_once([')', '}']).map_or("", |(_, rest)| rest),
            _ => characters.as_str(),
        };
    }
    script + rest
}
