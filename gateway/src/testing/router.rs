use std::{net::TcpStream, pin::pin};

use futures_util::FutureExt;
use tokio::{io::AsyncWriteExt, net::TcpSocket};

use super::{SlowServer, around, freeze};
use crate::{config, transport::Transport};

fn router(url: String) -> Transport {
    Transport::new(&config::Router { url, ..Default::default() }, &[]).unwrap()
}

#[tokio::test(start_paused = true)]
async fn connecting_may_take_five_seconds() {
    let _frozen = freeze();
    for (delay, in_time) in around(5.0) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        // It fills the listen queue, so the next connection waits until this one is accepted.
        let _queued = TcpStream::connect(address).unwrap();
        let router = router(format!("http://{address}"));
        let mut health = pin!(router.health());
        assert!(health.as_mut().now_or_never().is_none());
        tokio::time::advance(delay).await;
        let serving = async {
            listener.accept().await.unwrap();
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.readable().await.unwrap();
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            std::future::pending().await
        };
        let health = tokio::select! { biased; health = health => health, never = serving => never };
        assert_eq!(health.is_ok(), in_time, "{health:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_health_check_may_take_ten_seconds() {
    for (delay, in_time) in around(10.0) {
        let server = SlowServer::start(delay, "").await;
        assert_eq!(router(server.url.clone()).health().await.is_ok(), in_time);
    }
}
