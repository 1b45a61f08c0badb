//! Working out a call's effects, and asking the policies.

use std::sync::LazyLock;

use sandgate_effects as effects;
use sandgate_effects::Site;
use sandgate_model::{Context, Decision, Effects, Operation};
use sandgate_policy::{Request, SessionOpening};
use tokio::sync::Semaphore;

use crate::{
    auth::Caller,
    policies::Policies,
    protocol::{Call, Payload},
    refusal::Refusal,
    session::ResolvedTarget,
};

/// Scanning for credentials is about a hundred times as fast as analysing a command.
const INLINE_SCAN: usize = 256 * 1024;

pub async fn decide(
    policies: &Policies,
    caller: &Caller,
    context: Context<'_>,
    place: &ResolvedTarget,
    call: Option<&Call>,
) -> Result<Decision, Refusal> {
    let effects = match call {
        Some(call) => effects_of(call, caller).await?,
        None => Ok(Effects::default()),
    };
    let opening = place.needs_claim().then_some(SessionOpening { scope_prefix: &caller.tenant.scope.label_prefix });
    let request = Request { context, operation: call.map_or(&Operation::Open, |call| &call.action), opening };
    Ok(policies.chain(&caller.tenant.name)?.decide(&request, effects).await)
}

async fn effects_of(call: &Call, caller: &Caller) -> Result<Result<Effects, effects::Error>, Refusal> {
    fn site(tenant: &crate::config::Tenant) -> Site<'_> {
        Site { workspace: &tenant.workspace, home: &tenant.home }
    }
    let report = match effects::analyze_quickly(&call.action, site(&caller.tenant)) {
        Some(report) => report,
        None => {
            let (action, tenant) = (call.action.clone(), caller.tenant.clone());
            Box::pin(aside(move || effects::analyze(&action, site(&tenant), &Default::default()))).await?
        }
    };
    let mut found = report.map(|report| report.effects);
    if let (Ok(found), Payload::Upload(upload)) = (&mut found, &call.payload) {
        let head = upload.head();
        let is_small = head.len() <= INLINE_SCAN;
        let scan = move || effects::secrets::kinds(&head);
        found.add_secrets(if is_small { scan() } else { Box::pin(aside(scan)).await? });
    }
    Ok(found)
}

/// Runs long work off the I/O threads, on no more threads than there are cores.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    static CORES: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, Into::into)));
    let core = CORES.acquire().await;
    let done = tokio::task::spawn_blocking(move || {
        let _core = core;
        work()
    });
    done.await.map_err(|error| Refusal::Unavailable(format!("The request could not be analysed: {error}")))
}
