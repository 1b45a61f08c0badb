//! The tools `read_file`, `write_file`, `edit_file` and `list_files`.

use std::{fmt::Write, num::NonZeroU64, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use sandgate_model::{Operation, text::one_line};
use serde::de::IgnoredAny;

use super::{
    arguments::{EditArguments, ListArguments, ReadArguments, WriteArguments},
    edit::Replacement,
    lines::{LineRange, MAX_SHOWN},
    paths,
    tool_call::{ToolResult, ToolSession},
};
use crate::{
    frontend::router::upload_limit,
    http::response::{Body, Response},
    pipeline::{Authorized, Call, Content},
    refusal::Refusal,
    sandboxd::rest::{EntryKind, ListingEntry},
    transport::{ListedFile, error_message, read_json},
};

/// `edit_file` holds the whole file in memory, before and after the edit.
const MAX_EDITED: usize = 8 << 20;

/// How much of a file `read_file` passes over in order to find its first line.
const MAX_SKIPPED: usize = 64 << 20;

const DOWNLOAD_STALL: Duration = Duration::from_secs(30);

pub async fn read(session: &ToolSession, arguments: ReadArguments) -> Result<ToolResult, Refusal> {
    let path = paths::for_runtime(&arguments.path, &session.agent.caller.tenant)?;
    let first = arguments.start_line.map_or(1, NonZeroU64::get);
    let last = arguments.end_line.map_or(u64::MAX, NonZeroU64::get);
    if last < first {
        return Err(Refusal::BadRequest("end_line is before start_line".into()));
    }
    // The lines are held as bytes, as text and as JSON.
    session.agent.log.share().reserve_memory(3 * MAX_SHOWN)?;
    let authorized = authorize(session, Operation::Download { path }, None).await?;
    let mut body = carry_out(session, authorized).await?.into_body();
    let mut range = LineRange::new(first, last);
    let mut received = 0;
    while !range.is_complete()
        && let Some(chunk) = next_chunk(&mut body).await?
    {
        received += chunk.len();
        if received > MAX_SKIPPED {
            return Err(too_large(&format!("Line {first} is beyond the file's first"), MAX_SKIPPED));
        }
        range.push(&chunk);
    }
    Ok(range.into_text()?.into())
}

pub async fn write(session: &ToolSession, arguments: WriteArguments) -> Result<ToolResult, Refusal> {
    let path = paths::for_runtime(&arguments.path, &session.agent.caller.tenant)?;
    let size = arguments.content.len();
    let authorized = authorize(session, Operation::Upload { path }, Some(arguments.content.into())).await?;
    upload(session, authorized).await?;
    Ok(format!("Wrote {size} bytes to {}.", arguments.path).into())
}

/// A read and then a write, which are decided and recorded separately.
pub async fn edit(session: &ToolSession, arguments: EditArguments) -> Result<ToolResult, Refusal> {
    let path = paths::for_runtime(&arguments.path, &session.agent.caller.tenant)?;
    let download = Operation::Download { path: path.clone() };
    let reader = session.child();
    let reading = async {
        let authorized = authorize(&reader, download.clone(), None).await?;
        let workspace = authorized.lease().workspace().clone();
        // Models make several edits at once, and each must see the result of the one before.
        let turn = workspace.edit_lock.clone().lock_owned().await;
        Ok((turn, workspace, read_whole(&reader, authorized).await?))
    };
    let (_turn, workspace, content) = match recorded(&reader, reading.await) {
        Ok(read) => read,
        Err(refusal) => return Ok(refusal.into()),
    };
    drop(reader);

    let replacement = Replacement::find(&content, &arguments)?;
    if replacement.size() > MAX_EDITED {
        return Err(too_large("The edited file would be larger than", MAX_EDITED));
    }
    let log = &session.agent.log;
    log.share().reserve_memory(replacement.size())?;
    let writer = session.in_workspace(&workspace.id);
    let authorized = authorize(&writer, Operation::Upload { path }, Some(replacement.apply().into())).await?;
    if log.waiting_for_approval().now_or_never().is_some() {
        let reader = writer.child();
        let reading = async { read_whole(&reader, authorize(&reader, download, None).await?).await };
        if recorded(&reader, reading.await)? != content {
            let why = "The file changed while the edit waited for approval, so the edit was not made";
            return Err(Refusal::Conflict(why.into()));
        }
    }
    upload(&writer, authorized).await?;
    let plural = if replacement.count == 1 { "" } else { "s" };
    Ok(format!("Replaced {} occurrence{plural} in {}.", replacement.count, arguments.path).into())
}

pub async fn list(session: &ToolSession, arguments: ListArguments) -> Result<ToolResult, Refusal> {
    let path = paths::for_runtime(&arguments.path.unwrap_or_default(), &session.agent.caller.tenant)?;
    let authorized = authorize(session, Operation::List { path, recursive: false }, None).await?;
    let files: Vec<ListedFile> = read_json(carry_out(session, authorized).await?, &session.agent.log).await?;
    let mut entries: Vec<ListingEntry> = files.into_iter().map(Into::into).collect();
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let mut text = String::from(if entries.is_empty() { "[The folder is empty.]" } else { "" });
    for (index, ListingEntry { name, size, kind, .. }) in entries.iter().enumerate() {
        if text.len() > MAX_SHOWN {
            text += &format!("[{} more entries are not shown. Use execute_command to search.]", entries.len() - index);
            break;
        }
        // A name with a line break must not look like two entries.
        let name = one_line(name, 1024);
        let written = match kind {
            EntryKind::Directory => writeln!(text, "{name}/"),
            EntryKind::File => writeln!(text, "{name} ({size} bytes)"),
        };
        written.expect("writing to memory succeeds");
    }
    Ok(text.into())
}

async fn authorize(session: &ToolSession, operation: Operation, bytes: Option<Bytes>) -> Result<Authorized, Refusal> {
    let agent = &session.agent;
    let limit = upload_limit(&agent.caller.tenant);
    let content = match bytes {
        Some(bytes) if bytes.len() as u64 > limit.bytes => return Err(limit.passed()),
        Some(bytes) => Some(Content::read(stream::iter([Ok(bytes)]).boxed(), &agent.log).await?),
        None => None,
    };
    agent.authorize(Call { content, ..session.call(operation) }).await
}

/// The runtime's response, if it is a success.
async fn carry_out(session: &ToolSession, authorized: Authorized) -> Result<Response, Refusal> {
    let agent = &session.agent;
    if let Operation::Upload { path } | Operation::Download { path } | Operation::List { path, .. } =
        authorized.operation()
        && path.starts_with('/')
        && !agent.transport().takes_absolute_paths(&authorized).await?
    {
        return Err(Refusal::BadRequest(format!(
            "In this sandbox, the file tools reach only {}; use execute_command for other paths",
            agent.caller.tenant.workspace
        )));
    }
    let response = agent.transport().file(authorized, HeaderMap::new(), session.timeout).await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let message = one_line(&error_message(response, &agent.log).await, 1024);
    Err(if status == StatusCode::NOT_FOUND { Refusal::NotFound(message) } else { Refusal::BadRequest(message) })
}

async fn upload(session: &ToolSession, authorized: Authorized) -> Result<(), Refusal> {
    read_json::<IgnoredAny>(carry_out(session, authorized).await?, &session.agent.log).await.map(drop)
}

async fn read_whole(session: &ToolSession, authorized: Authorized) -> Result<Vec<u8>, Refusal> {
    let mut body = carry_out(session, authorized).await?.into_body();
    let mut content = Vec::new();
    while let Some(chunk) = next_chunk(&mut body).await? {
        if content.len() + chunk.len() > MAX_EDITED {
            return Err(too_large("The file is larger than", MAX_EDITED));
        }
        // The vector may be twice as large as its content.
        session.agent.log.share().reserve_memory(2 * chunk.len())?;
        content.extend_from_slice(&chunk);
    }
    Ok(content)
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Refusal> {
    let frame =
        tokio::time::timeout(DOWNLOAD_STALL, body.frame()).await.map_err(|_| Refusal::timeout(DOWNLOAD_STALL))?;
    let frame = frame.transpose().map_err(|error| Refusal::UpstreamFailed(error.to_string()))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Completes the log of a further operation.
fn recorded<T>(child: &ToolSession, result: Result<T, Refusal>) -> Result<T, Refusal> {
    let log = &child.agent.log;
    log.set_delivered();
    log.responded(StatusCode::OK.as_u16());
    result.inspect_err(|refusal| log.fail(refusal))
}

fn too_large(what: &str, limit: usize) -> Refusal {
    Refusal::TooLarge(format!("{what} {} MiB; use execute_command for it", limit >> 20))
}
