//! Limits a sandbox's disk space, memory and processes.
//!
//! An ordinary user has no cgroups or disk quotas. So the kernel's resource limits bound each process and each file,
//! and the sandbox's first process watches the totals.

use std::{
    io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{Signal, kill},
    },
    unistd::Pid,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{children::Children, usage};
use crate::config::DevLimits;

/// A sandbox can pass a limit by what it writes or allocates in this time.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub struct Limiter {
    limits: DevLimits,
    /// The folders that hold the sandbox's files. None lies inside another.
    folders: Vec<PathBuf>,
    /// Whether the sandbox has its own user and PID namespaces, so that its processes can be told from the user's.
    isolated: bool,
    disk_bytes: AtomicU64,
    /// When a limit last killed a process, and the message for the caller.
    last_kill: Mutex<Option<(Instant, String)>>,
}

impl Limiter {
    pub fn new(limits: DevLimits, folders: Vec<PathBuf>, isolated: bool) -> Self {
        let disk_bytes = usage::disk_bytes(&folders).into();
        Self { limits, folders, isolated, disk_bytes, last_kill: Mutex::default() }
    }

    /// Sets the resource limits of `command`. On a full disk, the command can delete files but cannot write to any.
    pub async fn restrict(&self, command: &mut Command) -> io::Result<()> {
        let file_bytes = if self.is_full().await { 0 } else { self.limits.disk_bytes.get() };
        let mut wanted = vec![(Resource::RLIMIT_FSIZE, file_bytes)];
        #[cfg(target_os = "linux")]
        {
            wanted.push((Resource::RLIMIT_DATA, self.limits.memory_bytes.get()));
            // The kernel counts a user's processes separately in each user namespace.
            wanted.extend(self.isolated.then_some((Resource::RLIMIT_NPROC, self.limits.processes.get())));
        }
        for (resource, limit) in &mut wanted {
            *limit = getrlimit(*resource)?.1.min(*limit);
        }
        let apply = move || Ok(wanted.iter().try_for_each(|(resource, limit)| setrlimit(*resource, *limit, *limit))?);
        // SAFETY: the closure only calls `setrlimit`, which neither allocates nor takes a lock.
        unsafe { command.pre_exec(apply) };
        Ok(())
    }

    /// Whether the sandbox's files are over the limit. A full sandbox is measured again, in case files were deleted.
    pub async fn is_full(&self) -> bool {
        self.room().is_none() && self.measure_disk().await > self.limits.disk_bytes.get()
    }

    pub fn full_message(&self) -> String {
        format!("The sandbox's files take more than dev.limits.diskBytes ({}); delete some", self.limits.disk_bytes)
    }

    /// Says which limit may have made a command fail that began at `started`.
    pub fn explain_failure(&self, started: Instant) -> Option<String> {
        let killed = self.last_kill.lock().clone().filter(|(at, _)| *at >= started);
        killed.map(|(_, message)| message).or_else(|| self.room().is_none().then(|| self.full_message()))
    }

    /// Never returns.
    pub async fn enforce(&self, children: &Children) {
        tokio::join!(self.watch_disk(children), self.watch_memory());
    }

    /// Measuring reads every folder, so it waits until the file system has lost as much space as the sandbox had left.
    async fn watch_disk(&self, children: &Children) {
        let free_bytes = || usage::free_bytes(".".as_ref());
        let mut free = free_bytes();
        let mut written = 0;
        loop {
            sleep(CHECK_INTERVAL).await;
            let was_free = std::mem::replace(&mut free, free_bytes());
            written += was_free.saturating_sub(free);
            if written <= self.room().unwrap_or(0) {
                continue;
            }
            written = 0;
            let started = Instant::now();
            let allowed = self.disk_bytes.load(Relaxed).max(self.limits.disk_bytes.get());
            if self.measure_disk().await > allowed {
                self.note_kill(self.full_message());
                self.kill_all(children);
            }
            // This keeps the measuring of a nearly full sandbox from taking a whole core.
            sleep(started.elapsed()).await;
        }
    }

    async fn watch_memory(&self) {
        if !self.isolated {
            return;
        }
        let limit = self.limits.memory_bytes;
        loop {
            match usage::largest_process_over(limit.get()) {
                Some(process) => {
                    self.note_kill(format!(
                        "A process was killed: the sandbox used more than dev.limits.memoryBytes ({limit})"
                    ));
                    kill(process, Signal::SIGKILL).ok();
                    // The killed process needs a moment to free its memory.
                    sleep(CHECK_INTERVAL / 4).await;
                }
                None => sleep(CHECK_INTERVAL).await,
            }
        }
    }

    fn room(&self) -> Option<u64> {
        self.limits.disk_bytes.get().checked_sub(self.disk_bytes.load(Relaxed))
    }

    async fn measure_disk(&self) -> u64 {
        let folders = self.folders.clone();
        if let Ok(bytes) = tokio::task::spawn_blocking(move || usage::disk_bytes(&folders)).await {
            self.disk_bytes.store(bytes, Relaxed);
        }
        self.disk_bytes.load(Relaxed)
    }

    fn note_kill(&self, message: String) {
        *self.last_kill.lock() = Some((Instant::now(), message));
    }

    fn kill_all(&self, children: &Children) {
        children.kill_all();
        // From process 1 of a PID namespace, -1 means the other processes of that namespace and no others.
        if self.isolated && std::process::id() == 1 {
            kill(Pid::from_raw(-1), Signal::SIGKILL).ok();
        }
    }
}
