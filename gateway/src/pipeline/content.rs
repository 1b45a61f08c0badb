//! The bytes that an upload writes. All of them are hashed and searched for credentials before the file is written.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use sandgate_effects::{StoredFiles, secrets::Scanner};
use sandgate_model::Operation;
use sha2::{Digest, Sha256};

use super::{Pipeline, RequestLog, authorized};
use crate::{approvals::Approval, auth::Caller, refusal::Refusal, session::ResolvedTarget};

/// Content up to this size is read whole before the decision. The rest of a larger upload is checked as it streams.
const HEAD_BYTES: usize = 1 << 20;

pub type ByteStream = BoxStream<'static, Result<Bytes, Refusal>>;

/// An upload's content, read as far as the first decision needs.
pub struct Content {
    head: Bytes,
    rest: ContentReader,
}

/// Content that the policies allow. The stream fails in place of ending if its rest holds a credential that
/// they refuse, so a transport must write nothing before the end.
pub struct CheckedContent {
    pub head: Bytes,
    /// Absent when `head` is all of the content.
    pub rest: Option<ByteStream>,
}

struct ContentReader {
    /// Absent once it has ended.
    source: Option<ByteStream>,
    size: u64,
    hash: Sha256,
    scanner: Scanner,
}

impl Content {
    pub async fn read(source: ByteStream, log: &RequestLog) -> Result<Box<Self>, Refusal> {
        let mut rest =
            ContentReader { source: Some(source), size: 0, hash: Sha256::new(), scanner: Scanner::default() };
        let mut head = BytesMut::new();
        while head.len() <= HEAD_BYTES
            && let Some(chunk) = rest.next(log).await?
        {
            // The half is for the buffers of the two connections that a large upload keeps full.
            log.share().reserve_memory(chunk.len() + chunk.len() / 2)?;
            head.extend_from_slice(&chunk);
        }
        Ok(Box::new(Self { head: head.freeze(), rest }))
    }

    /// The kinds of credential in what has been read.
    pub(super) fn secrets(&self) -> Vec<String> {
        self.rest.scanner.kinds()
    }

    /// The first bytes, which are the same however the content was split in transit.
    pub(super) fn start(&self) -> Bytes {
        self.head.slice(..self.head.len().min(HEAD_BYTES))
    }

    pub(super) fn is_streaming(&self) -> bool {
        self.head.len() > HEAD_BYTES
    }

    /// The SHA-256 of the whole content. Any bytes that had not been read yet are discarded.
    pub(super) async fn read_to_end(&mut self, log: &RequestLog) -> Result<[u8; 32], Refusal> {
        while self.rest.next(log).await?.is_some() {}
        Ok(self.rest.sha256())
    }

    /// A new kind of credential in the rest of the content has the upload decided and recorded again.
    pub(super) fn checked(
        self,
        pipeline: &Arc<Pipeline>,
        caller: &Caller,
        resolved: &ResolvedTarget,
        operation: &Operation,
        approval: Option<&Approval>,
        log: &RequestLog,
    ) -> CheckedContent {
        if self.rest.source.is_none() {
            return CheckedContent { head: self.head, rest: None };
        }
        let upload = Upload {
            allowed_secrets: self.secrets(),
            reader: self.rest,
            pipeline: pipeline.clone(),
            caller: caller.clone(),
            resolved: resolved.clone(),
            operation: operation.clone(),
            approval: approval.cloned(),
            log: log.clone(),
        };
        let rest =
            stream::try_unfold(upload, |mut upload| async { Ok(upload.next().await?.map(|chunk| (chunk, upload))) });
        CheckedContent { head: self.head, rest: Some(rest.boxed()) }
    }
}

impl ContentReader {
    fn sha256(&self) -> [u8; 32] {
        self.hash.clone().finalize().into()
    }

    async fn next(&mut self, log: &RequestLog) -> Result<Option<Bytes>, Refusal> {
        let Some(source) = &mut self.source else { return Ok(None) };
        let chunk = source.try_next().await?;
        match &chunk {
            Some(chunk) => {
                self.size += chunk.len() as u64;
                self.hash.update(chunk);
                self.scanner.feed(chunk);
            }
            None => {
                self.source = None;
                log.set_content(self.size, self.sha256());
            }
        }
        Ok(chunk)
    }
}

/// An upload that is streaming, with all that a second decision needs.
struct Upload {
    reader: ContentReader,
    allowed_secrets: Vec<String>,
    pipeline: Arc<Pipeline>,
    caller: Caller,
    resolved: ResolvedTarget,
    operation: Operation,
    approval: Option<Approval>,
    log: RequestLog,
}

impl Upload {
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let chunk = self.reader.next(&self.log).await?;
        if chunk.is_none() {
            self.check_whole().await?;
        }
        Ok(chunk)
    }

    async fn check_whole(&mut self) -> Result<(), Refusal> {
        let Self { pipeline, caller, resolved, operation, approval, log, .. } = self;
        if approval.as_ref().is_some_and(|it| it.content_sha256 != Some(hex::encode(self.reader.sha256()))) {
            return Err(Refusal::Forbidden(
                "The upload is not the one that was approved, so it was not written".into(),
            ));
        }
        let secrets = self.reader.scanner.kinds();
        if secrets != self.allowed_secrets {
            let decision =
                pipeline.evaluate(caller, resolved, operation, &secrets, &StoredFiles::new(), log).await?.decision;
            let is_answered = |approval: &&Approval| {
                let mut asked = decision.questions().map(|question| (&question.reason.policy, &question.reason.rule));
                asked.all(|asked| approval.questions.iter().any(|answered| (&answered.policy, &answered.rule) == asked))
            };
            authorized::record(caller, resolved, operation, &decision, approval.as_ref().filter(is_answered), log)
                .await?;
        }
        Ok(())
    }
}
