//! Follows one tenant's SandboxPolicy objects.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{StreamExt, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};

use super::{
    classify, in_time,
    resource::{RETRY, Resources, SandboxPolicy, stored},
};
use crate::{
    config::Tenant,
    policies::store::{PolicyListing, StoreError},
};

/// A quiet watch's end is its only sign of life, so this bounds how long a dead connection can hide a change of policy.
/// kube's own choice is five minutes.
const WATCH_SECONDS: u32 = 30;

type PolicyEvents = BoxStream<'static, watcher::Result<Event<SandboxPolicy>>>;
type PoliciesByName = BTreeMap<String, SandboxPolicy>;

pub(super) fn listings(resources: Arc<Resources>, tenant: &Tenant) -> BoxStream<'static, PolicyListing> {
    let api = resources.api(tenant);
    let watch = PolicyWatch { resources, events: Some(events(&api)), api, known: PoliciesByName::new(), listed: None };
    futures_util::stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch))).boxed()
}

fn events(api: &Api<SandboxPolicy>) -> PolicyEvents {
    watcher::watcher(api.clone(), watcher::Config::default().timeout(WATCH_SECONDS)).boxed()
}

struct PolicyWatch {
    resources: Arc<Resources>,
    api: Api<SandboxPolicy>,
    /// None after a failure. kube would resume at the same version for ever, even one that the server cannot serve.
    events: Option<PolicyEvents>,
    known: PoliciesByName,
    /// A list that is still arriving.
    listed: Option<PoliciesByName>,
}

impl PolicyWatch {
    async fn next(&mut self) -> Option<PolicyListing> {
        while self.events.is_none() {
            tokio::time::sleep(RETRY).await;
            self.events = (!self.resources.is_missing().await).then(|| events(&self.api));
        }
        loop {
            let next = self.events.as_mut()?.next();
            // kube times its watches, but not its lists.
            let event = if self.listed.is_some() { in_time(next).await } else { Ok(next.await) };
            match event.transpose()? {
                Ok(Ok(Event::Init)) => self.listed = Some(PoliciesByName::new()),
                Ok(Ok(Event::InitApply(object))) => _ = self.listed.as_mut()?.insert(object.name_any(), object),
                Ok(Ok(Event::InitDone)) => self.known = self.listed.take()?,
                Ok(Ok(Event::Apply(object))) => _ = self.known.insert(object.name_any(), object),
                Ok(Ok(Event::Delete(object))) => _ = self.known.remove(&object.name_any()),
                // The watch has fallen behind, and lists again by itself.
                Ok(Err(watcher::Error::WatchError(status))) if status.code == 410 => continue,
                Ok(Err(watcher::Error::InitialListFailed(error))) => return Some(self.fail(classify(&error)).await),
                Ok(Err(error)) => return Some(self.fail(StoreError::Unavailable(error.to_string())).await),
                Err(silence) => return Some(self.fail(silence).await),
            }
            if self.listed.is_none() {
                return Some(self.known.values().map(stored).collect());
            }
        }
    }

    async fn fail(&mut self, error: StoreError) -> PolicyListing {
        self.events = None;
        self.listed = None;
        // Known policies stay in force until they are deleted, even if an API server reports that the CRD is missing.
        if self.known.is_empty() && self.resources.is_missing().await { Ok(Vec::new()) } else { Err(error) }
    }
}
