//! Hosts with one spelling each, so that a policy, a credential and the resolver all mean the same machine.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a valid host; give an ASCII name or an IP address in its standard form, and a port from 1 to 65535"
)]
pub struct InvalidHost(String);

impl InvalidHost {
    fn new(text: &str) -> Self {
        // Whatever stands before an `@` is a password.
        Self(text.rsplit_once('@').map_or(text.into(), |(_, host)| format!("...@{host}")).chars().take(80).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Host {
    /// In lowercase, without a trailing dot.
    Name(String),
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Ok(Self::Address(address.into()));
        }
        let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = unbracketed.parse::<Ipv6Addr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
            (1..=MAX_LABEL).contains(&label.len()) && label.bytes().all(is_allowed)
        };
        // Resolvers read `2130706433`, `127.1` and `0x7f.1` as addresses. No top-level domain starts with a digit.
        let is_numeric = name.rsplit('.').next().is_some_and(|last| last.starts_with(|c: char| c.is_ascii_digit()));
        if name.len() > MAX_NAME || is_numeric || !name.split('.').all(is_label) {
            return Err(InvalidHost::new(text));
        }
        Ok(Self::Name(name))
    }
}

impl TryFrom<String> for Host {
    type Error = InvalidHost;

    fn try_from(text: String) -> Result<Self, InvalidHost> {
        text.parse()
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(address) => address.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    pub host: Host,
    pub port: u16,
}

impl HostPort {
    /// Reads a URL's authority. Without `default_port`, the authority must have a port.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Result<Self, InvalidHost> {
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, digits)) => (host, digits.parse().ok().filter(|_| !digits.starts_with('+'))),
            None => (authority, default_port),
        };
        let has_bare_colon = host.contains(':') && !host.starts_with('[');
        match (host.parse(), port) {
            (Ok(host), Some(port @ 1..)) if !has_bare_colon => Ok(Self { host, port }),
            _ => Err(InvalidHost::new(authority)),
        }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        for (written, canonical) in [
            ("Example.TEST.:443", "example.test:443"),
            ("a_b.test", "a_b.test:80"),
            ("192.0.2.1:8", "192.0.2.1:8"),
            ("[2001:DB8:0::1]", "[2001:db8::1]:80"),
            ("[::ffff:127.0.0.1]:1", "127.0.0.1:1"),
        ] {
            assert_eq!(HostPort::parse(written, Some(80)).unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn a_host_that_programs_read_differently_is_refused() {
        let long_label = format!("{}.test", "a".repeat(64));
        let long_name = format!("{}test", "a.".repeat(125));
        let names =
            ["", ".", "a..test", "a.test..", "a\0.test", "a%2e.test", "é.test", "a test", "u@a.test", "[a.test]"];
        let numbers = ["2130706433", "127.1", "0x7f.0.0.0x1", "0177.0.0.1", "127.0.0.1.", "::1", "[fe80::1%25eth0]"];
        let ports = ["a.test:", "a.test:0", "a.test:+1", "a.test:65536", "a.test:1:2"];
        for text in names.into_iter().chain(numbers).chain(ports).chain([&*long_label, &*long_name]) {
            assert!(HostPort::parse(text, Some(80)).is_err(), "{text:?}");
        }
        assert!(HostPort::parse("a.test", None).is_err());
        assert!(HostPort::parse(&long_name[2..], Some(80)).is_ok());
    }
}
