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

#[derive(Default, PartialEq, Deserialize)]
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
        let wanted =
            [(Access::Write, read_only), (Access::Read, unreadable), (Access::Delete, read_only || unreadable)];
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
        for file in &request.effects.files {
            if matches!(file.access, Access::Write | Access::Delete) {
                site.read_only.iter().try_for_each(|placed| check_change(placed, file, "read-only"))?;
            }
            match file.access {
                Access::Read => site.unreadable.iter().try_for_each(|placed| self.check_read(placed, file))?,
                // A file that was moved away could be read under its new name.
                Access::Delete => {
                    site.unreadable.iter().try_for_each(|placed| check_change(placed, file, "unreadable"))?
                }
                Access::Write | Access::Name => {}
            }
        }
        Ok(())
    }
}

impl ProtectedPaths {
    fn check_read(&self, placed: &Placed, file: &File) -> Result<(), Denial> {
        let (path, entry) = (excerpt(&file.path), &placed.entry);
        match placed.reach(file) {
            Reach::Inside => Err(Denial::new(
                "unreadable",
                format!(
                    "{path} is unreadable ({entry} is protected). Work without it, or ask the user for what you need."
                ),
            )),
            Reach::Above { ways, .. }
                if file.recursive
                    && self.settings.recursive_reads == RecursiveReads::Deny
                    && ways.iter().any(|way| filters::may_read(file, way, entry)) =>
            {
                let advice = entry.exclusion();
                Err(Denial::new(
                    "recursive-read",
                    format!(
                        "Reading all of {path} would include {entry}, which is unreadable. Add {advice}, or name a narrower path."
                    ),
                ))
            }
            _ => Ok(()),
        }
    }
}

fn check_change(placed: &Placed, file: &File, rule: &str) -> Result<(), Denial> {
    let (path, entry) = (excerpt(&file.path), &placed.entry);
    let verb = if file.access == Access::Delete { "delete or move" } else { "change" };
    let message = match placed.reach(file) {
        Reach::Inside => {
            format!("You cannot {verb} {path}, since {entry} is {rule}. Use another path, or ask the user.")
        }
        Reach::Above { ways, named: true }
            if file.recursive && ways.iter().any(|way| filters::changes(file, way, entry)) =>
        {
            format!(
                "You cannot {verb} all of {path}, since it holds {entry}, which is {rule}. Name just the paths that you mean."
            )
        }
        _ => return Ok(()),
    };
    Err(Denial::new(rule, message))
}

sandgate_policy::export!(ProtectedPaths);
