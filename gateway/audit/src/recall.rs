//! Reading a replica's own log back.

use std::{
    io,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;

use super::{
    Log, Record,
    line::Header,
    read::Input,
    record::{RecordBody, RecordKind},
};

/// How far a file's time may lag behind that of its last record, as on a file server with a clock of its own.
const CLOCK_SLACK: Duration = Duration::from_secs(3600);

impl Input {
    /// The log at `file`, without the rotated files that end before `since`.
    pub fn since(file: &Path, since: Option<Timestamp>) -> io::Result<Self> {
        Self::of_log(file, since.and_then(|since| SystemTime::from(since).checked_sub(CLOCK_SLACK)), Arc::new(()))
    }
}

impl Log {
    /// Gives the claim's UID of each `session-opened` record in the file, from `since` or earlier. It blocks.
    pub fn each_opening(&self, since: Option<Timestamp>, mut found: impl FnMut(&str)) -> io::Result<()> {
        let Some(file) = self.file() else { return Ok(()) };
        let mut input = Input::since(file, since)?;
        while input.advance()? {
            if Header::of(input.line())
                .is_some_and(|header| header.kind == RecordKind::SessionOpened.as_str().as_bytes())
                && let Ok(Record { body: RecordBody::SessionOpened(session), .. }) = Record::parse(input.line())
            {
                found(&session.claim_uid);
            }
        }
        Ok(())
    }
}
