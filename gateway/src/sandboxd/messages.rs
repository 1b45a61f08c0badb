//! The messages of the services `process.v1.ProcessService` and `watcher.v1.FileWatcherService`.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Enumeration, Message, Oneof};

/// Each method's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
pub enum Rpc {
    #[strum(serialize = "/process.v1.ProcessService/Execute")]
    Execute,
    #[strum(serialize = "/process.v1.ProcessService/ExecuteWithLimits")]
    ExecuteWithLimits,
    #[strum(serialize = "/process.v1.ProcessService/Start")]
    Start,
    #[strum(serialize = "/process.v1.ProcessService/WriteStdin")]
    WriteStdin,
    #[strum(serialize = "/process.v1.ProcessService/SendSignal")]
    SendSignal,
    #[strum(serialize = "/process.v1.ProcessService/ResizeTTY")]
    ResizeTty,
    #[strum(serialize = "/watcher.v1.FileWatcherService/WatchDir")]
    WatchDir,
}

#[derive(Clone, PartialEq, Message)]
pub struct ProcessConfig {
    #[prost(string, repeated, tag = "1")]
    pub command: Vec<String>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub env_vars: BTreeMap<String, String>,
    #[prost(string, optional, tag = "3")]
    pub cwd: Option<String>,
}

/// The request of `ExecuteWithLimits`. That of `Execute` has only the first field.
#[derive(Clone, PartialEq, Message)]
pub struct ExecuteRequest {
    #[prost(message, optional, tag = "1")]
    pub config: Option<ProcessConfig>,
    #[prost(uint64, optional, tag = "2")]
    pub stdout_limit: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub stderr_limit: Option<u64>,
    #[prost(message, optional, tag = "4")]
    pub time_limit: Option<ProtoDuration>,
}

/// The response of `ExecuteWithLimits`. That of `Execute` has only the first three fields.
#[derive(Clone, PartialEq, Message)]
pub struct ExecuteResponse {
    #[prost(int32, tag = "1")]
    pub exit_code: i32,
    #[prost(bytes = "vec", tag = "2")]
    pub stdout: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub stderr: Vec<u8>,
    #[prost(enumeration = "Termination", tag = "4")]
    pub termination: i32,
    #[prost(message, optional, tag = "5")]
    pub elapsed: Option<ProtoDuration>,
    #[prost(bool, tag = "6")]
    pub stdout_truncated: bool,
    #[prost(bool, tag = "7")]
    pub stderr_truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Termination {
    Unspecified = 0,
    Exited = 1,
    TimeLimit = 2,
}

/// `google.protobuf.Duration`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct ProtoDuration {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct StartRequest {
    #[prost(message, optional, tag = "1")]
    pub config: Option<ProcessConfig>,
    #[prost(message, optional, tag = "2")]
    pub pty: Option<TerminalSize>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct TerminalSize {
    #[prost(uint32, tag = "1")]
    pub cols: u32,
    #[prost(uint32, tag = "2")]
    pub rows: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct StartResponse {
    #[prost(oneof = "ProcessEvent", tags = "1, 2, 3, 4")]
    pub event: Option<ProcessEvent>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum ProcessEvent {
    #[prost(message, tag = "1")]
    Init(InitEvent),
    #[prost(bytes = "bytes", tag = "2")]
    Stdout(Bytes),
    #[prost(bytes = "bytes", tag = "3")]
    Stderr(Bytes),
    #[prost(message, tag = "4")]
    Exit(ExitEvent),
}

impl From<ProcessEvent> for StartResponse {
    fn from(event: ProcessEvent) -> Self {
        Self { event: Some(event) }
    }
}

/// Process ids are `int32` on the wire, where positive values have the same encoding as `uint32`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct InitEvent {
    #[prost(uint32, tag = "1")]
    pub process_id: u32,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct ExitEvent {
    #[prost(int32, tag = "1")]
    pub exit_code: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct WriteStdinRequest {
    #[prost(uint32, tag = "1")]
    pub process_id: u32,
    #[prost(oneof = "StdinPayload", tags = "2, 3")]
    pub payload: Option<StdinPayload>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum StdinPayload {
    #[prost(bytes = "bytes", tag = "2")]
    Input(Bytes),
    #[prost(message, tag = "3")]
    Eof(()),
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct SendSignalRequest {
    #[prost(uint32, tag = "1")]
    pub process_id: u32,
    /// Linux's number of the signal.
    #[prost(int32, tag = "2")]
    pub signal: i32,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct ResizeRequest {
    #[prost(uint32, tag = "1")]
    pub process_id: u32,
    #[prost(uint32, tag = "2")]
    pub cols: u32,
    #[prost(uint32, tag = "3")]
    pub rows: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchRequest {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(bool, tag = "2")]
    pub recursive: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct FileEvent {
    #[prost(enumeration = "FileChange", tag = "1")]
    pub change: i32,
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(string, tag = "4")]
    pub error: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum FileChange {
    Unspecified = 0,
    Create = 1,
    Write = 2,
    Remove = 3,
    Rename = 4,
    Chmod = 5,
    Error = 6,
}
