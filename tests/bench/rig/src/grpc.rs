//! For gRPC: a load of unary calls, and a sandboxd that runs nothing.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{
    HeaderMap, Request, Response,
    body::{Body, Bytes, Frame, Incoming},
    client::conn::http2,
    header::HeaderValue,
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use serde::Deserialize;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

/// Framed messages. The output has the same field in the responses to `Execute` and to `Start`.
const STARTED: &[u8] = b"\0\0\0\0\x04\x0a\x02\x08\x01";
const OUTPUT: &[u8] = b"\0\0\0\0\x07\x12\x05done\n";
const EXITED: &[u8] = b"\0\0\0\0\x02\x22\0";

#[derive(Deserialize)]
pub struct Job {
    port: u16,
    path: String,
    headers: HashMap<String, String>,
    /// Framed messages, sent in turn.
    messages: Vec<Vec<u8>>,
    connections: usize,
    seconds: f64,
}

/// Returns the number of calls, and the number that got the stub's output.
pub async fn call(job: Job) -> io::Result<[usize; 2]> {
    let end = Instant::now() + Duration::from_secs_f64(job.seconds);
    let job = Arc::new(job);
    let callers: JoinSet<_> = (0..job.connections).map(|index| call_in_turn(job.clone(), index, end)).collect();
    callers.join_all().await.into_iter().try_fold([0; 2], |total, counts| {
        let [calls, forwarded] = counts.map_err(io::Error::other)?;
        Ok([total[0] + calls, total[1] + forwarded])
    })
}

async fn call_in_turn(
    job: Arc<Job>,
    index: usize,
    end: Instant,
) -> Result<[usize; 2], Box<dyn std::error::Error + Send + Sync>> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, job.port)).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let url = format!("http://127.0.0.1:{}{}", job.port, job.path);
    let headers = HeaderMap::try_from(&job.headers)?;
    let mut messages = job.messages.iter().cycle().skip(index).step_by(job.connections);
    let [mut calls, mut forwarded] = [0; 2];
    while let Some(message) = messages.next().filter(|_| Instant::now() < end) {
        let mut request = Request::post(&url).body(Full::new(Bytes::from(message.clone())))?;
        *request.headers_mut() = headers.clone();
        let body = sender.send_request(request).await?.collect().await?.to_bytes();
        calls += 1;
        forwarded += usize::from(body == OUTPUT);
    }
    Ok([calls, forwarded])
}

/// Also gives status 200 to the health checks, which use HTTP/1.
pub async fn serve_stub(listener: TcpListener) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(async move {
            auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service_fn(answer)).await
        });
    }
}

async fn answer(request: Request<Incoming>) -> hyper::Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let messages: &[&[u8]] =
        if request.uri().path().ends_with("/Start") { &[STARTED, OUTPUT, EXITED] } else { &[OUTPUT] };
    request.collect().await?;
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(0));
    let frames = messages.iter().copied().map(Bytes::from_static).map(Frame::data).chain([Frame::trailers(trailers)]);
    let mut response = Response::new(StreamBody::new(stream::iter(frames.map(Ok))));
    response.headers_mut().insert("content-type", HeaderValue::from_static("application/grpc"));
    Ok(response)
}
