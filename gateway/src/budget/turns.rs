//! Makes a tenant's large transfers and records take turns.
//!
//! A worker runs every task that is ready before it looks at its sockets again. With a thousand uploads ready, each
//! step of another tenant's request would wait for a thousand pieces to be copied and hashed.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http_body::{Body, Frame, SizeHint};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinHandle,
};

/// A smaller piece costs less than the rest of a request does.
const LARGE_PIECE: usize = 8 * 1024;

/// One tenant's turns.
#[derive(Clone)]
pub struct Turns(Arc<Semaphore>);

impl Turns {
    /// In each round of a worker, at most `at_once` large pieces go on.
    pub(super) fn new(at_once: usize) -> Self {
        Self(Arc::new(Semaphore::new(at_once)))
    }

    /// For work on a piece of this size, if it is large: a turn, which lasts until it is dropped.
    pub fn hold(&self, bytes: usize) -> Option<BoxFuture<'static, OwnedSemaphorePermit>> {
        let turn = || self.0.clone().acquire_owned().map(|turn| turn.expect("the semaphore is never closed")).boxed();
        (bytes >= LARGE_PIECE).then(turn)
    }

    /// What a piece of this size must wait for, if it is large.
    ///
    /// The turn is a task of its own, so a body that nobody polls any more cannot keep it.
    pub fn wait(&self, bytes: usize) -> Option<JoinHandle<()>> {
        let turn = self.hold(bytes)?;
        Some(tokio::spawn(async {
            let _turn = turn.await;
            tokio::task::yield_now().await;
        }))
    }

    /// Whether `body` may have a large piece.
    pub fn apply_to(body: &impl Body) -> bool {
        body.size_hint().upper().is_none_or(|bytes| bytes >= LARGE_PIECE as u64)
    }

    pub fn body<B>(&self, body: B) -> TakingTurns<B> {
        TakingTurns { body, turns: self.clone(), held: None }
    }
}

/// A body whose large pieces each wait for a turn.
pub struct TakingTurns<B> {
    body: B,
    turns: Turns,
    held: Option<(Bytes, JoinHandle<()>)>,
}

impl<B: Body<Data = Bytes> + Unpin> Body for TakingTurns<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        loop {
            if let Some((_, turn)) = &mut self.held {
                ready!(turn.poll_unpin(cx)).ok();
                return Poll::Ready(self.held.take().map(|(piece, _)| Ok(Frame::data(piece))));
            }
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)?);
            let piece = frame.as_ref().and_then(Frame::data_ref);
            self.held = piece.and_then(|piece| self.turns.wait(piece.len()).map(|turn| (piece.clone(), turn)));
            if self.held.is_none() {
                return Poll::Ready(frame.map(Ok));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint() + SizeHint::with_exact(self.held.as_ref().map_or(0, |(piece, _)| piece.len() as u64))
    }
}
