//! The HTTP client for everything off the request path: issuers' keys, peers, traces and the CLI.

use std::{io, path::Path, sync::Arc};

use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::answer::Body;

pub type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Body>;

/// A client for `http` and `https` URLs that trusts `ca_file`, or else the system's roots.
pub fn client(ca_file: Option<&Path>) -> io::Result<Client> {
    let tls = trusting(ca_file)?.with_no_client_auth();
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
    Ok(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector))
}

/// TLS settings that trust `ca_file`, or else the system's roots.
pub fn trusting(ca_file: Option<&Path>) -> io::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    match ca_file {
        Some(file) => Ok(builder.with_root_certificates(roots(file)?)),
        None => builder.with_native_roots(),
    }
}

pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn roots(file: &Path) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|e| unreadable(file, e))?;
    }
    Ok(Arc::new(roots))
}

pub fn certificates(file: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(|e| unreadable(file, e))?;
    if found.is_empty() {
        return Err(unreadable(file, "it holds no PEM certificate"));
    }
    Ok(found)
}

pub fn private_key(file: &Path) -> io::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(file).map_err(|e| unreadable(file, e))
}

fn unreadable(file: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot use {}: {cause}", file.display()))
}
