//! The REST API: requests for `/v1/files/`, listings and errors.

use std::num::NonZeroU32;

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, header};
use percent_encoding::percent_decode_str;
use sandgate_model::{Operation, Transfer, text::one_line};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::Code;

use super::grpc;
use crate::{
    http::{
        headers,
        path::encode_file,
        response::{self, Body, Response},
    },
    refusal::Refusal,
};

pub const FILES: &str = "/v1/files/";
pub const HEALTH: &str = "/v1/health";
pub const METADATA: &str = "/v1/metadata";

/// Linux's `PATH_MAX`.
const MAX_PATH: usize = 4096;

static READ_CONDITIONS: [HeaderName; 6] = [
    header::RANGE,
    header::IF_RANGE,
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    header::IF_MODIFIED_SINCE,
    header::IF_UNMODIFIED_SINCE,
];

/// The details of a request that do not change which files it may touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileOptions {
    /// What the caller expects at the path.
    pub kind: Option<EntryKind>,
    /// The request is a `HEAD`.
    pub omits_body: bool,
    pub mode: Option<u32>,
    pub append: bool,
    pub create_only: bool,
    pub parents: bool,
    pub overwrite: bool,
    pub max_depth: Option<NonZeroU32>,
    /// A download's range and conditions.
    pub conditions: HeaderMap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    File,
    Directory,
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub path: String,
    pub entries: Vec<ListingEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct ListingEntry {
    pub name: String,
    pub size: u64,
    #[serde(rename = "type")]
    pub kind: EntryKind,
    pub modified_at: jiff::Timestamp,
    /// In octal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

/// A parameter that was ignored could change what a request does, so unknown ones are refused.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct FileQuery {
    #[serde(rename = "type")]
    kind: Option<EntryKind>,
    stat: Option<GoBool>,
    recursive: Option<GoBool>,
    max_depth: Option<NonZeroU32>,
    mode: Option<String>,
    append: Option<GoBool>,
    parents: Option<GoBool>,
    extract: Option<ArchiveFormat>,
    destination: Option<String>,
    overwrite: Option<GoBool>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum GoBool {
    #[serde(rename = "true", alias = "1", alias = "t", alias = "T", alias = "TRUE", alias = "True")]
    True,
    #[serde(rename = "false", alias = "0", alias = "f", alias = "F", alias = "FALSE", alias = "False", alias = "")]
    False,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ArchiveFormat {
    Tar,
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::BadRequest(message.into())
}

/// Decodes a request below [`FILES`]. A `GET` that names no type is given as a listing, and an archive has no members.
pub fn decode(method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<(Operation, FileOptions), Refusal> {
    let encoded = uri.path().strip_prefix(FILES).unwrap_or_default();
    let path = percent_decode_str(encoded).decode_utf8().map_err(|_| invalid("The path is not UTF-8"))?;
    let path = checked_path(path.into_owned())?;
    let query: FileQuery = serde_urlencoded::from_str(uri.query().unwrap_or_default())
        .map_err(|error| invalid(format!("Malformed query: {}", one_line(&error.to_string(), 300))))?;
    let is_set = |flag| flag == Some(GoBool::True);
    let recursive = is_set(query.recursive);
    let mut options = FileOptions {
        kind: query.kind,
        omits_body: method == Method::HEAD,
        mode: query.mode.as_deref().filter(|mode| !mode.is_empty()).map(parse_mode).transpose()?,
        append: is_set(query.append),
        create_only: method == Method::PUT && is_create_only(headers)?,
        parents: is_set(query.parents),
        overwrite: is_set(query.overwrite),
        max_depth: query.max_depth,
        conditions: HeaderMap::new(),
    };
    if method == Method::GET {
        headers::copy(headers, &READ_CONDITIONS, &mut options.conditions);
    }
    let is_for_one_file = options.append || options.create_only;
    let operation = match *method {
        Method::HEAD => Operation::Exists { path },
        Method::GET if is_set(query.stat) => Operation::Exists { path },
        Method::GET if query.kind == Some(EntryKind::File) => Operation::Download { path },
        Method::GET => Operation::List { path, recursive },
        Method::PUT => match (query.extract, query.kind) {
            (None, None | Some(EntryKind::File)) => Operation::Upload { path },
            (None, Some(EntryKind::Directory)) if !is_for_one_file => Operation::MakeFolder { path },
            (Some(ArchiveFormat::Tar), None) if !is_for_one_file => Operation::Extract { path, members: Vec::new() },
            _ => return Err(invalid("extract and type=directory cannot be combined with other ways of writing")),
        },
        Method::DELETE => Operation::Delete { path, recursive },
        Method::POST => transfer(&path, query.destination)?,
        _ => return Err(Refusal::MethodNotAllowed("Files take GET, HEAD, PUT, POST and DELETE only".into())),
    };
    Ok((operation, options))
}

pub fn checked_path(path: String) -> Result<String, Refusal> {
    if path.len() > MAX_PATH || path.chars().any(|character| character.is_ascii_control()) {
        return Err(invalid(format!("A path may have at most {MAX_PATH} bytes, and no control character")));
    }
    Ok(path)
}

fn parse_mode(text: &str) -> Result<u32, Refusal> {
    let digits = text.strip_prefix('0').filter(|digits| digits.len() == 3 && !digits.starts_with('+'));
    let mode = digits.and_then(|digits| u32::from_str_radix(digits, 8).ok());
    mode.ok_or_else(|| invalid("mode must be a zero and three octal digits, such as 0644"))
}

fn is_create_only(headers: &HeaderMap) -> Result<bool, Refusal> {
    match headers::single::<String>(headers, &header::IF_NONE_MATCH)?.as_deref() {
        None => Ok(false),
        Some("*") => Ok(true),
        Some(_) => Err(invalid("If-None-Match must be * for a write")),
    }
}

fn transfer(path: &str, destination: Option<String>) -> Result<Operation, Refusal> {
    let (source, operation): (_, fn(Transfer) -> Operation) = match path.rsplit_once(':') {
        Some((source, "move")) => (source, Operation::Move),
        Some((source, "copy")) => (source, Operation::Copy),
        _ => return Err(Refusal::NotFound("The path of a POST must end with :move or :copy".into())),
    };
    let destination = destination.filter(|path| !path.is_empty()).ok_or_else(|| invalid("destination is required"))?;
    Ok(operation(Transfer { source: source.into(), destination: checked_path(destination)? }))
}

/// The request for a file operation, without its body. It always names the type, so that sandboxd cannot answer a
/// listing with a file's content.
pub fn encode(operation: &Operation, options: FileOptions, workspace: &str) -> Result<Request<Body>, Refusal> {
    let flag = |is_set: bool| is_set.then_some(GoBool::True);
    let mut request = Request::new(Body::default());
    let mut query = FileQuery { mode: options.mode.map(|mode| format!("{mode:04o}")), ..FileQuery::default() };
    let mut action = "";
    let (method, path) = match operation {
        Operation::Download { path } => {
            query.kind = Some(EntryKind::File);
            *request.headers_mut() = options.conditions;
            (Method::GET, path)
        }
        Operation::List { path, recursive } => {
            query.kind = Some(EntryKind::Directory);
            query.recursive = flag(*recursive);
            query.max_depth = options.max_depth;
            (Method::GET, path)
        }
        Operation::Exists { path } => {
            query.kind = options.kind;
            query.stat = flag(true);
            (if options.omits_body { Method::HEAD } else { Method::GET }, path)
        }
        Operation::Upload { path } => {
            query.kind = options.kind;
            query.append = flag(options.append);
            let condition = options.create_only.then_some(HeaderValue::from_static("*"));
            headers::set([(&header::IF_NONE_MATCH, condition)], request.headers_mut());
            (Method::PUT, path)
        }
        Operation::MakeFolder { path } => {
            query.kind = Some(EntryKind::Directory);
            query.parents = flag(options.parents);
            (Method::PUT, path)
        }
        Operation::Extract { path, .. } => {
            query.extract = Some(ArchiveFormat::Tar);
            (Method::PUT, path)
        }
        Operation::Delete { path, recursive } => {
            query.recursive = flag(*recursive);
            (Method::DELETE, path)
        }
        Operation::Move(transfer) | Operation::Copy(transfer) => {
            action = if matches!(operation, Operation::Move(_)) { ":move" } else { ":copy" };
            query.destination = Some(absolute(&transfer.destination, workspace)?);
            query.overwrite = flag(options.overwrite);
            (Method::POST, &transfer.source)
        }
        _ => return Err(invalid(format!("{} is not a file operation", operation.kind()))),
    };
    let query = serde_urlencoded::to_string(query).expect("the query has only plain values");
    let target = format!("{FILES}{}{action}?{query}", encode_file(&absolute(path, workspace)?));
    *request.method_mut() = method;
    *request.uri_mut() = target.try_into().map_err(|error| invalid(format!("The URL cannot be forwarded: {error}")))?;
    Ok(request)
}

/// The normalised, absolute form of a path. It names the same file whether sandboxd's root is the workspace or `/`.
///
/// A sandboxd whose root is the workspace would put `../a` back inside the workspace, where no policy has seen it.
pub fn absolute(path: &str, workspace: &str) -> Result<String, Refusal> {
    let is_relative = !path.starts_with('/');
    let mut segments = Vec::new();
    for segment in path.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
        if segment != ".." {
            segments.push(segment);
        } else if segments.pop().is_none() && is_relative {
            return Err(invalid("The path climbs above its start with `..`; give an absolute path"));
        }
    }
    let start = workspace.split('/').filter(|segment| is_relative && !segment.is_empty());
    Ok(format!("/{}", start.chain(segments).collect::<Vec<_>>().join("/")))
}

/// The `code` of an error with this status.
fn error_code(status: StatusCode) -> &'static str {
    match grpc::code(status) {
        _ if status == StatusCode::CONFLICT => "CONFLICT",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::Unauthenticated => "UNAUTHENTICATED",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::NotFound => "NOT_FOUND",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::Unavailable => "UNAVAILABLE",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        _ => "INTERNAL",
    }
}

pub fn error(status: StatusCode, message: &str) -> Response {
    response::json(status, &json!({ "code": error_code(status), "message": message }))
}

/// A refusal with the gateway's usual status and headers, and sandboxd's body.
pub fn refuse(refusal: &Refusal) -> Response {
    let mut body = json!({ "code": error_code(refusal.status()), "message": refusal.to_string() });
    if let Refusal::Denied(denial) = refusal {
        body["denial"] = json!(denial);
    }
    response::refuse(refusal).map(|_| response::full(body.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rebuilt(request: &str) -> Result<String, Refusal> {
        let (method, target) = request.split_once(' ').unwrap();
        let uri = format!("{FILES}{target}").parse().unwrap();
        let (operation, options) = decode(&method.parse().unwrap(), &uri, &HeaderMap::new())?;
        let request = encode(&operation, options, "/w")?;
        Ok(format!("{} {}", request.method(), &request.uri().to_string()[FILES.len()..]))
    }

    #[test]
    fn a_request_is_rebuilt_in_one_spelling() {
        for (sent, expected) in [
            ("GET a//./b/../c?type=file&recursive=1", "GET %2Fw%2Fa%2Fc?type=file"),
            ("GET ?recursive=T&max_depth=2", "GET %2Fw?type=directory&recursive=true&max_depth=2"),
            ("HEAD %2F../a%2541", "HEAD %2Fa%2541?stat=true"),
            ("PUT a?append=True&mode=0600", "PUT %2Fw%2Fa?mode=0600&append=true"),
            ("DELETE a:move?recursive=0", "DELETE %2Fw%2Fa%3Amove?"),
            ("POST a:copy%3Amove?destination=b+c", "POST %2Fw%2Fa%3Acopy:move?destination=%2Fw%2Fb+c"),
        ] {
            assert_eq!(rebuilt(sent).unwrap(), expected);
        }
    }

    #[test]
    fn an_unclear_request_is_refused() {
        for sent in [
            "GET a/../../b",
            "GET a%00",
            "GET %FF",
            "GET a?type=link",
            "GET a?follow=true",
            "DELETE a?recursive=false&recursive=true",
            "DELETE a?recursive=yes",
            "PUT a?mode=4755",
            "PUT a?extract=zip",
            "PUT a?extract=tar&append=true",
            "POST a:move",
            "POST a:move?destination=../b",
        ] {
            assert!(matches!(rebuilt(sent), Err(Refusal::BadRequest(_))), "{sent}");
        }
        assert!(rebuilt(&format!("GET {}", "a".repeat(MAX_PATH))).is_ok());
        assert!(rebuilt(&format!("GET {}", "a".repeat(MAX_PATH + 1))).is_err());
    }
}
