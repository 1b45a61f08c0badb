//! The requests for the file endpoints.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method, Request, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use sandgate_model::Operation;

use crate::{
    http::{
        path::encode_file,
        response::{self, Body, BoxError},
    },
    keys::random_hex,
    pipeline::CheckedContent,
    refusal::Refusal,
    transport::{router::uri, unsupported},
};

pub fn file_request(
    operation: &Operation,
    content: Option<CheckedContent>,
    range: HeaderMap,
) -> Result<Request<Body>, Refusal> {
    let mut request = Request::new(Body::default());
    let target = match (operation, content) {
        (Operation::Upload { path }, Some(content)) => {
            // A caller that could guess the boundary could add a part inside its content.
            let boundary = random_hex::<16>();
            let content_type = format!("multipart/form-data; boundary={boundary}");
            request.headers_mut().insert(header::CONTENT_TYPE, content_type.try_into().expect("hex is a valid header"));
            *request.method_mut() = Method::POST;
            *request.body_mut() = multipart(&boundary, path, content);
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
