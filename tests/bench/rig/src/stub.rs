//! A router that runs nothing. `/download/N` is N bytes long, and all else gets one command's result.

use std::io;

use tokio::net::{TcpListener, TcpStream};

use crate::wire::{Wire, number};

/// How every result ends, and no denial or failure.
pub const SUCCESS: &str = r#""exit_code":0}"#;

pub async fn serve(listener: TcpListener) -> io::Result<()> {
    loop {
        tokio::spawn(answer(listener.accept().await?.0));
    }
}

async fn answer(stream: TcpStream) -> io::Result<()> {
    let head =
        |length| format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n");
    let body = format!(r#"{{"stdout":"{}","stderr":"",{SUCCESS}"#, r"one line of a command's output\n".repeat(4));
    let result = head(body.len()) + &body;
    let mut wire = Wire::new(stream)?;
    loop {
        wire.receive().await?;
        match wire.head.strip_prefix(b"GET /download/").and_then(|rest| rest.split(|&byte| byte == b' ').next()) {
            Some(digits) => {
                let length = number(digits, 10)?;
                wire.send(head(length).as_bytes()).await?;
                wire.send_filler(length).await?;
            }
            None => wire.send(result.as_bytes()).await?,
        }
    }
}
