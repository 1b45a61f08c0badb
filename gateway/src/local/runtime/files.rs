//! The file endpoints. A relative path starts at the workspace, which is the working directory.

use std::{
    fs::{
        File, OpenOptions, {self},
    },
    io::{
        ErrorKind, Seek, {self},
    },
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use futures_util::TryStreamExt;
use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde::Serialize;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::EndpointError;
use crate::http::response::{
    BoxError, Request, Response, {self},
};

/// Each read of a file crosses threads, so they are large.
const CHUNK: usize = 256 << 10;

/// Nothing is made or changed before the form's closing boundary has arrived.
pub async fn upload(tmp: &Path, request: Request) -> Result<Response, EndpointError> {
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(content_type.unwrap_or_default()).map_err(EndpointError::bad_request)?;
    let mut form = multer::Multipart::new(request.into_body().into_data_stream(), boundary);
    let one_file = || EndpointError::bad_request("An upload has one part, with the destination as its filename");
    let mut part = form.next_field().await.map_err(EndpointError::bad_request)?.ok_or_else(one_file)?;
    let path = PathBuf::from(part.file_name().ok_or_else(one_file)?);

    let no_room = |error| failure(tmp, &error);
    let mut spool = tokio::fs::File::from_std(tempfile::tempfile_in(tmp).map_err(no_room)?);
    while let Some(chunk) = part.chunk().await.map_err(EndpointError::bad_request)? {
        spool.write_all(&chunk).await.map_err(no_room)?;
    }
    spool.flush().await.map_err(no_room)?;
    drop(part);
    if form.next_field().await.map_err(EndpointError::bad_request)?.is_some() {
        return Err(one_file());
    }

    let mut spool = spool.into_std().await;
    let message = format!("Uploaded {}", path.display());
    // A copy, not a rename: like `cat > path`, it follows a link and keeps or obeys the file's mode.
    blocking(path, move |path| {
        // If this fails, opening the file would only say "not found".
        path.parent().filter(|parent| !parent.exists()).map_or(Ok(()), fs::create_dir_all)?;
        spool.rewind()?;
        io::copy(&mut spool, &mut open(path, File::options().write(true).create(true).truncate(true))?.0)
    })
    .await?;
    Ok(response::json(StatusCode::OK, &json!({ "message": message })))
}

pub async fn download(path: PathBuf) -> Result<Response, EndpointError> {
    let (file, size) = blocking(path, |path| open(path, File::options().read(true))).await?;
    // A file that keeps growing must still end. Those under /proc have content but no size.
    let content = tokio::fs::File::from_std(file).take(size.max(CHUNK as u64));
    let frames = ReaderStream::with_capacity(content, CHUNK).map_ok(Frame::data).map_err(BoxError::from);
    let content_type = HeaderValue::from_static("application/octet-stream");
    Ok(response::with_body(StatusCode::OK, content_type, StreamBody::new(frames).boxed_unsync()))
}

#[derive(Serialize)]
struct ListedFile {
    name: String,
    size: u64,
    r#type: &'static str,
    mod_time: f64,
}

pub async fn list(path: PathBuf) -> Result<Response, EndpointError> {
    let describe = |entry: fs::DirEntry| {
        // A dangling link is listed as itself, and an entry that has just gone is left out.
        let metadata = fs::metadata(entry.path()).or_else(|_| entry.metadata()).ok()?;
        Some(ListedFile {
            name: entry.file_name().to_string_lossy().into_owned(),
            size: metadata.len(),
            r#type: if metadata.is_dir() { "directory" } else { "file" },
            mod_time: metadata.mtime() as f64 + metadata.mtime_nsec() as f64 / 1e9,
        })
    };
    let read = move |path: &Path| fs::read_dir(path)?.filter_map(|entry| entry.map(describe).transpose()).collect();
    let mut entries: Vec<ListedFile> = blocking(path, read).await?;
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(response::json(StatusCode::OK, &entries))
}

pub async fn exists(path: PathBuf) -> Response {
    let exists = tokio::fs::metadata(&path).await.is_ok();
    response::json(StatusCode::OK, &json!({ "path": path.to_string_lossy(), "exists": exists }))
}

/// Opens a regular file, and gives its size. A FIFO or a device could hold the request for ever.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<(File, u64)> {
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    match file.metadata()? {
        metadata if metadata.is_file() => Ok((file, metadata.len())),
        metadata if metadata.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::from_raw_os_error(libc::ENXIO)),
    }
}

async fn blocking<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, EndpointError> {
    let task = tokio::task::spawn_blocking(move || work(&path).map_err(|error| failure(&path, &error)));
    task.await.map_err(|panic| EndpointError(StatusCode::INTERNAL_SERVER_ERROR, panic.to_string()))?
}

/// What is the caller's to fix gets a 4xx, since SDKs repeat a request after a 5xx.
fn failure(path: &Path, error: &io::Error) -> EndpointError {
    let (status, cause) = match error.kind() {
        ErrorKind::NotFound => (StatusCode::NOT_FOUND, "File not found".into()),
        ErrorKind::PermissionDenied => (StatusCode::FORBIDDEN, "Permission denied".into()),
        ErrorKind::ReadOnlyFilesystem => (StatusCode::FORBIDDEN, "Read-only file system".into()),
        ErrorKind::IsADirectory => (StatusCode::BAD_REQUEST, "Is a directory".into()),
        ErrorKind::NotADirectory => (StatusCode::BAD_REQUEST, "Not a directory".into()),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => (StatusCode::INSUFFICIENT_STORAGE, error.to_string()),
        _ if error.raw_os_error() == Some(libc::ENXIO) => (StatusCode::BAD_REQUEST, "Not a regular file".into()),
        _ => (StatusCode::BAD_REQUEST, error.to_string()),
    };
    EndpointError(status, format!("{cause}: {}", path.display()))
}
