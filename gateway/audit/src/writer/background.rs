//! Threads whose work no request waits for.

use std::{io, thread};

/// On a busy core, a thread with this niceness gets about a tenth of the time, and requests interrupt it at once.
const NICENESS: i32 = 10;

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let run = move || {
        super::fail_writes_past_the_size_limit();
        // SAFETY: the call takes no pointers. On Linux it changes only the calling thread.
        unsafe { libc::nice(NICENESS) };
        work();
    };
    thread::Builder::new().name(name.into()).spawn(run).map(drop)
}
