//! Passes on a command's output as it is written.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
};

use bytes::{BufMut, Bytes, BytesMut};
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::mpsc};
use tokio_util::sync::CancellationToken;

use crate::sandboxd::messages::ProcessEvent;

const CHUNK: usize = 32 * 1024;
/// The most that a pipe holds, unless root has raised `fs.pipe-max-size`.
const PIPE_CAPACITY: u64 = 1 << 20;

/// Sends what was written until the command `ended`. A process in the background may hold the stream for much longer.
/// The stream must not block.
pub async fn forward(
    stream: Option<OwnedFd>,
    event: fn(Bytes) -> ProcessEvent,
    events: &mpsc::Sender<ProcessEvent>,
    ended: &CancellationToken,
) -> io::Result<()> {
    let Some(stream) = stream else { return Ok(()) };
    let mut pipe = pipe::Receiver::from_owned_fd_unchecked(stream.try_clone()?)?;
    let mut chunk = BytesMut::new();
    loop {
        chunk.reserve(CHUNK);
        match ended.run_until_cancelled(pipe.read_buf(&mut (&mut chunk).limit(CHUNK))).await.transpose()? {
            Some(0) => return Ok(()),
            Some(_) => events.send(event(chunk.split().freeze())).await.ok(),
            None => break,
        };
    }
    // This takes what is in the pipe and then fails.
    let mut rest = Vec::new();
    File::from(stream).take(PIPE_CAPACITY).read_to_end(&mut rest).ok();
    // A closed pipe would kill the background process at its next line of output.
    tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
    for piece in rest.chunks(CHUNK) {
        events.send(event(Bytes::copy_from_slice(piece))).await.ok();
    }
    Ok(())
}
