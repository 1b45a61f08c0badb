//! hyper's server joined to hyper-util's client: what forwarding alone costs on these libraries.

use std::io;

use hyper::{Request, Uri, body::Incoming, http::uri::Authority, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use tokio::net::TcpListener;

pub async fn serve(listen: &str, stub: &str) -> io::Result<()> {
    let (listener, stub) = (TcpListener::bind(listen).await?, stub.parse::<Authority>().map_err(io::Error::other)?);
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (client, stub) = (client.clone(), stub.clone());
        let forward = move |mut request: Request<Incoming>| {
            let path = request.uri().path_and_query().cloned().expect("an origin-form request");
            *request.uri_mut() =
                Uri::builder().scheme("http").authority(stub.clone()).path_and_query(path).build().expect("a URL");
            client.request(request)
        };
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(forward)));
    }
}
