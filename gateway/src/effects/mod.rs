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

use analysis::Analysis;

pub use crate::policy::world::effects::{Access, Certainty, Effects, File, Flag, Hidden, Run, Variable, Word};
use crate::{config::Tenant, policy::world::types::Action};
pub use error::Error;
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

impl<'a> From<&'a Tenant> for Site<'a> {
    fn from(tenant: &'a Tenant) -> Self {
        Self { workspace: &tenant.workspace, home: &tenant.home }
    }
}

/// What a request would do, but for an upload's content.
pub fn of_action(action: &Action, site: Site) -> Result<Effects, Error> {
    Ok(match action {
        Action::Execute(script) => of_script(script, site)?,
        Action::Upload(path) => of_path(path, Access::Write, site),
        Action::Download(path) => of_path(path, Access::Read, site),
        Action::List(path) | Action::Exists(path) => of_path(path, Access::Name, site),
        Action::Http(request) => Effects { secrets: secrets::kinds(request.path.as_bytes()), ..nothing() },
    })
}

impl Effects {
    /// Adds the kinds of credential in an upload's content.
    pub fn add_secrets(&mut self, kinds: Vec<String>) {
        self.secrets.extend(kinds);
        self.secrets.sort();
        self.secrets.dedup();
    }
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
                files.push(paths::file(path, access));
            }
        }
    }
    Effects { files, secrets: secrets::kinds(path.as_bytes()), ..nothing() }
}

fn nothing() -> Effects {
    Effects { runs: Vec::new(), files: Vec::new(), hidden: Vec::new(), secrets: Vec::new() }
}
