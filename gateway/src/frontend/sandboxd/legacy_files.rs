//! The part of the REST API that a legacy runtime can serve: reading, writing, listing and testing for existence.

use std::time::Duration;

use http::StatusCode;
use sandgate_model::Operation;
use serde::Deserialize;

use super::needs_sandboxd;
use crate::{
    frontend::Agent,
    http::{
        headers, path,
        response::{self, Response},
    },
    pipeline::Authorized,
    refusal::Refusal,
    sandboxd::rest::{self, FileOptions, Listing},
    transport::{ListedFile, error_message, read_json},
};

/// Refuses the options that such a runtime does not have, and the paths that it would misread.
pub fn check(operation: &Operation, options: &FileOptions) -> Result<(), Refusal> {
    match operation {
        Operation::Upload { .. } if options.append || options.create_only || options.mode.is_some() => {
            Err(needs_sandboxd("Writing with append, mode or If-None-Match"))
        }
        Operation::Upload { path } => path::of_upload(Some(path)).map(drop),
        Operation::Exists { .. } if !options.omits_body || options.kind.is_some() => Err(needs_sandboxd("stat")),
        Operation::List { recursive: true, .. } => Err(needs_sandboxd("A recursive listing")),
        Operation::Download { path } | Operation::List { path, .. } | Operation::Exists { path } => {
            path::of_file(&path::encode_file(path).to_string()).map(drop)
        }
        _ => Err(needs_sandboxd(&format!("The operation {}", operation.kind()))),
    }
}

pub async fn carry_out(
    agent: &Agent,
    authorized: Authorized,
    options: FileOptions,
    timeout: Option<Duration>,
) -> Result<Response, Refusal> {
    #[derive(Deserialize)]
    struct Existence {
        exists: bool,
    }
    let operation = authorized.operation().clone();
    let mut range = http::HeaderMap::new();
    headers::copy(&options.conditions, &[http::header::RANGE, http::header::IF_RANGE], &mut range);
    let response = agent.transport().file(authorized, range, timeout).await?;
    let status = response.status();
    if !status.is_success() {
        return Ok(rest::error(status, &error_message(response, &agent.log).await));
    }
    match operation {
        Operation::Upload { .. } => {
            read_json::<serde::de::IgnoredAny>(response, &agent.log).await?;
            Ok(response::empty(StatusCode::NO_CONTENT))
        }
        Operation::Exists { .. } => {
            let Existence { exists } = read_json(response, &agent.log).await?;
            Ok(response::empty(if exists { StatusCode::OK } else { StatusCode::NOT_FOUND }))
        }
        Operation::List { path, .. } => {
            let files: Vec<ListedFile> = read_json(response, &agent.log).await?;
            let path = format!("/{}", path.trim_start_matches('/'));
            Ok(response::json(StatusCode::OK, &Listing { path, entries: files.into_iter().map(Into::into).collect() }))
        }
        _ => Ok(response),
    }
}
