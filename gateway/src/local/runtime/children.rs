//! Starts and reaps processes. Process 1 inherits every orphan, so one loop waits for them all.

use std::{
    collections::HashMap,
    io,
    process::{Child, Command},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use parking_lot::Mutex;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

/// Each command's process group, for as long as it has members, and who waits for its leader.
#[derive(Default)]
pub struct Children(Mutex<HashMap<Pid, Option<oneshot::Sender<i32>>>>);

impl Children {
    /// Starts `command`, which must lead a process group. The receiver gets its exit code, in a shell's numbering.
    pub fn spawn(&self, command: &mut Command) -> io::Result<(Child, oneshot::Receiver<i32>)> {
        let mut groups = self.0.lock();
        let child = command.spawn()?;
        let (sender, exit) = oneshot::channel();
        groups.insert(group(&child), Some(sender));
        Ok((child, exit))
    }

    pub async fn reap(&self) -> io::Result<()> {
        let mut exits = signal(SignalKind::child())?;
        loop {
            self.reap_ended();
            // Without isolation orphans end unannounced, and an empty group must be forgotten before its id is reused.
            let _ = tokio::time::timeout(Duration::from_secs(1), exits.recv()).await;
        }
    }

    fn reap_ended(&self) {
        let mut groups = self.0.lock();
        let mut status = 0;
        // nix's `waitpid` loses a child that a real-time signal killed.
        // SAFETY: `status` outlives the call.
        while let pid @ 1.. = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            let code = if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { 128 + libc::WTERMSIG(status) };
            if let Some(waiter) = groups.get_mut(&Pid::from_raw(pid)).and_then(Option::take) {
                let _ = waiter.send(code);
            }
        }
        groups.retain(|group, waiter| waiter.is_some() || killpg(*group, None).is_ok());
    }

    pub fn kill_all(&self) {
        self.0.lock().keys().copied().for_each(kill);
    }
}

pub fn group(leader: &Child) -> Pid {
    Pid::from_raw(leader.id() as i32)
}

pub fn kill(group: Pid) {
    // An error means that it has ended already.
    let _ = killpg(group, Signal::SIGKILL);
}
