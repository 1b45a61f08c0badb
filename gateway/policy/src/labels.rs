//! The labels that policies put on a session's claim.

use std::collections::BTreeMap;

use sandgate_model::Layer;

use super::wasm::ModuleError;

/// Far more than any scope has keys. Every replica caches each claim's labels.
const MAX_LABELS: usize = 64;

/// Controllers act on labels under these.
const SYSTEM_DOMAINS: [&str; 3] = ["kubernetes.io", "k8s.io", "x-k8s.io"];

/// The gateway's own labels, which no policy may set.
const OWN_DOMAIN: &str = "sandgate.dev";

pub(super) struct SessionLabels {
    pub(super) all: BTreeMap<String, String>,
    /// The prefixes that tenants' policies must keep out of.
    platform_domains: Vec<String>,
}

impl SessionLabels {
    /// `scope_prefix` is where the gateway reads scope from, so it is the platform's even while no policy uses it.
    pub(super) fn new(scope_prefix: &str) -> Self {
        Self { all: BTreeMap::new(), platform_domains: vec![scope_prefix.into()] }
    }

    pub(super) fn check(&self, labels: &[(String, String)], layer: Layer) -> Result<(), ModuleError> {
        if labels.len() > MAX_LABELS {
            return Err(ModuleError::Label(format!("it returned more than {MAX_LABELS} labels")));
        }
        labels.iter().try_for_each(|label| match self.problem(label, layer) {
            Some(problem) => Err(ModuleError::Label(format!("its label {}={} {problem}", label.0, label.1))),
            None => Ok(()),
        })
    }

    pub(super) fn add(&mut self, labels: Vec<(String, String)>, layer: Layer) {
        for (key, value) in labels {
            if layer == Layer::Platform {
                self.platform_domains.extend(key.split_once('/').map(|(domain, _)| domain.into()));
            }
            self.all.insert(key, value);
        }
    }

    fn problem(&self, (key, value): &(String, String), layer: Layer) -> Option<&'static str> {
        if let Some(earlier) = self.all.get(key) {
            return (earlier != value).then_some("contradicts an earlier policy's");
        }
        let (domain, name) = key.split_once('/').map_or((None, key.as_str()), |(domain, name)| (Some(domain), name));
        if !(domain.is_none_or(is_domain) && is_name(name) && (value.is_empty() || is_name(value))) {
            return Some("is not a valid Kubernetes label");
        }
        let is_under = |reserved: &str| {
            domain
                .and_then(|domain| domain.strip_suffix(reserved))
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let mut platforms = SYSTEM_DOMAINS.into_iter().chain(self.platform_domains.iter().map(String::as_str));
        let is_reserved = is_under(OWN_DOMAIN) || (layer == Layer::Tenant && platforms.any(is_under));
        is_reserved.then_some("has a reserved prefix")
    }
}

fn is_name(name: &str) -> bool {
    name.len() <= 63 && is_word(name, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_domain(domain: &str) -> bool {
    domain.len() <= 253 && domain.split('.').all(|part| is_word(part, |c| matches!(c, 'a'..='z' | '0'..='9'), "-"))
}

fn is_word(word: &str, is_letter: fn(char) -> bool, inner: &str) -> bool {
    word.starts_with(is_letter) && word.ends_with(is_letter) && word.chars().all(|c| is_letter(c) || inner.contains(c))
}
