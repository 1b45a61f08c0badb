//! Refusals in the places where tools print them.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode, header};
use hyper::ext::ReasonPhrase;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::{ClientSocket, ProxySettings, intercept};
use crate::{
    http::{
        host::Host,
        response::{self, BoxError, Response},
    },
    refusal::Refusal,
};

const MAX_REASON: usize = 400;
const TEXT: &str = "text/plain; charset=utf-8";
pub const EXPLAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Python and npm print only the status line, so the message is the reason phrase as well as the body.
pub fn response(refusal: &Refusal) -> Response {
    let mut response =
        response::with_body(status(refusal), HeaderValue::from_static(TEXT), response::full(body(refusal)));
    if let Refusal::Unauthenticated(_) = refusal {
        let challenge = HeaderValue::from_static("Basic realm=\"Sandgate\"");
        response.headers_mut().insert(header::PROXY_AUTHENTICATE, challenge);
    }
    if let Ok(reason) = ReasonPhrase::try_from(reason(refusal)) {
        response.extensions_mut().insert(reason);
    }
    response
}

pub fn status(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::Unauthenticated(_) => StatusCode::PROXY_AUTHENTICATION_REQUIRED,
        other => other.status(),
    }
}

fn reason(refusal: &Refusal) -> String {
    let printable = |c: char| if c.is_ascii_graphic() { c } else { ' ' };
    refusal.to_string().chars().take(MAX_REASON).map(printable).collect()
}

/// One comment line, because `curl … | sh` would run it.
fn body(refusal: &Refusal) -> String {
    format!("# Sandgate: {}\n", refusal.to_string().replace(char::is_control, " "))
}

/// Whether the tool prints only the status code of a refused CONNECT, but does print the body of a refused request.
pub fn hides_connect_refusals(headers: &HeaderMap) -> bool {
    let agent = headers.get(header::USER_AGENT).map(HeaderValue::as_bytes).unwrap_or_default();
    agent.starts_with(b"curl/") || agent.starts_with(b"git/")
}

/// Answers the first request in a refused tunnel with the refusal. The host is neither resolved nor contacted.
pub async fn explain_in_tunnel(
    socket: ClientSocket,
    settings: &ProxySettings,
    host: &Host,
    refusal: &Refusal,
    is_curl: bool,
) -> Result<(), BoxError> {
    let mut tls = settings.authority.server_config(host)?.as_ref().clone();
    tls.alpn_protocols.clear();
    let mut stream = TlsAcceptor::from(std::sync::Arc::new(tls)).accept(intercept::replayed(socket)).await?;
    let body = body(refusal);
    // curl exits 0 after a complete 403, and a script would go on as if it had its download.
    let length = body.len() + usize::from(is_curl);
    let head = format!("HTTP/1.1 {} {}\r\n", status(refusal).as_u16(), reason(refusal));
    let headers = format!("Content-Type: {TEXT}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    stream.read_u8().await?;
    stream.write_all([head, headers, body].concat().as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with unread bytes would reset the connection before the tool has read the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(())
}
