//! Working out a call's effects, and asking the policies.

use std::{collections::BTreeMap, sync::LazyLock};

use tokio::sync::Semaphore;

use crate::{
    auth::Caller,
    effects::{self, Effects, INLINE_LIMIT, Site},
    policy::{Asker, Permit, Policies, Ruling, world::types::Action},
    protocol::{Call, Payload},
    refusal::{Denial, Refusal},
    session::Place,
};

/// Scanning for credentials is about a hundred times as fast as analysing a command.
const INLINE_SCAN: usize = 256 * 1024;

#[derive(Default)]
pub struct Judgement {
    pub effects: Option<Effects>,
    /// The gateway's own denial of a command that it cannot analyse.
    pub denial: Option<Denial>,
    pub ruling: Option<Ruling>,
    /// On giving the session a sandbox, when it has none.
    pub opening: Option<Ruling>,
    labels: BTreeMap<String, String>,
}

impl Judgement {
    /// With no call, only the opening of the session is judged.
    pub async fn of(policies: &Policies, caller: &Caller, place: &Place, call: Option<&Call>) -> Result<Self, Refusal> {
        let snapshot = policies.snapshot(&caller.tenant.name)?;
        let asker =
            Asker { tenant: &caller.tenant, subject: &caller.subject, session: place.session(), scope: place.scope() };
        let mut judgement = Self::default();
        if let Some(call) = call {
            let effects = match effects_of(call, caller).await? {
                Ok(effects) => judgement.effects.insert(effects),
                Err(error) => return Ok(Self { denial: Some(error.denial()), ..judgement }),
            };
            let ruling = judgement.ruling.insert(snapshot.decide(&asker, &call.action, effects).await);
            if ruling.denial().is_some() || !place.needs_claim() {
                return Ok(judgement);
            }
        }
        let (opening, labels) = Box::pin(snapshot.open(&asker)).await;
        Ok(Self { opening: Some(opening), labels, ..judgement })
    }

    pub fn rulings(&self) -> impl Iterator<Item = &Ruling> {
        self.ruling.iter().chain(&self.opening)
    }

    /// The permit, and the labels for a new claim.
    pub fn permit(self) -> Result<(Permit, BTreeMap<String, String>), Refusal> {
        // Each step is taken only when those before it allowed, so the last one decides.
        match (self.denial, self.opening.or(self.ruling)) {
            (None, Some(last)) => Ok((last.permit()?, self.labels)),
            (denial, _) => Err(Refusal::Denied(Box::new(denial.expect("a judgement has a ruling or a denial")))),
        }
    }
}

async fn effects_of(call: &Call, caller: &Caller) -> Result<Result<Effects, effects::Error>, Refusal> {
    if matches!(&call.action, Action::Execute(script) if script.len() > INLINE_LIMIT) {
        let (action, tenant) = (call.action.clone(), caller.tenant.clone());
        return Box::pin(aside(move || effects::of_action(&action, Site::from(&*tenant)))).await;
    }
    let mut found = effects::of_action(&call.action, Site::from(&*caller.tenant));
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
