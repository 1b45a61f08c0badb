//! WASI with nothing granted.
//!
//! Language runtimes import all of it, whatever they use. What they need to start gets a fixed answer here. Every other
//! function fails the call, so none can block, and none reaches the operating system.

use wasmtime::{
    Result, StoreContextMut, bail,
    component::{
        Component, ComponentType, Linker, LinkerInstance, Lower, Resource, ResourceType, WasmList, types::ComponentItem,
    },
};

use super::{ENGINE, Failure, instance::State};

/// What one call may print: room for a traceback or some debugging.
const MAX_OUTPUT: usize = 64 << 10;

/// How much of that is kept to explain a crash.
const KEPT_OUTPUT: usize = 1024;

/// The random bytes in one request, as in the Web Crypto API.
const MAX_RANDOM: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Wasi {
    missed: Option<&'static str>,
    random: u64,
    printed: usize,
    output: Vec<u8>,
}

impl Wasi {
    /// Every call sees the same random numbers, so a verdict does not depend on the calls before it.
    pub(super) fn begin_call(&mut self) {
        self.missed = None;
        self.random = 0;
        self.printed = 0;
        self.output.clear();
    }

    /// What may explain a crash: what the call looked for in vain, and its output, which holds a panic or a traceback.
    pub(super) fn clues(&self) -> String {
        let printed = String::from_utf8_lossy(&self.output).split_whitespace().collect::<Vec<_>>().join(" ");
        let missed = self.missed.map(|what| format!(", after asking for {what}, which policies do not get"));
        let printed = (!printed.is_empty()).then(|| format!(", after printing {printed}"));
        missed.into_iter().chain(printed).collect()
    }

    /// Asking cannot be the failure, since runtimes ask by themselves, and at any time.
    fn nothing<T>(&mut self, what: &'static str) -> Result<(Vec<T>,)> {
        self.missed = Some(what);
        Ok((Vec::new(),))
    }

    fn random(&mut self) -> fastrand::Rng {
        self.random += 1;
        fastrand::Rng::with_seed(self.random)
    }
}

type Context<'a> = StoreContextMut<'a, State>;
type Handle = Resource<()>;

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
#[expect(dead_code, reason = "the type must match WASI's, though no stream here fails")]
enum StreamError {
    #[component(name = "last-operation-failed")]
    LastOperationFailed(Handle),
    #[component(name = "closed")]
    Closed,
}

type Streamed<T> = Result<(Result<T, StreamError>,)>;

/// A linker for the WASI imports of `component`.
pub(super) fn linker(component: &Component) -> Result<Linker<State>> {
    let mut linker = Linker::new(&ENGINE);
    for (import, item) in component.component_type().imports(&ENGINE) {
        let interface = import.split('@').next().unwrap_or(import);
        let ComponentItem::ComponentInstance(items) = item.ty else { continue };
        let mut instance = linker.instance(import)?;
        for (name, item) in items.exports(&ENGINE) {
            match (item.ty, interface.strip_prefix("wasi:")) {
                (ComponentItem::ComponentFunc(_), Some(interface)) => define(&mut instance, interface, name)?,
                (ComponentItem::ComponentFunc(_), None) => bail!("it imports {import}, which is not WASI"),
                (ComponentItem::Resource(_), _) => {
                    instance.resource(name, ResourceType::host::<()>(), |_, _| Ok(()))?
                }
                _ => {}
            }
        }
    }
    Ok(linker)
}

