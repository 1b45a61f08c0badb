//! A rebuilt command or upload decodes to what was checked.

use std::{convert::Infallible, sync::LazyLock, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use sandgate::{
    config::Runtime,
    protocol::{
        body::{Bounded, Limit},
        command,
        upload::Upload,
    },
};
use sandgate_effects::unwrap_shell;
use serde_json::json;
use tokio::runtime::Builder;

static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

pub fn check(input: &[u8]) {
    let as_command = json!({ "command": String::from_utf8_lossy(input) }).to_string();
    for (body, meaning) in
        [input, as_command.as_bytes()].into_iter().flat_map(|body| [(body, Runtime::Shell), (body, Runtime::Argv)])
    {
        if let Ok((script, sent)) = command::decode(body, meaning, meaning) {
            // An argv runtime reads the line that is sent in the same way, whichever meaning it had.
            let (again, _) = command::decode(&sent.json, Runtime::Argv, meaning).unwrap();
            assert!(again == script || unwrap_shell(&script).is_some_and(|inner| inner == again), "{script}");
        }
    }
    RUNTIME.block_on(async {
        let size = usize::from(input.last().copied().unwrap_or_default()) + 1;
        let Some((path, upload)) = begin("multipart/form-data; boundary=b", input, size).await else { return };
        let content = upload.head();
        let (content_type, body) = upload.encode(&path);
        let body = body.collect().await.unwrap().to_bytes();
        let (again, upload) = begin(content_type.to_str().unwrap(), &body, body.len()).await.expect("our own body");
        assert_eq!((again, upload.head()), (path, content));
    });
}

async fn begin(content_type: &str, body: &[u8], chunk_size: usize) -> Option<(String, Upload)> {
    let frames: Vec<_> =
        body.chunks(chunk_size).map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(chunk)))).collect();
    let limit = Limit { bytes: 1 << 20, advice: "" };
    let body = Bounded::new(StreamBody::new(stream::iter(frames)), limit, 0, Duration::from_secs(1)).ok()?;
    Upload::begin(Some(content_type), body, limit).await.ok()
}
