//! Lets curl and wget fetch only from listed hosts, never after a secret was read, and unasked only in working hours.

use sandgate_policy::{
    Access, Answer, Context, Denial, File, Glob, Interests, PathGlob, Policy, Question, Reach, Request, Run, Word,
    excerpt,
};
use serde::Deserialize;

const PROGRAMS: [&str; 2] = ["curl", "wget"];

/// Options with which the connection goes elsewhere than the URL says, or the URLs come from a file.
const DETOURS: [&str; 7] =
    ["--proxy", "--preproxy", "--resolve", "--connect-to", "--config", "--input-file", "--execute"];

/// The mark of a session that has read a secret.
const READ_SECRET: &str = "read-secret";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AllowedHosts {
    hosts: Vec<Glob>,
    #[serde(default)]
    secrets: Vec<String>,
    working_hours: Option<WorkingHours>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkingHours {
    from: u8,
    until: u8,
    #[serde(default)]
    utc_offset_minutes: i32,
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
        let accesses = if self.secrets.is_empty() { Vec::new() } else { vec![Access::Read] };
        Interests { programs: PROGRAMS.map(String::from).into(), accesses, ..Interests::default() }
    }

    fn answer(&self, Request { context, effects, .. }: &Request) -> Result<Answer, Denial> {
        let mut answer = Answer::default();
        let reads_secret = effects.files.iter().any(|file| self.reads_secret(file, context));
        if reads_secret {
            answer.set_mark(context, READ_SECRET, "yes");
        }
        for run in effects.runs.iter().filter(|run| PROGRAMS.contains(&run.program.as_str())) {
            if reads_secret || context.mark(READ_SECRET).is_some() {
                let message = "A session that reads a secret may not use the network. Ask the user for the file.";
                return Err(Denial::new("after-secret", message));
            }
            self.check_download(run)?;
            if self.working_hours.as_ref().is_some_and(|hours| !hours.include(context)) {
                answer.ask(Question::new("after-hours", "This download is outside working hours."));
            }
        }
        Ok(answer)
    }
}

impl WorkingHours {
    fn include(&self, context: &Context) -> bool {
        let now = context.local_time(self.utc_offset_minutes);
        now.weekday <= 5 && (self.from..self.until).contains(&now.hour)
    }
}

impl AllowedHosts {
    fn reads_secret(&self, file: &File, context: &Context) -> bool {
        let reaches = |secret: &String| match PathGlob::new(&context.workspace, secret).reach(file) {
            Reach::Inside => true,
            Reach::Above { .. } => file.recursive,
            Reach::Apart => false,
        };
        file.access == Access::Read && self.secrets.iter().any(reaches)
    }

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
