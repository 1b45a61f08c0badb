//! The policy store of `sandgate dev`: `<tenant>/<policy>.json` and `<tenant>/<digest>.zst` in a folder.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use futures_util::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use sandgate_model::{Digest, PolicyName};
use tokio::sync::watch;

use super::{
    PolicyStore,
    store::{ModuleChunk, PolicyListing, PolicySpec, PolicyStatus, StoreError, StoredPolicy},
};
use crate::config::Tenant;

pub fn store(folder: PathBuf) -> Arc<dyn PolicyStore> {
    Arc::new(FolderStore { root: folder, writing: Mutex::default(), changes: watch::Sender::new(()) })
}

struct FolderStore {
    root: PathBuf,
    writing: Mutex<()>,
    changes: watch::Sender<()>,
}

impl FolderStore {
    fn of(&self, tenant: &Tenant) -> PathBuf {
        self.root.join(tenant.name.as_str())
    }

    fn policy_file(&self, tenant: &Tenant, name: &PolicyName) -> PathBuf {
        self.of(tenant).join(format!("{name}.json"))
    }

    fn module_file(&self, tenant: &Tenant, digest: &Digest) -> PathBuf {
        self.of(tenant).join(format!("{}.zst", digest.hex()))
    }

    fn replace(
        &self,
        tenant: &Tenant,
        before: Option<&StoredPolicy>,
        after: StoredPolicy,
    ) -> Result<StoredPolicy, StoreError> {
        let _writing = self.writing.lock();
        let listed = list(&self.of(tenant))?;
        let now = listed.iter().find(|stored| stored.name == after.name);
        if now.map(|now| &now.version) != before.map(|before| &before.version) {
            return Err(StoreError::Conflict);
        }
        let after = StoredPolicy { version: random(), ..after };
        let file = self.policy_file(tenant, &after.name);
        write(&file, &serde_json::to_vec_pretty(&after).expect("a policy is JSON")).map_err(at(&file))?;
        self.changes.send_replace(());
        Ok(after)
    }
}

#[async_trait]
impl PolicyStore for FolderStore {
    fn watch(&self, tenant: &Tenant) -> BoxStream<'static, PolicyListing> {
        let folder = self.of(tenant);
        let mut changes = self.changes.subscribe();
        changes.mark_changed();
        let changes =
            futures_util::stream::unfold(changes, async |mut changes| Some((changes.changed().await.ok()?, changes)));
        // A damaged file does not repair itself, so the tenant gets the error at once.
        changes.map(move |()| list(&folder).map_err(|error| StoreError::Forbidden(error.to_string()))).boxed()
    }

    async fn list(&self, tenant: &Tenant) -> PolicyListing {
        list(&self.of(tenant))
    }

    async fn put(
        &self,
        tenant: &Tenant,
        name: &PolicyName,
        spec: &PolicySpec,
        before: Option<&StoredPolicy>,
    ) -> Result<StoredPolicy, StoreError> {
        let name = name.clone();
        let spec = spec.clone();
        let after = match before {
            Some(before) if before.spec == spec => return Ok(before.clone()),
            Some(before) => StoredPolicy { generation: before.generation + 1, spec, ..before.clone() },
            None => StoredPolicy {
                name,
                uid: random(),
                version: String::new(),
                generation: 1,
                spec,
                status: PolicyStatus::default(),
            },
        };
        self.replace(tenant, before, after)
    }

    async fn put_status(&self, tenant: &Tenant, before: &StoredPolicy, status: PolicyStatus) -> Result<(), StoreError> {
        self.replace(tenant, Some(before), StoredPolicy { status, ..before.clone() }).map(drop)
    }

    async fn delete(&self, tenant: &Tenant, name: &PolicyName) -> Result<(), StoreError> {
        let _writing = self.writing.lock();
        let file = self.policy_file(tenant, name);
        or_nothing(fs::remove_file(&file)).map_err(at(&file))?;
        self.changes.send_replace(());
        Ok(())
    }

    async fn chunks(&self, tenant: &Tenant) -> Result<Vec<ModuleChunk>, StoreError> {
        let chunk = |file: PathBuf| {
            let digest = Digest::from_hex(file.file_stem()?.to_str()?)?;
            let entry = file.metadata().ok()?;
            let time = entry.modified().ok()?.try_into().ok()?;
            Some(ModuleChunk { key: digest.hex().into(), digest, bytes: entry.len() as usize, time, version: None })
        };
        Ok(files(&self.of(tenant), "zst")?.into_iter().filter_map(chunk).collect())
    }

    async fn put_module(&self, tenant: &Tenant, digest: &Digest, chunks: Vec<Vec<u8>>) -> Result<(), StoreError> {
        let file = self.module_file(tenant, digest);
        write(&file, &chunks.concat()).map_err(at(&file))
    }

    async fn module(&self, tenant: &Tenant, digest: &Digest) -> Result<Vec<u8>, StoreError> {
        let file = self.module_file(tenant, digest);
        or_nothing(tokio::fs::read(&file).await).map_err(at(&file))
    }

    async fn release(&self, tenant: &Tenant, chunk: &ModuleChunk) -> Result<(), StoreError> {
        let file = self.module_file(tenant, &chunk.digest);
        or_nothing(fs::remove_file(&file)).map_err(at(&file))
    }
}

fn list(folder: &Path) -> PolicyListing {
    let read = |file: &Path| Ok(serde_json::from_slice(&fs::read(file)?)?);
    files(folder, "json")?.iter().map(|file| read(file).map_err(at(file))).collect()
}

fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>, StoreError> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = or_nothing(paths).map_err(at(folder))?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    Ok(paths)
}

fn write(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = file.parent().expect("it is in a tenant's folder");
    fs::create_dir_all(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(bytes)?;
    new.as_file().sync_data()?;
    new.persist(file)?;
    Ok(())
}

fn or_nothing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |error| StoreError::Unavailable(format!("{}: {error}", path.display()))
}

fn random() -> String {
    format!("{:032x}", fastrand::u128(..))
}
