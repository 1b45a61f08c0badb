//! Reading a replica's own log back.

use std::{
    io,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;

use super::{Log, Record, line::Header, read::Input, record::Kind};

/// How far a file's time may lag behind that of its last record, as on a file server with a clock of its own.
const CLOCK_SLACK: Duration = Duration::from_secs(3600);

/// The log at `file`, without the closed files that end before `since`.
pub(super) fn input(file: &Path, since: Option<Timestamp>) -> io::Result<Input> {
    Input::of_log(file, since.and_then(|since| SystemTime::from(since).checked_sub(CLOCK_SLACK)), Arc::new(()))
}

impl Log {
    /// Gives the claim's UID of each `session-opened` record in the file, from `since` or earlier. It blocks.
    pub fn each_opening(&self, since: Option<Timestamp>, mut found: impl FnMut(&str)) -> io::Result<()> {
        let Some(file) = self.file() else { return Ok(()) };
        let mut input = input(file, since)?;
        while input.advance()? {
            if Header::of(input.line()).is_some_and(|header| header.kind == Kind::SessionOpened.as_str().as_bytes())
                && let Ok(Record { claim_uid: Some(uid), .. }) = Record::parse(input.line())
            {
                found(&uid);
            }
        }
        Ok(())
    }
}
