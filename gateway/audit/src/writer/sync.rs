//! The thread that waits for the disk, so that requests do not.

use std::{
    fs::File,
    io,
    sync::{Arc, mpsc},
};

use tokio::sync::watch;

use super::{SignedHead, background};

/// A file to bring to the disk, and the head that may be published after that.
pub(super) type SyncJob = (Option<Arc<File>>, Option<SignedHead>);

pub(super) fn spawn(publish: watch::Sender<Option<SignedHead>>) -> io::Result<mpsc::Sender<SyncJob>> {
    let (sender, jobs) = mpsc::channel();
    background::spawn("audit-sync", move || run(jobs, &publish))?;
    Ok(sender)
}

/// A head is published only once the records that it covers would survive a power cut.
fn run(jobs: impl IntoIterator<Item = SyncJob>, publish: &watch::Sender<Option<SignedHead>>) {
    // A file that was rotated comes without a head. The next head covers it.
    let mut failed = false;
    for (file, head) in jobs {
        if let Some(Err(error)) = file.map(|file| file.sync_data()) {
            tracing::error!(
                "the disk did not confirm the audit log's last records, so their checkpoint is not published: {error}"
            );
            failed = true;
        }
        if head.is_some() && !std::mem::take(&mut failed) {
            publish.send_replace(head);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_failed_sync_publishes_no_checkpoint() {
        let good = || Some(Arc::new(tempfile::tempfile().unwrap()));
        // The kernel refuses to sync a pipe.
        let bad = || Some(Arc::new(File::from(OwnedFd::from(io::pipe().unwrap().1))));
        let head = |seq| Some(SignedHead { line: String::new(), chain: String::new(), seq, sealed: false });
        let cases = [
            (vec![(good(), head(1)), (bad(), head(2))], 1),
            (vec![(good(), head(1)), (bad(), None), (good(), head(2))], 1),
            (vec![(bad(), head(1)), (good(), head(2))], 2),
        ];
        for (jobs, published) in cases {
            let publish = watch::Sender::new(None);
            run(jobs, &publish);
            assert_eq!(*publish.borrow(), head(published));
        }
    }
}