fn define(instance: &mut LinkerInstance<'_, State>, interface: &str, name: &str) -> Result<()> {
    match (interface, name.trim_start_matches("[method]")) {
        ("cli/environment", "get-environment") => instance
            .func_wrap(name, |mut cx: Context, ()| cx.data_mut().wasi.nothing::<(String, String)>("the environment")),
        ("filesystem/preopens", "get-directories") => {
            instance.func_wrap(name, |mut cx: Context, ()| cx.data_mut().wasi.nothing::<(Handle, String)>("files"))
        }
        ("cli/environment", "get-arguments") => instance.func_wrap(name, |_, ()| Ok((Vec::<String>::new(),))),
        ("cli/environment", "initial-cwd") => instance.func_wrap(name, |_, ()| Ok((None::<String>,))),
        (_, "get-terminal-stdin" | "get-terminal-stdout" | "get-terminal-stderr") => {
            instance.func_wrap(name, |_, ()| Ok((None::<Handle>,)))
        }
        (_, "get-stdin" | "get-stdout" | "get-stderr") => instance.func_wrap(name, |_, ()| Ok((Handle::new_own(0),))),
        ("io/streams", "output-stream.subscribe") => {
            instance.func_wrap(name, |_, _: (Handle,)| Ok((Handle::new_own(0),)))
        }
        // Only an output stream can be waited for, and it is always ready.
        ("io/poll", "pollable.block") => instance.func_wrap(name, |_, _: (Handle,)| Ok(())),
        ("io/poll", "pollable.ready") => instance.func_wrap(name, |_, _: (Handle,)| Ok((true,))),
        ("io/streams", "output-stream.check-write") => {
            instance.func_wrap(name, |_, _: (Handle,)| Streamed::Ok((Ok(MAX_OUTPUT as u64),)))
        }
        ("io/streams", "output-stream.write" | "output-stream.blocking-write-and-flush") => {
            instance.func_wrap(name, print)
        }
        ("io/streams", "output-stream.flush" | "output-stream.blocking-flush") => {
            instance.func_wrap(name, |_, _: (Handle,)| Streamed::Ok((Ok(()),)))
        }
        ("clocks/wall-clock", "now" | "resolution") => {
            instance.func_wrap(name, |_, ()| Ok((Datetime { seconds: 0, nanoseconds: 0 },)))
        }
        ("clocks/monotonic-clock", "now" | "resolution") => instance.func_wrap(name, |_, ()| Ok((0_u64,))),
        (_, "get-random-bytes" | "get-insecure-random-bytes") => instance.func_wrap(name, random_bytes),
        (_, "get-random-u64" | "get-insecure-random-u64") => {
            instance.func_wrap(name, |mut cx: Context, ()| Ok((cx.data_mut().wasi.random().u64(..),)))
        }
        (_, "insecure-seed") => instance.func_wrap(name, |_, ()| Ok(((0_u64, 0_u64),))),
        _ => {
            let attempt = attempt(interface, name);
            instance.func_new(name, move |_, _, _, _| Err(Failure::Forbidden(attempt.clone()).into()))
        }
    }
}

fn attempt(interface: &str, function: &str) -> String {
    match interface.split_once('/') {
        Some(("filesystem", _)) => "use files".into(),
        Some(("sockets" | "http", _)) => "use the network".into(),
        Some(("clocks", _) | (_, "poll")) => "sleep".into(),
        Some((_, "exit")) => "exit".into(),
        _ => format!("call {function} of WASI's {interface}"),
    }
}

fn print(mut cx: Context, (_, bytes): (Handle, WasmList<u8>)) -> Streamed<()> {
    let room = KEPT_OUTPUT - cx.data().wasi.output.len();
    let kept = bytes.as_le_slice(&cx)[..room.min(bytes.len())].to_vec();
    let wasi = &mut cx.data_mut().wasi;
    wasi.output.extend(kept);
    wasi.printed += bytes.len();
    if wasi.printed > MAX_OUTPUT {
        return Err(Failure::Output(MAX_OUTPUT).into());
    }
    Ok((Ok(()),))
}

fn random_bytes(mut cx: Context, (length,): (u64,)) -> Result<(Vec<u8>,)> {
    if length > MAX_RANDOM {
        return Err(Failure::Forbidden(format!("take more than {MAX_RANDOM} random bytes at once")).into());
    }
    let mut bytes = vec![0; length as usize];
    cx.data_mut().wasi.random().fill(&mut bytes);
    Ok((bytes,))
}
