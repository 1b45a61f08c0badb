//! A module's standard output and error. They are only used to explain a crash.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::{
    async_trait,
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamError, StreamResult},
};

use super::ModuleError;

/// The bytes that one call may print: room for a traceback or some debugging.
const MAX_OUTPUT: usize = 64 << 10;

/// The bytes that are kept to explain a crash.
const KEPT_OUTPUT: usize = 1024;

/// A module keeps its streams open between calls, so all of them share this buffer and each call clears it.
#[derive(Clone, Default)]
pub(super) struct CapturedOutput(Arc<Mutex<OutputBuffer>>);

#[derive(Default)]
struct OutputBuffer {
    start: Vec<u8>,
    length: usize,
}

impl CapturedOutput {
    pub(super) fn clear(&self) {
        *self.0.lock() = OutputBuffer::default();
    }

    /// The start of the output on one line, if there is any.
    pub(super) fn summary(&self) -> Option<String> {
        let line = String::from_utf8_lossy(&self.0.lock().start).split_whitespace().collect::<Vec<_>>().join(" ");
        (!line.is_empty()).then_some(line)
    }
}

impl OutputStream for CapturedOutput {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let mut buffer = self.0.lock();
        let room = KEPT_OUTPUT - buffer.start.len();
        buffer.start.extend(bytes.iter().take(room));
        buffer.length += bytes.len();
        if buffer.length > MAX_OUTPUT {
            return Err(StreamError::Trap(ModuleError::Output(MAX_OUTPUT).into()));
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_OUTPUT)
    }
}

#[async_trait]
impl Pollable for CapturedOutput {
    async fn ready(&mut self) {}
}

impl IsTerminal for CapturedOutput {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for CapturedOutput {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 uses this, and it is not linked.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}
