//! The log's file: its lock, its rotation and the choice of what retention deletes.

use std::{
    fs,
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use super::OpenError;
use crate::{LogOptions, rotation};

const DAY: Duration = Duration::from_secs(86_400);

/// Between rotations, retention looks at the folder this often.
const SURVEY_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct LogFile {
    /// Absolute, with no links.
    pub path: PathBuf,
    pub handle: Arc<File>,
    pub size: u64,
    /// Cleared by a rotation that failed, so that it is not tried again after every batch.
    pub may_rotate: bool,
    begun: SystemTime,
    surveyed: Option<Instant>,
    /// Deleted before that could be recorded.
    deleted: Vec<Expired>,
    /// A file of its own, since the log's changes with each rotation.
    _lock: File,
}

pub(super) struct Expired {
    pub path: PathBuf,
    pub last_seq: u64,
    pub size: u64,
    pub reason: &'static str,
}

impl LogFile {
    pub fn open(named: &Path) -> Result<Self, OpenError> {
        let failed = |cause| OpenError::File { file: named.into(), cause };
        if fs::metadata(named).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(OpenError::NotAFile(named.into()));
        }
        append_to(named).map_err(failed)?;
        let path = named.canonicalize().map_err(failed)?;
        let lock_name = format!(".{}.lock", path.file_name().unwrap_or_default().display());
        let lock = append_to(&path.with_file_name(lock_name)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(named.into()),
            TryLockError::Error(cause) => failed(cause),
        })?;
        let handle = Arc::new(append_to(&path).map_err(failed)?);
        let mut file = Self {
            path,
            handle,
            size: 0,
            may_rotate: true,
            begun: SystemTime::now(),
            surveyed: None,
            deleted: Vec::new(),
            _lock: lock,
        };
        file.measure().map_err(failed)?;
        Ok(file)
    }

    pub fn measure(&mut self) -> io::Result<()> {
        let metadata = self.handle.metadata()?;
        self.size = metadata.len();
        self.begun = metadata.created().unwrap_or_else(|_| SystemTime::now());
        Ok(())
    }

    pub fn reopen(&mut self) -> io::Result<()> {
        self.handle = Arc::new(append_to(&self.path)?);
        self.surveyed = None;
        self.measure()
    }

    pub fn is_gone(&self) -> bool {
        !rotation::names(&self.path, &self.handle)
    }

    pub fn is_a_day_old(&self) -> bool {
        self.begun.elapsed().is_ok_and(|age| age >= DAY)
    }

    /// Gives the file its closed name.
    pub fn close(&mut self, last_seq: u64) -> io::Result<()> {
        let closed = rotation::closed_name(&self.path, last_seq);
        let renamed =
            if closed.exists() { Err(io::ErrorKind::AlreadyExists.into()) } else { fs::rename(&self.path, closed) };
        self.may_rotate = renamed.is_ok();
        renamed
    }

    /// The closed files to delete, oldest first. They always start the chain, so what remains has no gap.
    pub fn expired(&mut self, retention: &LogOptions) -> Vec<Expired> {
        let mut expired = std::mem::take(&mut self.deleted);
        if retention.retention_days.or(retention.retention_bytes).is_some()
            && self.surveyed.is_none_or(|at| at.elapsed() >= SURVEY_INTERVAL)
        {
            self.surveyed = Some(Instant::now());
            let found = self.survey(retention);
            expired.extend(
                found.inspect_err(|error| tracing::warn!("cannot apply audit retention: {error}")).unwrap_or_default(),
            );
        }
        expired
    }

    /// Runs a write. A full disk has no room for the record of a deletion, so there the deletion comes first.
    pub fn making_room<T>(
        &mut self,
        retention: &LogOptions,
        write: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        write(self).inspect_err(|error| {
            if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                let expired = self.survey(retention).unwrap_or_default();
                self.deleted.extend(expired.into_iter().take_while(|old| fs::remove_file(&old.path).is_ok()));
            }
        })
    }

    fn survey(&self, retention: &LogOptions) -> io::Result<Vec<Expired>> {
        let measured =
            rotation::closed(&self.path)?.into_iter().map(|closed| Ok((fs::metadata(&closed.path)?, closed)));
        let files = measured.collect::<io::Result<Vec<_>>>()?;
        let mut total = self.size + files.iter().map(|(metadata, _)| metadata.len()).sum::<u64>();
        let mut expired = Vec::new();
        for (metadata, closed) in files {
            let days_old = metadata.modified()?.elapsed().unwrap_or_default().as_secs() / DAY.as_secs();
            let reason = match retention {
                LogOptions { retention_days: Some(days), .. } if days_old >= *days => "age",
                LogOptions { retention_bytes: Some(bytes), .. } if total > *bytes => "size",
                _ => break,
            };
            total -= metadata.len();
            expired.push(Expired { path: closed.path, last_seq: closed.last_seq, size: metadata.len(), reason });
        }
        Ok(expired)
    }
}

/// Commands are confidential, so what this creates is its owner's alone.
fn append_to(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)
}
