//! The credentials that the proxy adds to requests.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use sandgate_model::{Scope, TenantName};

use super::redact::SecretForms;
use crate::{
    config::EgressCredential,
    http::{host::HostPort, response::BoxError},
    refusal::Refusal,
};

/// A shorter secret would also be found, and masked, in responses that never echoed it.
const MIN_SECRET_BYTES: usize = 8;

pub struct Credentials(Vec<InjectedCredential>);

pub struct InjectedCredential {
    config: EgressCredential,
    /// `None` if the file cannot be used. That must not stop other tenants' traffic.
    secret: Option<SecretHeader>,
}

struct SecretHeader {
    name: HeaderName,
    value: HeaderValue,
    forms: Arc<SecretForms>,
}

impl Credentials {
    pub fn load(configured: &[EgressCredential]) -> Self {
        let load = |config: &EgressCredential| {
            let warn =
                |error: &BoxError| tracing::warn!("cannot use the credential {}: {error}", config.file.display());
            InjectedCredential { config: config.clone(), secret: SecretHeader::read(config).inspect_err(warn).ok() }
        };
        let mut credentials: Vec<_> = configured.iter().map(load).collect();
        credentials.sort_by_key(|credential| std::cmp::Reverse(credential.config.scope.len()));
        Self(credentials)
    }

    pub fn find(&self, tenant: &TenantName, scope: &Scope, target: &HostPort) -> Option<&InjectedCredential> {
        let is_trusted = |(key, value): (&String, &String)| {
            scope.iter().any(|given| given.0 == key && given.1 == value && given.2.is_trusted())
        };
        self.0.iter().find(|InjectedCredential { config, .. }| {
            let is_for_target = config.host == target.host && config.port == target.port;
            config.tenant == *tenant && is_for_target && config.scope.iter().all(is_trusted)
        })
    }
}

impl InjectedCredential {
    /// Puts the credential in place of the sandbox's own, and returns what must be removed from the response.
    pub fn inject(&self, headers: &mut HeaderMap) -> Result<Arc<SecretForms>, Refusal> {
        let Some(SecretHeader { name, value, forms }) = &self.secret else {
            let host = &self.config.host;
            return Err(Refusal::Unavailable(format!("The proxy cannot read its credential for {host}; see its log")));
        };
        headers.remove(header::AUTHORIZATION);
        headers.insert(name, value.clone());
        // The secret could not be found in a compressed response.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        headers.remove("grpc-accept-encoding");
        Ok(forms.clone())
    }
}

impl SecretHeader {
    fn read(config: &EgressCredential) -> Result<Self, BoxError> {
        let text = sandgate_model::text::read(&config.file)?;
        let secret = text.trim();
        if secret.len() < MIN_SECRET_BYTES {
            return Err(format!("it must hold at least {MIN_SECRET_BYTES} characters").into());
        }
        let basic = config.username.as_ref().map(|username| STANDARD.encode(format!("{username}:{secret}")));
        let (name, value) = match (&config.header, &basic) {
            (Some(name), _) => (name.parse()?, secret.to_owned()),
            (None, Some(basic)) => (header::AUTHORIZATION, format!("Basic {basic}")),
            (None, None) => (header::AUTHORIZATION, format!("Bearer {secret}")),
        };
        let mut value = HeaderValue::try_from(value).map_err(|_| "it must hold the secret on one line")?;
        value.set_sensitive(true);
        // A header's value may start with a scheme, as in `token abc`, and a host may echo only the rest.
        let after_scheme = secret.split_once(' ').map(|(_, rest)| rest).filter(|rest| rest.len() >= MIN_SECRET_BYTES);
        let forms = SecretForms::new([secret].into_iter().chain(after_scheme).chain(basic.as_deref()));
        Ok(Self { name, value, forms: Arc::new(forms) })
    }
}

#[cfg(test)]
mod tests {
    use sandgate_model::ScopeSource;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_credential_needs_its_tenant_host_port_and_trusted_scope() {
        let configured = json!([
            {"tenant": "acme", "host": "A.test", "file": "/shared"},
            {"tenant": "acme", "host": "a.test", "file": "/ann", "scope": {"user": "ann"}},
        ]);
        let credentials = Credentials::load(&serde_json::from_value::<Vec<_>>(configured).unwrap());
        let find = |tenant: &str, target: &str, source| {
            let scope = Scope::from_values([("user".into(), "ann".into())], source);
            let found = credentials.find(&tenant.parse().unwrap(), &scope, &HostPort::parse(target, None).unwrap());
            found.map(|found| found.config.file.to_str().unwrap())
        };
        assert_eq!(find("acme", "a.test:443", ScopeSource::Credential), Some("/ann"));
        assert_eq!(find("acme", "a.test:443", ScopeSource::Sandbox), Some("/shared"));
        assert_eq!(find("beta", "a.test:443", ScopeSource::Credential), None);
        assert_eq!(find("acme", "a.test:8443", ScopeSource::Credential), None);
        assert_eq!(find("acme", "b.a.test:443", ScopeSource::Credential), None);
    }
}
