//! Starts commands, and passes input and signals to them.

use std::{
    collections::HashMap,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use futures_util::{StreamExt, stream};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
    pty::{Winsize, openpty},
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use parking_lot::Mutex;
use tokio::{io::AsyncWriteExt, net::unix::pipe, sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{SandboxRuntime, children, output};
use crate::{
    http::response::Response,
    refusal::Refusal,
    sandboxd::{
        grpc,
        messages::{
            ExitEvent, InitEvent, ProcessEvent, ResizeRequest, SendSignalRequest, StartRequest, StartResponse,
            StdinPayload, TerminalSize, WriteStdinRequest,
        },
    },
};

/// The running commands, by the id that their callers know.
#[derive(Default)]
pub struct Processes {
    last_id: AtomicU32,
    running: Mutex<HashMap<u32, Arc<RunningProcess>>>,
}

struct RunningProcess {
    group: Pid,
    /// Absent once it has been closed.
    input: tokio::sync::Mutex<Option<pipe::Sender>>,
    terminal: Option<OwnedFd>,
}

/// The runtime's ends of a command's standard streams.
struct ProcessStreams {
    input: OwnedFd,
    stdout: OwnedFd,
    /// A terminal has one stream for both.
    stderr: Option<OwnedFd>,
}

pub async fn start(runtime: Arc<SandboxRuntime>, request: StartRequest) -> Result<Response, Refusal> {
    let events = spawn(runtime, request).await;
    let mut events = events.map_err(|error| Refusal::Conflict(format!("The command could not start ({error})")))?;
    Ok(grpc::streaming(stream::poll_fn(move |cx| events.poll_recv(cx)).map(|event| Ok(StartResponse::from(event)))))
}

/// The command is killed when the receiver is dropped.
async fn spawn(runtime: Arc<SandboxRuntime>, request: StartRequest) -> io::Result<mpsc::Receiver<ProcessEvent>> {
    let config = request.config.unwrap_or_default();
    let (program, arguments) = config.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).envs(&runtime.env).envs(&config.env_vars);
    runtime.limiter.restrict(&mut command).await?;
    let streams = match request.pty {
        Some(size) => attach_terminal(&mut command, size)?,
        None => attach_pipes(&mut command)?,
    };
    let terminal = request.pty.map(|_| streams.input.try_clone()).transpose()?;
    let input = Some(pipe::Sender::from_owned_fd_unchecked(nonblocking(streams.input)?)?).into();
    let stdout = nonblocking(streams.stdout)?;
    let stderr = streams.stderr.map(nonblocking).transpose()?;
    let started = Instant::now();
    let (child, exit) = runtime.children.spawn(&mut command)?;
    // The command holds the other ends of the streams.
    drop(command);

    let group = children::group(&child);
    let process_id = runtime.processes.last_id.fetch_add(1, Relaxed) + 1;
    runtime.processes.running.lock().insert(process_id, Arc::new(RunningProcess { group, input, terminal }));
    let (events, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        events.send(ProcessEvent::Init(InitEvent { process_id })).await.ok();
        let ended = CancellationToken::new();
        let wait = async {
            let _ended = ended.drop_guard_ref();
            let code = tokio::select! {
                code = exit => code.ok(),
                () = events.closed() => None,
            };
            runtime.processes.running.lock().remove(&process_id);
            code.unwrap_or_else(|| {
                children::kill(group);
                128 + Signal::SIGKILL as i32
            })
        };
        let stdout = output::forward(Some(stdout), ProcessEvent::Stdout, &events, &ended);
        let stderr = output::forward(stderr, ProcessEvent::Stderr, &events, &ended);
        let (exit_code, ..) = tokio::join!(wait, stdout, stderr);
        if let Some(cause) = runtime.limiter.explain_failure(started).filter(|_| exit_code != 0) {
            events.send(ProcessEvent::Stderr(format!("\n[{cause}]\n").into())).await.ok();
        }
        events.send(ProcessEvent::Exit(ExitEvent { exit_code })).await.ok();
    });
    Ok(receiver)
}

fn attach_pipes(command: &mut Command) -> io::Result<ProcessStreams> {
    let (stdin, input) = io::pipe()?;
    let (stdout, stdout_writer) = io::pipe()?;
    let (stderr, stderr_writer) = io::pipe()?;
    command.stdin(stdin).stdout(stdout_writer).stderr(stderr_writer).process_group(0);
    Ok(ProcessStreams { input: input.into(), stdout: stdout.into(), stderr: Some(stderr.into()) })
}

fn attach_terminal(command: &mut Command, size: TerminalSize) -> io::Result<ProcessStreams> {
    // Commands would inherit the descriptors that `openpty` gives, but not their clones.
    let terminal = openpty(&window(size), None)?;
    command.stdin(terminal.slave.try_clone()?).stdout(terminal.slave.try_clone()?).stderr(terminal.slave.try_clone()?);
    let take_terminal = || {
        nix::unistd::setsid()?;
        // SAFETY: this request takes a number, not a pointer.
        Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY as _, 0) })?;
        Ok(())
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(take_terminal) };
    Ok(ProcessStreams { input: terminal.master.try_clone()?, stdout: terminal.master.try_clone()?, stderr: None })
}

fn window(size: TerminalSize) -> Winsize {
    Winsize { ws_row: size.rows as u16, ws_col: size.cols as u16, ws_xpixel: 0, ws_ypixel: 0 }
}

fn nonblocking(stream: OwnedFd) -> io::Result<OwnedFd> {
    fcntl(&stream, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(stream)
}

impl Processes {
    fn get(&self, id: u32) -> Result<Arc<RunningProcess>, Refusal> {
        self.running.lock().get(&id).cloned().ok_or_else(|| Refusal::NotFound(format!("Process {id} is not running")))
    }

    pub async fn write(&self, request: WriteStdinRequest) -> Result<(), Refusal> {
        let process = self.get(request.process_id)?;
        let mut input = process.input.lock().await;
        let closed = || Refusal::Conflict("The process's standard input is closed".into());
        match request.payload {
            Some(StdinPayload::Input(bytes)) => {
                input.as_mut().ok_or_else(closed)?.write_all(&bytes).await.map_err(|_| closed())?;
            }
            _ if process.terminal.is_some() => {
                return Err(Refusal::Conflict("A terminal cannot be closed; send Ctrl-D (0x04) instead".into()));
            }
            _ => *input = None,
        }
        Ok(())
    }

    pub fn signal(&self, request: SendSignalRequest) -> Result<(), Refusal> {
        let group = self.get(request.process_id)?.group;
        let sent = Signal::try_from(request.signal).and_then(|signal| killpg(group, signal));
        sent.map_err(|error| Refusal::Conflict(format!("The signal could not be sent ({error})")))
    }

    pub fn resize(&self, ResizeRequest { process_id, cols, rows }: ResizeRequest) -> Result<(), Refusal> {
        let process = self.get(process_id)?;
        let terminal =
            process.terminal.as_ref().ok_or_else(|| Refusal::Conflict("The process has no terminal".into()))?;
        let size = window(TerminalSize { cols, rows });
        // SAFETY: this request reads one `winsize`, which outlives the call.
        let resized = Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ as _, &size) });
        resized.map(drop).map_err(|error| Refusal::Conflict(format!("The terminal could not be resized ({error})")))
    }
}
