//! Following the configuration and the files that it names.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use sandgate_audit::Event;
use sandgate_model::text::with_causes;
use sha2::{Digest, Sha256};

use crate::{
    approvals::ApprovalSettings,
    config::{Config, LoadError},
    gateway::{Gateway, Settings},
    http::response::BoxError,
};

/// Polling also sees what notifications miss: Kubernetes swaps a link above a mounted file.
const POLL: Duration = Duration::from_millis(500);

/// A file's size and time, or nothing while it is missing.
type Stamp = Option<(u64, SystemTime)>;

fn stamp(file: &Path) -> Stamp {
    fs::metadata(file).and_then(|facts| Ok((facts.len(), facts.modified()?))).ok()
}

/// Where the configuration comes from. Each file is stamped before it is read, so no change goes unseen.
pub struct Source {
    file: Option<PathBuf>,
    stamps: BTreeMap<PathBuf, Stamp>,
    /// The files that it names. One that is missing may yet arrive.
    wanted: Vec<PathBuf>,
    /// Of the file as it was last loaded.
    pub(super) digest: Option<String>,
    is_blank: bool,
    /// What the command adds to the file.
    pub complete: Box<dyn Fn(&mut Config) + Send + Sync>,
}

impl Source {
    pub fn new(file: Option<PathBuf>) -> Self {
        let stamps = file.iter().map(|file| (file.clone(), stamp(file))).collect();
        Self { file, stamps, wanted: Vec::new(), digest: None, is_blank: false, complete: Box::new(|_| {}) }
    }

    /// Reads the file once, so that what is digested is what is parsed.
    pub fn load(&mut self) -> Result<Config, LoadError> {
        self.digest = None;
        let mut config = match &self.file {
            Some(file) => {
                let text = fs::read(file).map_err(|cause| LoadError::Read { file: file.clone(), cause })?;
                (self.digest, self.is_blank) = (Some(hex::encode(Sha256::digest(&text))), text.trim_ascii().is_empty());
                Config::parse(file, &text)?
            }
            None => Config::load(None)?,
        };
        (self.complete)(&mut config);
        self.wanted = config.watched_files().map(Into::into).collect();
        for file in &self.wanted {
            self.stamps.entry(file.clone()).or_insert_with(|| stamp(file));
        }
        Ok(config)
    }

    /// Keeps watching only what the running configuration names, and what the file named when it was last valid.
    fn prune(&mut self, running: &Config) {
        let named = self.file.iter().chain(&self.wanted).map(PathBuf::as_path).chain(running.watched_files());
        let named: BTreeSet<_> = named.collect();
        self.stamps.retain(|file, _| named.contains(file.as_path()));
    }

    /// Whether a file has changed since the last call.
    fn restamp(&mut self) -> bool {
        let changed = self.stamps.iter_mut().map(|(file, seen)| std::mem::replace(seen, stamp(file)) != *seen);
        changed.filter(|changed| *changed).count() > 0
    }

    async fn reload(&mut self, gateway: &Gateway) -> Result<(), BoxError> {
        let config = self.load()?;
        // The defaults would have none of the rules that were configured.
        if self.is_blank {
            return Err("the file is empty, as after a failed save".into());
        }
        apply(gateway, Arc::new(config)).await
    }
}

pub(super) async fn follow(gateway: Arc<Gateway>, mut source: Source) {
    loop {
        tokio::time::sleep(POLL).await;
        if !source.restamp() {
            continue;
        }
        // A file that is being written in place may parse when it is half there.
        tokio::time::sleep(POLL / 5).await;
        while source.restamp() {
            tokio::time::sleep(POLL / 5).await;
        }
        let error = source.reload(&gateway).await.err().map(|error| with_causes(&*error));
        match &error {
            None => tracing::info!("reloaded the configuration"),
            Some(error) => {
                // A mistake in the configuration must not keep a renewed certificate or token out.
                apply(&gateway, gateway.settings.load_full().config.clone()).await.ok();
                tracing::error!("keeping the last good configuration: {error}");
            }
        }
        source.prune(&gateway.settings.load().config);
        gateway.pipeline.telemetry.reloaded(error.is_none());
        gateway.pipeline.audit.event(Event::Config { digest: source.digest.as_deref(), error: error.as_deref() });
    }
}

/// Changes nothing unless everything can be loaded.
async fn apply(gateway: &Gateway, config: Arc<Config>) -> Result<(), BoxError> {
    let previous = gateway.settings.load_full();
    let settings = Settings::new(config.clone(), Some(&previous)).await?;
    let approvals = ApprovalSettings::load(&config)?;
    gateway.pipeline.policies.reload(&config).await?;
    gateway.pipeline.approvals.configure(approvals);
    gateway.pipeline.sessions.set_tenants(&config.tenants);
    gateway.pipeline.audit.set_tenant_count(config.tenants.len());
    gateway.settings.store(Arc::new(settings));
    for key in config.needs_restart(&previous.config) {
        tracing::warn!("the change to {key} takes effect at the next start");
    }
    Ok(())
}
