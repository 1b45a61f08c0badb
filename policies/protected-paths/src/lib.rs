//! Keeps paths read-only or unreadable.

mod entry;
mod filters;

use std::cell::RefCell;

use entry::{Entry, Placed};
use sandgate_policy::{Access, Context, Denial, File, Interests, Policy, Reach, Request, excerpt};
use serde::Deserialize;

const SCHEMA: &str = include_str!("../settings.schema.json");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    read_only: Vec<Entry>,
    #[serde(default)]
    unreadable: Vec<Entry>,
    #[serde(default)]
    recursive_reads: RecursiveReads,
    defaults: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RecursiveReads {
    #[default]
    Deny,
    Allow,
}

struct ProtectedPaths {
    settings: Settings,
    /// One for each workspace and home seen, which the gateway's configuration bounds.
    sites: RefCell<Vec<Site>>,
}

/// The entries, placed in one kind of sandbox.
struct Site {
    workspace: String,
    home: String,
    read_only: Vec<Placed>,
    unreadable: Vec<Placed>,
}

impl Policy for ProtectedPaths {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const SUMMARY: &str = "Keeps paths read-only or unreadable";
    const SETTINGS_SCHEMA: &str = SCHEMA;

    type Settings = Settings;

    fn new(mut settings: Settings) -> Result<Self, String> {
        if settings.defaults.unwrap_or(true) {
            // The schema's `default` says the same to the tools that mount it.
            settings.read_only.push(Entry::try_from(String::from(".cognition"))?);
        }
        Ok(Self { settings, sites: RefCell::default() })
    }

    fn interests(&self) -> Interests {
        let (read_only, unreadable) = (!self.settings.read_only.is_empty(), !self.settings.unreadable.is_empty());
        let wanted = [
            (Access::Write, read_only),
            (Access::Read, unreadable),
            (Access::Delete, read_only || unreadable),
            (Access::Name, self.settings.unreadable.iter().any(|entry| !entry.is_file)),
        ];
        let accesses = wanted.into_iter().filter_map(|(access, wanted)| wanted.then_some(access)).collect();
        Interests { accesses, ..Interests::default() }
    }

    fn check(&self, request: &Request) -> Result<(), Denial> {
        let Context { workspace, home, .. } = &request.context;
        let mut sites = self.sites.borrow_mut();
        let known = sites.iter().position(|site| site.workspace == *workspace && site.home == *home);
        let index = known.unwrap_or_else(|| {
            let place = |entries: &[Entry]| entries.iter().flat_map(|entry| entry.place(workspace, home)).collect();
            let (read_only, unreadable) = (place(&self.settings.read_only), place(&self.settings.unreadable));
            sites.push(Site { workspace: workspace.clone(), home: home.clone(), read_only, unreadable });
            sites.len() - 1
        });
        let site = &sites[index];
        let files = |access| request.effects.files.iter().filter(move |file| file.access == access);
        for file in files(Access::Delete).chain(files(Access::Write)) {
            site.read_only.iter().try_for_each(|placed| check_change(placed, file, "read-only"))?;
        }
        for placed in &site.unreadable {
            // A file that was moved away could be read under its new name.
            files(Access::Delete).try_for_each(|file| check_change(placed, file, "unreadable"))?;
            files(Access::Read).try_for_each(|file| check_read(placed, file, self.settings.recursive_reads))?;
            if !placed.entry.is_file {
                files(Access::Name).try_for_each(|file| check_listing(placed, file))?;
            }
        }
        Ok(())
    }
}

fn check_read(placed: &Placed, file: &File, recursive_reads: RecursiveReads) -> Result<(), Denial> {
    let entry = &placed.entry;
    let guarded = file.recursive && recursive_reads == RecursiveReads::Deny;
    match placed.reach(file) {
        Reach::Inside => {
            let message = format!("{} is unreadable. Work without it, or ask the user.", excerpt(&file.path));
            Err(Denial::new("unreadable", message))
        }
        Reach::Above { ways, .. } if guarded && ways.iter().any(|way| filters::may_read(file, way, entry)) => {
            let advice = format!("Add {}, or name a narrower path.", entry.exclusion());
            Err(Denial::new("recursive-read", format!("This would also read {entry}, which is unreadable. {advice}")))
        }
        _ => Ok(()),
    }
}

/// The names in a folder are its content. Its own name is its parent's, so `du -s *` may match it. A walk from above
/// passes: it prints no file, and `find .` is everyday work.
fn check_listing(placed: &Placed, file: &File) -> Result<(), Denial> {
    let parent = file.path.rsplit_once('/').filter(|_| file.pattern);
    let listed = parent.map(|(parent, _)| File { path: parent.into(), ..file.clone() });
    check_read(placed, listed.as_ref().unwrap_or(file), RecursiveReads::Allow)
}

fn check_change(placed: &Placed, file: &File, rule: &str) -> Result<(), Denial> {
    let entry = &placed.entry;
    let (extent, advice) = match placed.reach(file) {
        Reach::Inside => ("", "Use another path, or ask the user."),
        Reach::Above { ways, named: true }
            if file.recursive && ways.iter().any(|way| filters::changes(file, way, entry)) =>
        {
            ("all of ", "Name just the paths that you mean.")
        }
        _ => return Ok(()),
    };
    let verb = if file.access == Access::Delete { "delete or move" } else { "change" };
    let path = excerpt(&file.path);
    Err(Denial::new(rule, format!("You cannot {verb} {extent}{path}, since {entry} is {rule}. {advice}")))
}

sandgate_policy::export!(ProtectedPaths);
