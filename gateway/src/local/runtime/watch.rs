//! Reports changes in a folder by comparing listings, which works alike on every system.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{SandboxRuntime, listing};
use crate::{
    http::response::Response,
    refusal::Refusal,
    sandboxd::{
        grpc,
        messages::{FileChange, FileEvent, WatchRequest},
        rest::{EntryKind, ListingEntry},
    },
};

/// sandboxd collects events for as long.
const INTERVAL: Duration = Duration::from_millis(250);

type FolderSnapshot = BTreeMap<String, ListingEntry>;

pub async fn start(runtime: &SandboxRuntime, request: WatchRequest) -> Result<Response, Refusal> {
    let folder = runtime.locate(&request.path);
    let depth = if request.recursive { u32::MAX } else { 1 };
    let first = snapshot(folder.clone(), depth).await?;
    let changes = stream::try_unfold((folder, first), move |(folder, before)| async move {
        tokio::time::sleep(INTERVAL).await;
        let after = snapshot(folder.clone(), depth).await?;
        let events = stream::iter(changes(&folder, &before, &after)).map(Ok);
        Ok::<_, Refusal>(Some((events, (folder, after))))
    });
    Ok(grpc::streaming(changes.try_flatten()))
}

async fn snapshot(folder: PathBuf, depth: u32) -> Result<FolderSnapshot, Refusal> {
    let entries = tokio::task::spawn_blocking(move || listing::list(&folder, depth)).await;
    match entries.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(entries) => Ok(entries.into_iter().map(|entry| (entry.name.clone(), entry)).collect()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Refusal::NotFound("Folder not found".into())),
        Err(error) => Err(Refusal::Conflict(format!("The folder cannot be watched ({error})"))),
    }
}

fn changes(folder: &Path, before: &FolderSnapshot, after: &FolderSnapshot) -> Vec<FileEvent> {
    let removed = before.keys().filter(|name| !after.contains_key(*name)).map(|name| (name, FileChange::Remove));
    let changed = after.iter().filter_map(|(name, new)| match before.get(name) {
        None => Some((name, FileChange::Create)),
        Some(old) if new.kind == EntryKind::File && (old.size, old.modified_at) != (new.size, new.modified_at) => {
            Some((name, FileChange::Write))
        }
        Some(old) => (old.mode != new.mode).then_some((name, FileChange::Chmod)),
    });
    let folder = folder.strip_prefix(".").unwrap_or(folder);
    let event = |(name, change): (&String, FileChange)| FileEvent {
        change: change.into(),
        path: folder.join(name).display().to_string(),
        error: String::new(),
    };
    removed.chain(changed).map(event).collect()
}
