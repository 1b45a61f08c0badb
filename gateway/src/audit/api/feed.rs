//! Joins the replicas' answers into one, by time.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream, SelectAll},
};

use crate::audit::{
    line,
    read::{MAX_LINE, Unanswered},
};

/// Ends a follower's backlog. From there on, its lines are passed on as they come.
pub(super) const CAUGHT_UP: &[u8] = b"caught up\n";

/// Ten missed heartbeats.
const SILENCE: Duration = Duration::from_secs(10);

pub(super) type Chunks = BoxStream<'static, Result<Bytes, String>>;

/// One replica's lines.
pub(super) struct Feed {
    replica: String,
    chunks: Option<Chunks>,
    unread: BytesMut,
    following: bool,
}

impl Feed {
    pub fn new(replica: &str, chunks: Chunks) -> Self {
        Self { replica: replica.into(), chunks: Some(chunks), unread: BytesMut::new(), following: false }
    }

    /// The next line with its line break. A failure is the last line.
    async fn next(&mut self) -> Option<Bytes> {
        let error = loop {
            match memchr::memchr(b'\n', &self.unread) {
                Some(0) => _ = self.unread.split_to(1),
                Some(end) => return Some(self.unread.split_to(end + 1).freeze()),
                None if self.unread.len() > MAX_LINE => break "it sent a line longer than any record".into(),
                None => match tokio::time::timeout(SILENCE, self.chunks.as_mut()?.next()).await {
                    Ok(Some(Ok(chunk))) => self.unread.extend_from_slice(&chunk),
                    Ok(Some(Err(error))) => break format!("its answer broke off: {error}"),
                    Ok(None) if self.following => break "it has stopped, and is no longer followed".into(),
                    Ok(None) => return None,
                    Err(_) => break "it fell silent in the middle of its answer".into(),
                },
            }
        };
        (self.chunks, self.unread) = (None, BytesMut::new());
        Some(Unanswered { replica: self.replica.clone(), error }.to_line().into())
    }
}

struct Merge {
    /// Feeds to read from before the next choice, and feeds with their next line.
    spent: Vec<Feed>,
    ready: Vec<(Bytes, Feed)>,
    following: SelectAll<BoxStream<'static, Bytes>>,
}

pub(super) fn merge(feeds: Vec<Feed>) -> impl Stream<Item = Bytes> + Send {
    let merge = Merge { spent: feeds, ready: Vec::new(), following: SelectAll::new() };
    stream::unfold(merge, async |mut merge| Some((merge.next().await?, merge)))
}

impl Merge {
    async fn next(&mut self) -> Option<Bytes> {
        while let Some(mut feed) = self.spent.pop() {
            match feed.next().await {
                Some(line) if line == CAUGHT_UP => {
                    feed.following = true;
                    self.following
                        .push(stream::unfold(feed, async |mut feed| Some((feed.next().await?, feed))).boxed());
                }
                Some(line) => self.ready.push((line, feed)),
                None => {}
            }
        }
        let Some(earliest) = (0..self.ready.len()).min_by_key(|index| line::time_of(&self.ready[*index].0)) else {
            return self.following.next().await;
        };
        let (line, feed) = self.ready.swap_remove(earliest);
        self.spent.push(feed);
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn lines_of(chunks: Vec<Result<Bytes, String>>) -> Vec<Bytes> {
        merge(vec![Feed::new("gate-1", stream::iter(chunks).boxed())]).collect().await
    }

    #[tokio::test]
    async fn an_answer_that_breaks_off_ends_in_a_notice_and_no_half_line() {
        let lines = lines_of(vec![Ok("one\n\ntw".into()), Ok("o\nthr".into()), Err("reset".into())]).await;
        let notice = Unanswered { replica: "gate-1".into(), error: "its answer broke off: reset".into() };
        assert_eq!(lines, [b"one\n".to_vec(), b"two\n".to_vec(), notice.to_line()]);
    }

    #[tokio::test]
    async fn a_line_longer_than_any_record_is_not_buffered() {
        for (length, passes) in [(MAX_LINE, true), (MAX_LINE + 1, false)] {
            let lines = lines_of(vec![Ok(vec![b'x'; length].into()), Ok("\n".into())]).await;
            assert_eq!(lines[0].len() == length + 1, passes);
        }
    }
}
