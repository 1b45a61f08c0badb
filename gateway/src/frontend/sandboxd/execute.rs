//! A command's events as the response to `Execute`, `ExecuteWithLimits` or `Start`.
//!
//! A denial, and every failure after the start, is an exit code with its reason on stderr. A status would hide the
//! reason from the agent, or make a client send the command again.

use std::time::Instant;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use sandgate_model::{Command, Operation, Stdin};

use super::{SandboxRequest, rpc::CallerLimits};
use crate::{
    frontend::{
        output::{MAX_COLLECTED, TruncatedOutput},
        router::refused_exit,
    },
    http::response::Response,
    refusal::Refusal,
    sandboxd::{
        grpc,
        messages::{
            ExecuteResponse, ExitEvent, InitEvent, ProcessEvent, ProtoDuration, StartResponse, TerminalSize,
            Termination,
        },
    },
    transport::{Event, Execution, Exit, OutputStream, Timeouts},
};

/// How much of stdout and of stderr is kept by default. The SDKs refuse a response above 4 MiB.
const DEFAULT_OUTPUT_BYTES: [usize; 2] = [3584 * 1024, 448 * 1024];

/// The id of a command that was denied, or that no call can reach. The SDKs require an id that is not zero.
const NO_PROCESS: u32 = i32::MAX as u32;

/// A command that is ready to start, or the exit that takes the place of a refused one.
struct CommandEvents {
    execution: Option<Execution>,
    refused: Option<Exit>,
}

impl CommandEvents {
    async fn prepare(
        request: &SandboxRequest<'_>,
        command: Command,
        timeouts: Timeouts,
        size: TerminalSize,
    ) -> Result<Self, Refusal> {
        let prepared = async {
            let authorized = request.authorize(Operation::Execute(command), None).await?;
            request.agent.transport().execute_with_size(authorized, timeouts, size).await
        };
        match prepared.await {
            Ok(mut execution) => {
                execution.cancel_on_drop();
                Ok(Self { execution: Some(execution), refused: None })
            }
            Err(refusal) => {
                let exit = refused_exit(&refusal, &request.agent.log).ok_or(refusal)?;
                Ok(Self { execution: None, refused: Some(exit) })
            }
        }
    }

    async fn next(&mut self) -> Option<Event> {
        match &mut self.execution {
            Some(execution) => execution.next().await,
            None => self.refused.take().map(Event::Exit),
        }
    }
}

pub(super) async fn execute(
    request: &SandboxRequest<'_>,
    command: Command,
    limits: Option<CallerLimits>,
) -> Result<Response, Refusal> {
    let CallerLimits { output_bytes, time } = limits.unwrap_or_default();
    let timeouts = Timeouts { wait: None, run: time };
    let mut events = CommandEvents::prepare(request, command, timeouts, TerminalSize::default()).await?;
    let started = Instant::now();
    let share = request.agent.log.share();
    let mut output = [0, 1].map(|index| match output_bytes[index] {
        Some(limit) => TruncatedOutput::without_note(limit.min(MAX_COLLECTED as u64) as usize),
        None => TruncatedOutput::new(DEFAULT_OUTPUT_BYTES[index]),
    });
    let mut exit = loop {
        match events.next().await.expect("the events end with an exit") {
            Event::Output(stream, bytes) => output[stream as usize].push(&bytes, share),
            Event::Captured(stream, text) => output[stream as usize].push(&text.decode(), share),
            Event::Started(_) | Event::Waiting => {}
            Event::Exit(exit) => break exit,
        }
    };
    let [stdout, stderr] = output;
    let mut response = ExecuteResponse { exit_code: exit.code, ..ExecuteResponse::default() };
    if limits.is_some() {
        let elapsed = started.elapsed();
        response.elapsed =
            Some(ProtoDuration { seconds: elapsed.as_secs() as i64, nanos: elapsed.subsec_nanos() as i32 });
        response.stdout_truncated = stdout.is_truncated();
        response.stderr_truncated = stderr.is_truncated();
        response.set_termination(if exit.timed_out { Termination::TimeLimit } else { Termination::Exited });
        exit.failure.take_if(|_| exit.timed_out);
    }
    response.stdout = stdout.into_bytes();
    response.stderr = stderr.into_bytes();
    if let Some(failure) = exit.failure {
        response.stderr.extend(response.stderr.last().filter(|last| **last != b'\n').map(|_| b'\n'));
        response.stderr.extend(failure.as_bytes());
    }
    // The response holds the output until a slow caller has read it, so it keeps the request's share until then.
    let log = request.agent.log.clone();
    Ok(grpc::streaming(stream::iter([Ok(response)]).inspect(move |_| log.set_delivered())))
}

pub(super) async fn start(
    request: &SandboxRequest<'_>,
    mut command: Command,
    size: TerminalSize,
) -> Result<Response, Refusal> {
    if command.stdin == Stdin::Open && !request.has_sandboxd() {
        command.stdin = Stdin::Closed;
    }
    Ok(grpc::streaming(process_events(
        CommandEvents::prepare(request, command, Timeouts::default(), size).await?,
        request.has_sandboxd(),
    )))
}

/// The first message is always the process's id, and the last one its exit code.
fn process_events(events: CommandEvents, expects_id: bool) -> impl Stream<Item = Result<StartResponse, Refusal>> {
    let events = stream::unfold(events, |mut events| async { Some((events.next().await?, events)) });
    let output = |stream, bytes: Bytes| match stream {
        OutputStream::Stdout => ProcessEvent::Stdout(bytes),
        OutputStream::Stderr => ProcessEvent::Stderr(bytes),
    };
    let mut has_sent_id = false;
    events
        .flat_map(move |event| {
            let mut messages = [None, None, None];
            let mut process_id = NO_PROCESS;
            match event {
                Event::Waiting if expects_id => return stream::iter(messages.into_iter().flatten()),
                Event::Waiting => {}
                Event::Started(id) => process_id = id,
                Event::Output(stream, bytes) => messages[1] = Some(output(stream, bytes)),
                Event::Captured(stream, text) => messages[1] = Some(output(stream, text.decode())),
                Event::Exit(exit) => {
                    messages[1] = exit.failure.map(|failure| ProcessEvent::Stderr((failure + "\n").into()));
                    messages[2] = Some(ProcessEvent::Exit(ExitEvent { exit_code: exit.code }));
                }
            }
            if !std::mem::replace(&mut has_sent_id, true) {
                messages[0] = Some(ProcessEvent::Init(InitEvent { process_id }));
            }
            stream::iter(messages.into_iter().flatten())
        })
        .map(|event| Ok(event.into()))
}
