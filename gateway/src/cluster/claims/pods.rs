//! Which pod each Sandbox has. A Sandbox keeps its UID when its pod is replaced, and does not name the new pod's UID.

use std::sync::Arc;

use foldhash::HashMap;

use super::join::SandboxFacts;

/// The controller puts this label on the pod of every Sandbox.
pub(super) const POD_LABEL: &str = "agents.x-k8s.io/sandbox-name-hash";

pub(super) struct PodFacts {
    pub uid: Arc<str>,
    /// The Sandbox that controls the pod.
    pub sandbox: Arc<str>,
    pub sandbox_uid: Arc<str>,
    pub terminating: bool,
}

pub(super) enum PodIndex {
    /// The gateway has no right to list pods.
    Forbidden,
    /// The UIDs of the pods that are not terminating, by their Sandbox's UID.
    Listed(HashMap<Arc<str>, Vec<Arc<str>>>),
}

impl PodIndex {
    pub fn of(pods: impl IntoIterator<Item = PodFacts>) -> Self {
        let mut index = Self::Listed(HashMap::default());
        for pod in pods {
            index.update(&pod, false);
        }
        index
    }

    /// Returns whether the index changed. Most of a pod's events concern only its status.
    pub fn update(&mut self, pod: &PodFacts, removed: bool) -> bool {
        let Self::Listed(by_sandbox) = self else { return false };
        let uids = by_sandbox.entry(pod.sandbox_uid.clone()).or_insert_with(|| Vec::with_capacity(1));
        let count = uids.len();
        uids.retain(|uid| *uid != pod.uid);
        if !removed && !pod.terminating {
            uids.push(pod.uid.clone());
        }
        let changed = uids.len() != count;
        if uids.is_empty() {
            by_sandbox.remove(&pod.sandbox_uid);
        }
        changed
    }

    /// Text that differs between two pods of the Sandbox. It is `None` while the Sandbox does not have exactly one pod.
    pub fn pod_key(&self, sandbox: &SandboxFacts) -> Option<String> {
        match self {
            Self::Listed(by_sandbox) if sandbox.pod_selector.is_some() => match &by_sandbox.get(&sandbox.uid)?[..] {
                [uid] => Some(uid.to_string()),
                _ => None,
            },
            // This is less exact, because a new pod can get the address of the old one.
            _ => sandbox.addresses.first().map(ToString::to_string),
        }
    }
}
