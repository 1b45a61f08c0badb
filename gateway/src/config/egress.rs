//! The proxy through which sandboxes reach the network.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroU32,
};

use ipnet::IpNet;
use sandgate_model::{ScopeValues, TenantName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FilePath, or_default};
use crate::http::host::Host;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Egress {
    /// The address on which `sandgate egress` listens.
    pub listen: SocketAddr,
    /// The proxy's `host:port` for sandboxes. The gateway resolves a name, because sandboxes have no DNS. `dev` sets it.
    pub address: Option<String>,
    /// At least 32 random bytes, with which the gateway signs proxy passwords and the proxy checks them. `dev` makes it.
    pub password_key_file: Option<FilePath>,
    /// The PEM certificate of the authority with which the proxy terminates TLS. `dev` makes it.
    pub authority_cert_file: Option<FilePath>,
    /// That authority's private key. Only the proxy reads it.
    pub authority_key_file: Option<FilePath>,
    /// The file in each sandbox that holds the public roots and that authority. `dev` and the chart put it there.
    pub sandbox_ca_bundle: String,
    /// Authorities to trust for the hosts that sandboxes reach, besides the system's.
    pub ca_file: Option<FilePath>,
    /// The private, loopback or link-local CIDR ranges that the proxy may dial.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Vec<String>")]
    pub private_addresses: Vec<IpNet>,
    /// Public CIDR ranges to treat as private, such as those of pods with global addresses.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Vec<String>")]
    pub cluster_ranges: Vec<IpNet>,
    /// A fixed address for each of these names, in place of DNS. A private address must be in `privateAddresses` too.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub resolve: BTreeMap<Host, IpAddr>,
    /// The credentials that the proxy adds to requests.
    #[serde(deserialize_with = "or_default")]
    pub credentials: Vec<EgressCredential>,
    /// A connection that carries nothing is closed after this many seconds, or at most twice as many.
    pub idle_seconds: NonZeroU32,
    /// Whether this process runs the proxy. No other process reads the authority's key or a credential.
    #[serde(skip)]
    pub runs_proxy: bool,
}

impl Default for Egress {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 3128).into(),
            address: None,
            password_key_file: None,
            authority_cert_file: None,
            authority_key_file: None,
            sandbox_ca_bundle: "/run/sandgate/trust/ca-bundle.pem".into(),
            ca_file: None,
            private_addresses: Vec::new(),
            cluster_ranges: Vec::new(),
            resolve: BTreeMap::new(),
            credentials: Vec::new(),
            idle_seconds: const { NonZeroU32::new(900).unwrap() },
            runs_proxy: false,
        }
    }
}

impl Egress {
    /// The files that this process reads.
    pub(super) fn files(&self) -> impl Iterator<Item = &FilePath> {
        let tls = [&self.authority_cert_file, &self.authority_key_file, &self.ca_file].into_iter().flatten();
        let secrets = self.credentials.iter().map(|credential| &credential.file);
        self.password_key_file.iter().chain(tls.chain(secrets).filter(|_| self.runs_proxy))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct EgressCredential {
    /// The tenant whose sandboxes use it.
    pub tenant: TenantName,
    /// The one host that it is sent to. A policy must allow that host too.
    #[schemars(with = "String")]
    pub host: Host,
    /// The host's TLS port.
    #[serde(default = "https_port")]
    pub port: u16,
    /// The trusted scope that a command must have. Of several credentials that fit, the one with the most keys is used.
    #[serde(default, deserialize_with = "or_default")]
    pub scope: ScopeValues,
    /// The file that holds the secret. It is read again when it changes. By default, the secret is a Bearer token.
    pub file: FilePath,
    /// Sends the secret as this user's Basic password, as git needs.
    pub username: Option<String>,
    /// Sends the secret as the whole value of this header.
    pub header: Option<String>,
}

fn https_port() -> u16 {
    443
}
