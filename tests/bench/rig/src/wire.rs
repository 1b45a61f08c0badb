//! Just enough HTTP/1.1 to cost far less than the proxy under test.

use std::{io, sync::LazyLock};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

/// Lines of 32 bytes, as they stand inside a JSON string.
static FILLER: LazyLock<Vec<u8>> = LazyLock::new(|| br#"    print(\"a line of\", text)\n"#.repeat(8 * 1024));

pub struct Wire {
    stream: BufReader<TcpStream>,
    /// The head of the last message.
    pub head: Vec<u8>,
    /// The last bytes of its body.
    pub tail: Vec<u8>,
}

impl Wire {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream: BufReader::with_capacity(FILLER.len(), stream), head: Vec::new(), tail: Vec::new() })
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await
    }

    pub async fn send_filler(&mut self, mut length: usize) -> io::Result<()> {
        while length > 0 {
            let piece = length.min(FILLER.len());
            self.stream.write_all(&FILLER[..piece]).await?;
            length -= piece;
        }
        Ok(())
    }

    /// Reads one request or response, and returns the length of its body.
    pub async fn receive(&mut self) -> io::Result<usize> {
        self.head.clear();
        self.tail.clear();
        let fields = self.line().await?;
        while self.line().await? > 2 {}
        let mut space = [httparse::EMPTY_HEADER; 32];
        let (_, headers) =
            httparse::parse_headers(&self.head[fields..], &mut space).map_err(io::Error::other)?.unwrap();
        let value = |name: &str| {
            headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
        };
        if value("transfer-encoding").is_none() {
            let length = number(value("content-length").unwrap_or(b"0"), 10)?;
            self.skip(length).await?;
            return Ok(length);
        }
        let (end, mut total) = (self.head.len(), 0);
        loop {
            self.line().await?;
            let length = number(&self.head[end..], 16)?;
            self.skip(length).await?;
            self.line().await?;
            self.head.truncate(end);
            total += length;
            if length == 0 {
                return Ok(total);
            }
        }
    }

    async fn line(&mut self) -> io::Result<usize> {
        match self.stream.read_until(b'\n', &mut self.head).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            length => Ok(length),
        }
    }

    async fn skip(&mut self, mut length: usize) -> io::Result<()> {
        while length > 0 {
            let ready = self.stream.fill_buf().await?;
            let taken = ready.len().min(length);
            if taken == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.tail.drain(..self.tail.len().saturating_sub(64));
            self.tail.extend_from_slice(&ready[taken.saturating_sub(64)..taken]);
            self.stream.consume(taken);
            length -= taken;
        }
        Ok(())
    }
}

fn number(digits: &[u8], radix: u32) -> io::Result<usize> {
    usize::from_str_radix(String::from_utf8_lossy(digits).trim(), radix).map_err(io::Error::other)
}
