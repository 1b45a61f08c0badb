//! What a request would run and touch.

mod analysis;
mod error;
mod paths;
mod programs;
pub mod secrets;
mod shell;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod touch;
mod unwrap;

use std::{collections::BTreeMap, panic::catch_unwind, sync::Arc};

use analysis::Analysis;

pub use error::Error;
pub use programs::{ProgramNames, program_names};
use sandgate_model::{Access, Certainty, Effects, File, Flag, Hidden, Operation, Run, Variable, Word};
pub use unwrap::unwrap_shell;

/// Linux allows one argument 128 KiB, its closing NUL included, so a longer command cannot run.
pub const MAX_COMMAND: usize = 128 * 1024 - 1;

/// Commands up to this length take a few milliseconds at most. Longer ones belong off the I/O threads.
pub const INLINE_LIMIT: usize = 8 * 1024;

/// Levels of quotes, substitutions, compound commands, calls and wrappers. A substitution or a subshell takes two. The parser
/// may take 1.5 MiB of a 2 MiB stack at any level, so these must fit in the rest, also in a debug build.
const MAX_DEPTH: usize = 48;
const TOO_DEEP: &str = "it nests too deeply, or a function calls itself";

/// Where a command would run.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    pub workspace: &'a str,
    pub home: &'a str,
}

/// The files that have been read from the sandbox, by absolute path. `None` is a file that is missing or too large.
pub type StoredFiles = BTreeMap<String, Option<Arc<[u8]>>>;

/// What an operation would do, as far as the files that have been read show.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub effects: Effects,
    /// The absolute paths of possible shell scripts that would run and are not among the stored files. A caller that
    /// can read them from the sandbox should do so, and analyse the operation again.
    pub unread_scripts: Vec<String>,
}

/// What an operation would do, except for the credentials in an upload's content. A panic becomes an error.
pub fn analyze(operation: &Operation, site: Site, stored: &StoredFiles) -> Result<Report, Error> {
    let _ = stored;
    let effects = catch_unwind(|| of_operation(operation, site)).unwrap_or(Err(Error::Crashed))?;
    Ok(Report { effects, unread_scripts: Vec::new() })
}

/// As [`analyze`] with no stored files, but gives up on an operation that takes more than a fraction of a millisecond.
pub fn analyze_quickly(operation: &Operation, site: Site) -> Option<Result<Report, Error>> {
    let is_long = matches!(operation, Operation::Execute(command) if command.script.len() > INLINE_LIMIT);
    (!is_long).then(|| analyze(operation, site, &StoredFiles::new()))
}

fn of_operation(operation: &Operation, site: Site) -> Result<Effects, Error> {
    let below = |path: &str, access, recursive| {
        let mut effects = of_path(path, access, site);
        effects.files.iter_mut().for_each(|file| file.recursive = recursive);
        effects
    };
    let transfer = |mut source: Effects, destination: &str| {
        let destination = below(destination, Access::Write, true);
        source.files.extend(destination.files);
        source.add_secrets(destination.secrets);
        source
    };
    let in_text = |text: &str| Effects { secrets: secrets::kinds(text.as_bytes()), ..Effects::default() };
    Ok(match operation {
        Operation::Execute(command) => of_script(&command.script, site)?,
        Operation::Upload { path } | Operation::MakeFolder { path } => of_path(path, Access::Write, site),
        Operation::Download { path } => of_path(path, Access::Read, site),
        Operation::List { path, recursive } => below(path, Access::Name, *recursive),
        Operation::Exists { path } => of_path(path, Access::Name, site),
        Operation::Delete { path, recursive } => below(path, Access::Delete, *recursive),
        Operation::Move(it) => transfer(below(&it.source, Access::Delete, true), &it.destination),
        Operation::Copy(it) => transfer(below(&it.source, Access::Read, true), &it.destination),
        Operation::Extract { path, .. } => below(path, Access::Write, true),
        Operation::Input { text, .. } => in_text(text),
        Operation::Http(request) => in_text(&request.path),
        Operation::Egress(request) => in_text(request.path.as_deref().unwrap_or_default()),
        Operation::Signal { .. } | Operation::Open => Effects::default(),
    })
}

/// What `sh -c <script>` would do.
pub fn of_script(script: &str, site: Site) -> Result<Effects, Error> {
    if script.len() > MAX_COMMAND {
        return Err(Error::TooLarge);
    }
    let mut analysis = Analysis::new(site, script.len());
    analysis.whole_script(&text::without_markers(script))?;
    Ok(Effects { secrets: secrets::kinds(script.as_bytes()), ..analysis.effects })
}

/// What a file endpoint would touch, in every reading that a router or runtime may give `path`.
pub fn of_path(path: &str, access: Access, site: Site) -> Effects {
    let cuts = ['?', '#'].into_iter().filter_map(|mark| path.find(mark));
    let mut files: Vec<File> = Vec::new();
    for sent in std::iter::once(path.len()).chain(cuts).map(|end| &path[..end]) {
        for reading in [sent, sent.trim_start_matches('/')] {
            let path = paths::without_process_links(paths::resolve(site.workspace, reading), site.workspace);
            if files.iter().all(|file| file.path != path) {
                files.push(File::new(path, access));
            }
        }
    }
    Effects { files, secrets: secrets::kinds(path.as_bytes()), ..Effects::default() }
}
