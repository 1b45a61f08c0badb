//! What a sandbox sends first through a tunnel, which shows its protocol and, for TLS, the host that it wants.

use std::time::Duration;

use rustls::server::Acceptor;
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};

use super::target;
use crate::{
    http::host::{Host, HostPort},
    refusal::Refusal,
};

/// A ClientHello with post-quantum keys takes about 2 KB.
const MAX_GREETING: usize = 32 * 1024;
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

/// The first byte of a TLS connection.
const HANDSHAKE: u8 = 0x16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Greeting {
    /// TLS for the tunnel's own host.
    Tls,
    Http1,
    Http2,
    Ssh,
    Other,
}

/// Reads into `received` until the protocol is known.
pub async fn read(client: &mut TcpStream, received: &mut Vec<u8>, target: &HostPort) -> Result<Greeting, Refusal> {
    let known = async {
        let mut hello = None::<Box<Acceptor>>;
        let mut parsed = 0;
        loop {
            let greeting = match received.first() {
                Some(&HANDSHAKE) => check_hello(hello.get_or_insert_default(), &received[parsed..], target)?,
                _ => classify(received),
            };
            if let Some(greeting) = greeting {
                return Ok(greeting);
            }
            parsed = received.len();
            received.reserve(2048);
            if parsed > MAX_GREETING || !matches!(client.read_buf(received).await, Ok(1..)) {
                return Err(incomplete());
            }
        }
    };
    timeout(GREETING_TIMEOUT, known).await.map_err(|_| incomplete())?
}

fn incomplete() -> Refusal {
    Refusal::BadRequest("The start of the tunnel's data was incomplete or too long".into())
}

/// Returns `None` while the ClientHello is incomplete.
fn check_hello(acceptor: &mut Acceptor, mut bytes: &[u8], target: &HostPort) -> Result<Option<Greeting>, Refusal> {
    let malformed = |why: &dyn std::fmt::Display| Refusal::BadRequest(format!("The TLS handshake is malformed: {why}"));
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes).map_err(|error| malformed(&error))?;
        let Some(accepted) = acceptor.accept().map_err(|(error, _)| malformed(&error))? else { continue };
        return match accepted.client_hello().server_name() {
            Some(name) if name.parse::<Host>()? == target.host => Ok(Some(Greeting::Tls)),
            Some(name) => Err(target::mismatch(target, &format!("The TLS server name is {name}"))),
            // TLS has no server name for an address.
            None if matches!(target.host, Host::Address(_)) => Ok(Some(Greeting::Tls)),
            None => Err(target::mismatch(target, "The TLS handshake has no server name")),
        };
    }
    Ok(None)
}

/// Returns `None` while the bytes could still become an HTTP request line.
fn classify(bytes: &[u8]) -> Option<Greeting> {
    if bytes.starts_with(b"SSH-") {
        return Some(Greeting::Ssh);
    }
    let line = bytes.trim_ascii_start();
    let (method, rest) = line.split_at(line.iter().take_while(|byte| matches!(byte, b'A'..=b'Z' | b'-')).count());
    let targets: [&[u8]; 4] = [b" /", b" *", b" http://", b" https://"];
    if targets.iter().any(|target| rest.starts_with(target)) {
        return Some(if method == b"PRI" { Greeting::Http2 } else { Greeting::Http1 });
    }
    (!targets.iter().any(|target| target.starts_with(rest))).then_some(Greeting::Other)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::client;

    #[test]
    fn a_protocol_is_known_from_its_first_bytes() {
        for (bytes, greeting) in [
            ("", None),
            ("GE", None),
            ("GET htt", None),
            ("GET /", Some(Greeting::Http1)),
            ("\r\nM-SEARCH * HTTP/1.1", Some(Greeting::Http1)),
            ("PRI * HTTP/2.0", Some(Greeting::Http2)),
            ("SSH-2.0-OpenSSH", Some(Greeting::Ssh)),
            ("EHLO host\r\n", Some(Greeting::Other)),
            ("\0\0\0\x08", Some(Greeting::Other)),
        ] {
            assert_eq!(classify(bytes.as_bytes()), greeting, "{bytes:?}");
        }
    }

    #[test]
    fn the_server_name_must_be_the_tunnels_host_however_the_hello_is_split() {
        let check = |server_name: &'static str, target: &str| {
            let config = client::trusting_nobody().unwrap().with_no_client_auth();
            let mut connection = rustls::ClientConnection::new(config.into(), server_name.try_into().unwrap()).unwrap();
            let mut hello = Vec::new();
            connection.write_tls(&mut hello).unwrap();
            let mut acceptor = Acceptor::default();
            let target = HostPort::parse(target, Some(443)).unwrap();
            hello.chunks(7).find_map(|piece| check_hello(&mut acceptor, piece, &target).transpose()).unwrap().is_ok()
        };
        assert!(check("A.test", "a.test"));
        assert!(check("192.0.2.1", "192.0.2.1"));
        assert!(!check("b.test", "a.test"));
        assert!(!check("192.0.2.1", "a.test"));
        assert!(!check("a.test", "192.0.2.1"));
    }
}
