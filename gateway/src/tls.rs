//! TLS on the main port.

use std::{io, sync::Arc};

use rustls::{ServerConfig, ServerConnection, server::WebPkiClientVerifier};
use tokio_rustls::TlsAcceptor;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::{config, http::client};

pub fn acceptor(tls: &config::Tls) -> io::Result<TlsAcceptor> {
    let builder = ServerConfig::builder_with_provider(client::crypto());
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let builder = match &tls.client_ca_file {
        // A certificate is one credential of three, so the handshake does not demand it.
        Some(file) => {
            let verifier = WebPkiClientVerifier::builder_with_provider(client::roots(file)?, client::crypto());
            builder.with_client_cert_verifier(verifier.allow_unauthenticated().build().map_err(io::Error::other)?)
        }
        None => builder.with_no_client_auth(),
    };
    let mut config = builder
        .with_single_cert(client::certificates(&tls.cert_file)?, client::private_key(&tls.key_file)?)
        .map_err(|error| io::Error::other(format!("tls.certFile and tls.keyFile do not go together: {error}")))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// The URIs, DNS names and common names of the client's verified certificate.
pub fn certified_names(connection: &ServerConnection) -> Vec<String> {
    let leaf = connection.peer_certificates().and_then(<[_]>::first);
    let Some((_, certificate)) = leaf.and_then(|der| X509Certificate::from_der(der).ok()) else { return Vec::new() };
    let alternatives = certificate.subject_alternative_name().ok().flatten();
    let alternatives = alternatives.iter().flat_map(|names| &names.value.general_names).filter_map(|name| match name {
        GeneralName::URI(name) | GeneralName::DNSName(name) => Some(*name),
        _ => None,
    });
    let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    alternatives.chain(common).map(str::to_owned).collect()
}
