//! Lets curl and wget fetch only from listed hosts.

use sandgate_policy::{Denial, Glob, Interests, Policy, Request, Run, Word, excerpt};
use serde::Deserialize;

const PROGRAMS: [&str; 2] = ["curl", "wget"];

/// Options with which the connection goes elsewhere than the URL says, or the URLs come from a file.
const DETOURS: [&str; 7] =
    ["--proxy", "--preproxy", "--resolve", "--connect-to", "--config", "--input-file", "--execute"];

#[derive(Deserialize)]
struct AllowedHosts {
    hosts: Vec<Glob>,
}

impl Policy for AllowedHosts {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const SUMMARY: &str = "Lets curl and wget fetch only from listed hosts";
    const SETTINGS_SCHEMA: &str = include_str!("../settings.schema.json");

    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        Ok(settings)
    }

    fn interests(&self) -> Interests {
        Interests { programs: PROGRAMS.map(String::from).into(), ..Interests::default() }
    }

    fn check(&self, request: &Request) -> Result<(), Denial> {
        let mut downloads = request.effects.runs.iter().filter(|run| PROGRAMS.contains(&run.program.as_str()));
        downloads.try_for_each(|run| self.check_download(run))
    }
}

impl AllowedHosts {
    fn check_download(&self, run: &Run) -> Result<(), Denial> {
        if let Some(option) = DETOURS.iter().find(|option| run.flags(option).next().is_some()) {
            return Err(Denial::new("detour", format!("{option} hides where this connects. Run it without.")));
        }
        let unknown = || Denial::new("unknown-host", "The host is not known until this runs. Write the URL out.");
        if run.may_hide_flags() {
            return Err(unknown());
        }
        for url in run.operands.iter().chain(run.flags("--url").filter_map(|flag| flag.value.as_ref())) {
            let host = host(url).ok_or_else(unknown)?;
            if !self.hosts.iter().any(|allowed| allowed.matches(&host)) {
                let hosts: Vec<_> = self.hosts.iter().map(Glob::as_str).collect();
                let message = format!("{} is not an allowed host. Use {}.", excerpt(&host), hosts.join(" or "));
                return Err(Denial::new("other-host", message));
            }
        }
        Ok(())
    }
}

/// The URL's host, when all of it is known.
fn host(url: &Word) -> Option<String> {
    let scheme = url.text.split_once("://").filter(|(scheme, _)| scheme.chars().all(char::is_alphabetic));
    let rest = scheme.map_or(url.text.as_str(), |(_, rest)| rest);
    let authority = match rest.split_once(['/', '?', '#']) {
        Some((authority, _)) => authority,
        None => url.literal().and(Some(rest))?,
    };
    let host = authority.rsplit('@').next()?.split(':').next()?;
    // curl expands `{a,b}` and `[1-9]` itself.
    (!authority.contains(['{', '[', '\\'])).then(|| host.to_ascii_lowercase())
}

sandgate_policy::export!(AllowedHosts);
