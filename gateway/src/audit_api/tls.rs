//! TLS between replicas. Each side proves that it holds its audit key, and there are no certificates.
//!
//! The handshake accepts any key. Before either side says anything, it compares the proven key with the published one.

use std::sync::Arc;

use rustls::{
    ClientConfig, CommonState, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::verify_tls13_signature_with_raw_key,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};
use sandgate_audit::keys::PublicKey;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use crate::http::client;

const SUPPORTED: &str = "the provider has TLS 1.3";

pub(super) fn acceptor(identity: Arc<CertifiedKey>) -> TlsAcceptor {
    let mut config = ServerConfig::builder_with_provider(client::crypto())
        .with_protocol_versions(&[&TLS13])
        .expect(SUPPORTED)
        .with_client_cert_verifier(Arc::new(Possession))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity)));
    config.send_tls13_tickets = 0;
    Arc::new(config).into()
}

/// `None` unless the other end holds `key`.
pub(super) async fn connect(
    identity: Arc<CertifiedKey>,
    tcp: TcpStream,
    key: &PublicKey,
) -> Option<TlsStream<TcpStream>> {
    let config = ClientConfig::builder_with_provider(client::crypto())
        .with_protocol_versions(&[&TLS13])
        .expect(SUPPORTED)
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Possession))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity)));
    let name = tcp.peer_addr().ok()?.ip().into();
    let stream = TlsConnector::from(Arc::new(config)).connect(name, tcp).await.ok()?;
    (proven_key(stream.get_ref().1)? == key.id()).then_some(stream)
}

/// The id of the key that the other end holds.
pub fn proven_key(connection: &CommonState) -> Option<String> {
    Some(PublicKey::from_der(connection.peer_certificates()?.first()?)?.id())
}

/// Checks only that the other end holds the key that it shows.
#[derive(Debug)]
struct Possession;

type Signed = Result<HandshakeSignatureValid, Error>;

/// What rustls asks of the verifiers on both sides.
macro_rules! raw_ed25519 {
    () => {
        fn requires_raw_public_keys(&self) -> bool {
            true
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signed {
            Err(Error::General("replicas speak TLS 1.3".into()))
        }

        fn verify_tls13_signature(&self, text: &[u8], key: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
            let algorithms = client::crypto().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(text, &key.as_ref().into(), by, &algorithms)
        }
    };
}

impl ServerCertVerifier for Possession {
    raw_ed25519!();

    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Possession {
    raw_ed25519!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }
}

#[cfg(test)]
mod tests {
    use sandgate_audit::keys::CheckpointKey;
    use tokio::net::TcpListener;

    use super::*;

    /// Whether the client accepts the server, and the key that the server finds proven.
    async fn meet(client: CertifiedKey, server: CertifiedKey, expected: &CheckpointKey) -> (bool, Option<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tcp = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let expected = expected.public();
        let accepting = acceptor(server.into()).accept(listener.accept().await.unwrap().0);
        let (connected, accepted) = tokio::join!(connect(client.into(), tcp, &expected), accepting);
        (connected.is_some(), accepted.ok().and_then(|stream| proven_key(stream.get_ref().1)))
    }

    #[tokio::test]
    async fn each_side_must_hold_the_key_that_it_is_known_by() {
        let [client, server, stranger] = [(); 3].map(|()| CheckpointKey::generate());
        let posing_as = |known: &CheckpointKey| CertifiedKey::new(known.identity().cert, stranger.identity().key);

        assert_eq!(meet(client.identity(), server.identity(), &server).await, (true, Some(client.public().id())));
        assert!(!meet(client.identity(), stranger.identity(), &server).await.0);
        assert!(!meet(client.identity(), posing_as(&server), &server).await.0);
        assert_eq!(meet(posing_as(&client), server.identity(), &server).await.1, None);
    }
}
