//! The requests for the file endpoints.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method, Request, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use sandgate_model::Operation;
use serde::{Deserialize, Serialize};

use crate::{
    http::{
        path::encode_file,
        response::{self, Body, BoxError},
    },
    keys::random_hex,
    pipeline::CheckedContent,
    refusal::Refusal,
    sandboxd::rest::{EntryKind, ListingEntry},
    transport::{router::uri, unsupported},
};

/// An entry in the response to `/list`.
#[derive(Serialize, Deserialize)]
pub struct ListedFile {
    name: String,
    size: u64,
    #[serde(rename = "type")]
    kind: EntryKind,
    /// Seconds since 1970.
    mod_time: f64,
}

impl From<ListingEntry> for ListedFile {
    fn from(entry: ListingEntry) -> Self {
        let mod_time = entry.modified_at.as_duration().as_secs_f64();
        Self { name: entry.name, size: entry.size, kind: entry.kind, mod_time }
    }
}

impl From<ListedFile> for ListingEntry {
    fn from(file: ListedFile) -> Self {
        let modified_at = jiff::Timestamp::from_microsecond((file.mod_time * 1e6) as i64).unwrap_or_default();
        Self { name: file.name, size: file.size, kind: file.kind, modified_at, mode: None }
    }
}

pub fn file_request(
    operation: &Operation,
    content: Option<CheckedContent>,
    range: HeaderMap,
) -> Result<Request<Body>, Refusal> {
    let mut request = Request::new(Body::default());
    let target = match (operation, content) {
        (Operation::Upload { path }, Some(content)) => {
            *request.method_mut() = Method::POST;
            set_multipart(&mut request, path, content);
            "/upload".into()
        }
        (Operation::Download { path }, _) => {
            *request.headers_mut() = range;
            format!("/download/{}", encode_file(path))
        }
        (Operation::List { path, .. }, _) => format!("/list/{}", encode_file(path)),
        (Operation::Exists { path }, _) => format!("/exists/{}", encode_file(path)),
        _ => return Err(unsupported(operation)),
    };
    *request.uri_mut() = uri(target)?;
    Ok(request)
}

/// Makes `content` the request's body, as a form with one file.
pub fn set_multipart(request: &mut Request<Body>, path: &str, content: CheckedContent) {
    // A caller that could guess the boundary could add a part inside its content.
    let boundary = random_hex::<16>();
    let content_type = format!("multipart/form-data; boundary={boundary}");
    request.headers_mut().insert(header::CONTENT_TYPE, content_type.try_into().expect("hex is a valid header"));
    *request.body_mut() = multipart(&boundary, path, content);
}

/// The closing boundary is sent only after all of the content, and without it a runtime writes nothing.
fn multipart(boundary: &str, path: &str, CheckedContent { head, rest }: CheckedContent) -> Body {
    let name = path.replace('\\', r"\\").replace('"', "\\\"");
    let opening = Bytes::from(format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\
         Content-Type: application/octet-stream\r\n\r\n"
    ));
    let closing = Bytes::from(format!("\r\n--{boundary}--\r\n"));
    let Some(rest) = rest else { return response::full([opening, head, closing].concat()) };
    let chunks = stream::iter([Ok(opening), Ok(head)]).chain(rest).chain(stream::iter([Ok(closing)]));
    BodyExt::boxed_unsync(StreamBody::new(chunks.map_ok(Frame::data).map_err(BoxError::from)))
}
