//! Following the configuration and the files that it names.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use sha2::{Digest, Sha256};

use crate::{
    answer::BoxError,
    audit::Event,
    config::Config,
    gateway::{Gateway, Settings},
    refusal::with_causes,
};

/// Polling also sees what notifications miss: Kubernetes swaps a link above a mounted file.
const POLL: Duration = Duration::from_millis(500);

/// Where the configuration comes from.
pub struct Source {
    pub file: Option<PathBuf>,
    /// What the command adds to the file.
    pub complete: Box<dyn Fn(&mut Config) + Send + Sync>,
}

/// A file's size and time, or nothing while it is missing.
type Stamp = Option<(u64, SystemTime)>;

impl Source {
    fn load(&self) -> Result<Config, BoxError> {
        let mut config = Config::load(self.file.as_deref())?;
        (self.complete)(&mut config);
        Ok(config)
    }

    pub(super) fn digest(&self) -> Option<String> {
        Some(hex::encode(Sha256::digest(fs::read(self.file.as_ref()?).ok()?)))
    }

    fn stamps(&self, configs: &[&Config]) -> Vec<Stamp> {
        let stamp = |file: &Path| fs::metadata(file).and_then(|facts| Ok((facts.len(), facts.modified()?))).ok();
        self.file
            .as_deref()
            .into_iter()
            .chain(configs.iter().flat_map(|config| config.watched_files()))
            .map(stamp)
            .collect()
    }
}

pub(super) async fn follow(gateway: Arc<Gateway>, source: Source) {
    // The last configuration that parsed. Its files are watched too, since mending one of them may be all it needs.
    let mut wanted = gateway.settings.load().config.clone();
    let mut seen = source.stamps(&[&wanted, &wanted]);
    loop {
        tokio::time::sleep(POLL).await;
        let serving = gateway.settings.load().config.clone();
        let now = source.stamps(&[&serving, &wanted]);
        if now == seen {
            continue;
        }
        // A file that is being written in place may parse when it is half there.
        tokio::time::sleep(POLL / 5).await;
        if source.stamps(&[&serving, &wanted]) != now {
            continue;
        }
        let loaded = source.load().map(Arc::new);
        if let Ok(config) = &loaded {
            wanted = config.clone();
        }
        let stamps_if = [&wanted, &serving].map(|next| source.stamps(&[next, &wanted]));
        let applied = match loaded {
            Ok(config) => apply(&gateway, config).await,
            Err(error) => Err(error),
        };
        let error = applied.err().map(|error| with_causes(&*error));
        let [if_applied, if_refused] = stamps_if;
        seen = if error.is_none() { if_applied } else { if_refused };
        match &error {
            None => tracing::info!("reloaded the configuration"),
            Some(error) => {
                // A mistake in the configuration must not keep a renewed certificate or token out.
                apply(&gateway, serving).await.ok();
                tracing::error!("keeping the last good configuration: {error}");
            }
        }
        gateway.telemetry.reloaded(error.is_none());
        gateway.log.event(Event::Config { digest: source.digest().as_deref(), error: error.as_deref() });
    }
}

/// Changes nothing unless everything can be loaded.
async fn apply(gateway: &Gateway, config: Arc<Config>) -> Result<(), BoxError> {
    let previous = gateway.settings.load_full();
    let settings = Settings::new(config.clone(), Some(&previous)).await?;
    gateway.policies.reload(&config).await?;
    gateway.sessions.set_tenants(&config.tenants);
    gateway.settings.store(Arc::new(settings));
    for key in config.needs_restart(&previous.config) {
        tracing::warn!("the change to {key} takes effect at the next start");
    }
    Ok(())
}
