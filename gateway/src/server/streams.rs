//! Runs HTTP/2's streams, and resets one whose caller has stopped reading it.
//!
//! Such a caller withholds the stream's window while its socket stays writable, and hyper has no timeout for that.

use std::{cell::Cell, future::poll_fn, pin::pin, task::Poll, time::Duration};

use hyper::rt::Executor;

tokio::task_local! {
    /// Whether the answer's body gave a frame when it was last polled, if it has been in this poll of the stream.
    static GAVE: Cell<Option<bool>>;
}

/// Told of each poll of an answer's body. A stream that then waits with a frame in hand is waiting for its caller.
pub fn body_polled(gave: bool) {
    GAVE.try_with(|last| last.set(Some(gave))).ok();
}

#[derive(Clone)]
pub struct Streams {
    pub timeout: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let timeout = self.timeout;
        tokio::spawn(GAVE.scope(Cell::new(None), async move {
            let (mut stream, mut blocked) = (pin!(stream), None);
            poll_fn(|cx| {
                if stream.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(());
                }
                if let Some(gave) = GAVE.with(Cell::take) {
                    blocked = gave.then(|| Box::pin(tokio::time::sleep(timeout)));
                }
                blocked.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(cx))
            })
            .await;
        }));
    }
}
