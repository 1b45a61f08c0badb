//! The approvals of `sandgate dev`: `KEY.json` and `KEY.zst` in a folder that only one process uses.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use sandgate_model::{Digest, TenantName};

use super::{Approval, ApprovalStore, ApprovalStoreError, StoredApproval};

pub struct ApprovalFolder {
    folder: PathBuf,
    writing: Mutex<()>,
}

impl From<io::Error> for ApprovalStoreError {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

/// A missing file or folder is no error.
fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

impl ApprovalFolder {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, writing: Mutex::default() }
    }

    fn file(&self, key: &str, extension: &str) -> PathBuf {
        self.folder.join(key).with_extension(extension)
    }

    fn read(&self, key: &str) -> io::Result<Option<StoredApproval>> {
        let Some(json) = optional(fs::read(self.file(key, "json")))? else { return Ok(None) };
        let version = Digest::of(&json).to_string();
        Ok(Some(StoredApproval { key: key.into(), version, approval: serde_json::from_slice(&json)? }))
    }

    fn write(&self, file: PathBuf, bytes: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(bytes)?;
        draft.persist(file)?;
        Ok(())
    }

    /// Makes a change if the approval is at `version`, where `None` means that it does not exist.
    fn change(&self, key: &str, version: Option<&str>, change: impl FnOnce() -> io::Result<()>) -> io::Result<bool> {
        let _writing = self.writing.lock();
        let is_current = self.read(key)?.as_ref().map(|stored| stored.version.as_str()) == version;
        if is_current { change().map(|()| true) } else { Ok(false) }
    }
}

#[async_trait]
impl ApprovalStore for ApprovalFolder {
    async fn get(&self, key: &str) -> Result<Option<StoredApproval>, ApprovalStoreError> {
        Ok(self.read(key)?)
    }

    async fn list(&self, tenant: Option<&TenantName>) -> Result<Vec<StoredApproval>, ApprovalStoreError> {
        let mut listed = Vec::new();
        for entry in optional(fs::read_dir(&self.folder))?.into_iter().flatten() {
            if let Some(key) = entry?.file_name().to_string_lossy().strip_suffix(".json") {
                listed.extend(self.read(key)?.filter(|it| tenant.is_none_or(|tenant| it.approval.tenant == *tenant)));
            }
        }
        Ok(listed)
    }

    async fn create(&self, key: &str, approval: &Approval, details: Vec<u8>) -> Result<bool, ApprovalStoreError> {
        Ok(self.change(key, None, || {
            self.write(self.file(key, "zst"), &details)?;
            self.write(self.file(key, "json"), &serde_json::to_vec(approval)?)
        })?)
    }

    async fn details(&self, key: &str) -> Result<Option<Vec<u8>>, ApprovalStoreError> {
        Ok(optional(fs::read(self.file(key, "zst")))?)
    }

    async fn replace(
        &self,
        StoredApproval { key, version, approval }: &StoredApproval,
    ) -> Result<bool, ApprovalStoreError> {
        Ok(self.change(key, Some(version), || self.write(self.file(key, "json"), &serde_json::to_vec(approval)?))?)
    }

    async fn delete(&self, StoredApproval { key, version, .. }: &StoredApproval) -> Result<bool, ApprovalStoreError> {
        let remove =
            || ["json", "zst"].into_iter().try_for_each(|extension| fs::remove_file(self.file(key, extension)));
        Ok(self.change(key, Some(version), remove)?)
    }
}
