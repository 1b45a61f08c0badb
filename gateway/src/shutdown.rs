//! The end of the shutdown's grace. Every task that holds a request ends then, so that the request's outcome is
//! recorded before the audit log is sealed.

use std::sync::LazyLock;

use tokio_util::sync::CancellationToken;

/// One for the process, which ends soon after. Nothing has to carry it along the request path.
static CUTOFF: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

pub fn cut() {
    CUTOFF.cancel();
}

pub fn is_past() -> bool {
    CUTOFF.is_cancelled()
}

pub async fn reached() {
    CUTOFF.cancelled().await;
}

/// Runs the part of a request that outlasts its connection.
pub fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(CUTOFF.run_until_cancelled(task));
}
