//! `/v1/policies`, for a tenant's admins.

mod form;
mod view;

use std::time::Duration;

use form::{Form, Module};
use http::{Method, StatusCode};
use sandgate_model::{Mode, PolicyName};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
pub use view::{Overview, View};

use super::{
    LoadError, Policies, Source,
    load::{Policy, off_thread},
    store::{Spec, State, StoreError, Stored},
    tenancy::{Standing, Tenancy},
};
use crate::{
    audit::PolicyChange,
    auth::Caller,
    config::Role,
    http::response::{
        Request, Response, {self},
    },
    refusal::Refusal,
};

/// How long a stored change is given to take effect on this replica before the answer says that it is pending.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn handle(
    policies: &Policies,
    caller: &Caller,
    request: Request,
    body_stall: Duration,
) -> Result<Response, Refusal> {
    if caller.role != Role::Admin {
        return Err(Refusal::Forbidden(
            "Policies are for the tenant's admins; use a credential with the admin role".into(),
        ));
    }
    let tenancy = &policies.with_tenancy(&caller.tenant.name, Clone::clone)?;
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let mut segments = uri.path().split('/').skip(3).filter(|segment| !segment.is_empty());
    let name = segments.next().map(str::parse::<PolicyName>).transpose();
    let Some(name) = &name.map_err(|error| Refusal::BadRequest(error.to_string()))? else {
        if method != Method::GET {
            return Err(Refusal::MethodNotAllowed("Use GET, or name a policy".into()));
        }
        return Ok(response::json(StatusCode::OK, &Overview::of(&*loaded(tenancy)?)));
    };
    let change = Change { tenancy, name, subject: &caller.principal.subject };
    match (method, &segments.collect::<Vec<_>>()[..]) {
        (Method::GET, []) => {
            let standing = loaded(tenancy)?;
            let slot = standing.slots.get(name).ok_or_else(|| unknown(name))?;
            Ok(response::json(StatusCode::OK, &View::of(&slot.stored, &standing)))
        }
        (Method::PUT, []) => change.push(request, body_stall).await,
        (Method::DELETE, []) => change.delete().await,
        (Method::POST, ["rollback"]) => change.roll_back(uri.query().unwrap_or_default()).await,
        (_, []) => Err(Refusal::MethodNotAllowed("Use GET, PUT or DELETE".into())),
        (_, ["rollback"]) => Err(Refusal::MethodNotAllowed("Use POST".into())),
        _ => Err(Refusal::NotFound("There is no such path under /v1/policies".into())),
    }
}

/// An empty list must not pass for the truth before the store has answered.
fn loaded(tenancy: &Tenancy) -> Result<tokio::sync::watch::Ref<'_, Standing>, Refusal> {
    let standing = tenancy.standing();
    standing.progress.require_loaded()?;
    Ok(standing)
}

fn unknown(name: &PolicyName) -> Refusal {
    Refusal::NotFound(format!("The tenant has no policy named {name}"))
}

struct Change<'a> {
    tenancy: &'a Tenancy,
    name: &'a PolicyName,
    subject: &'a str,
}

impl Change<'_> {
    async fn push(&self, request: Request, body_stall: Duration) -> Result<Response, Refusal> {
        let Tenancy { shared, changing, .. } = self.tenancy;
        let limits = &shared.loader.limits;
        let _turn = changing.lock().await;
        let form = Form::read(request, limits.module_bytes, body_stall).await?;
        let (before, count) = self.stored().await?;
        if before.is_none() && count >= limits.policies {
            return Err(Refusal::OverQuota(format!(
                "A tenant may have {} policies; delete one first",
                limits.policies
            )));
        }
        let old = before
            .as_ref()
            .map_or_else(|| Spec { module: self.name.to_string(), ..Spec::default() }, |it| it.spec.clone());
        let (module, upload) = match form.module {
            Some(Module::Uploaded(bytes)) => {
                let source = off_thread(move || Ok(Source::of(bytes.into()))).await?;
                (source.digest.to_string(), Some(source))
            }
            Some(Module::Named(module)) => (module, None),
            None => (old.module, None),
        };
        let spec = Spec {
            module,
            settings: form.settings.unwrap_or(old.settings),
            mode: form.mode.unwrap_or(old.mode),
            order: form.order.unwrap_or(old.order),
        };
        let proof = self.try_out(&spec, upload.as_ref(), before.as_ref()).await?;
        if let Some(upload) = upload {
            self.tenancy.uploads().keep(upload).await?;
        }
        if form.stage {
            self.record("staged", proof.as_ref(), None);
            let namespace = &self.tenancy.tenant.namespace;
            return Ok(response::json(
                StatusCode::OK,
                &json!({ "name": self.name, "namespace": namespace, "spec": spec }),
            ));
        }
        self.commit("pushed", &spec, before, proof).await
    }

    async fn roll_back(&self, query: &str) -> Result<Response, Refusal> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Query {
            to: Option<i64>,
        }
        let Query { to } =
            serde_urlencoded::from_str(query).map_err(|e| Refusal::BadRequest(format!("Bad query: {e}")))?;
        let _turn = self.tenancy.changing.lock().await;
        let before = self.stored().await?.0.ok_or_else(|| unknown(self.name))?;
        let kept = &before.status.revisions;
        let Some(target) = kept.iter().find(|it| to.map_or(it.number < before.generation, |to| it.number == to)) else {
            let which = to.map_or("earlier revision".into(), |to| format!("revision {to}"));
            let numbers: Vec<_> = kept.iter().map(|revision| revision.number).collect();
            return Err(Refusal::Conflict(format!(
                "Policy {} has no {which}; the kept ones are {numbers:?}",
                self.name
            )));
        };
        let spec = target.spec.clone();
        let proof = self.try_out(&spec, None, Some(&before)).await?;
        self.commit("rolled-back", &spec, Some(before), proof).await
    }

    async fn delete(&self) -> Result<Response, Refusal> {
        let before = self.stored().await?.0.ok_or_else(|| unknown(self.name))?;
        self.write("deleted", None, self.tenancy.shared.store.delete(&self.tenancy.tenant, self.name)).await?;
        let is_gone =
            |standing: &Standing| standing.slots.get(self.name).is_none_or(|slot| slot.stored.uid != before.uid);
        let gone = timeout(PATIENCE, self.tenancy.until(is_gone)).await;
        let status = if gone.is_ok() { StatusCode::OK } else { StatusCode::ACCEPTED };
        Ok(response::json(status, &json!({ "deleted": self.name })))
    }

    /// The policy as it is stored, and how many the tenant has. Every change starts here, so none goes unrecorded.
    async fn stored(&self) -> Result<(Option<Stored>, usize), Refusal> {
        if self.tenancy.shared.log.is_stalled() {
            return Err(Refusal::Unavailable("The audit log is stalled, so policies cannot change".into()));
        }
        let all = self.tenancy.shared.store.list(&self.tenancy.tenant).await?;
        let count = all.len();
        Ok((all.into_iter().find(|stored| stored.name == *self.name), count))
    }

    /// Loads `spec`, unless it only turns the policy off, which must work even for a broken one.
    async fn try_out(
        &self,
        spec: &Spec,
        upload: Option<&Source>,
        before: Option<&Stored>,
    ) -> Result<Option<Policy>, LoadError> {
        if upload.is_none() && before.is_some_and(|before| *spec == Spec { mode: Mode::Off, ..before.spec.clone() }) {
            return Ok(None);
        }
        let loaded = async {
            match upload {
                Some(source) => self.tenancy.load(self.name, spec, source).await,
                None => self.tenancy.load(self.name, spec, &self.tenancy.source(&spec.module).await?).await,
            }
        };
        loaded.await.map(Some).inspect_err(|error| self.record("refused", None, Some(&error.to_string())))
    }

    /// Stores the spec and waits for this replica to load it. Meanwhile `proof` keeps its module compiled.
    async fn commit(
        &self,
        what: &str,
        spec: &Spec,
        before: Option<Stored>,
        proof: Option<Policy>,
    ) -> Result<Response, Refusal> {
        let Tenancy { shared, tenant, .. } = self.tenancy;
        // Compiling takes a while, and a new status in that time is no conflict.
        let now = self.stored().await?.0;
        if now.as_ref().map(|it| (&it.uid, it.generation)) != before.as_ref().map(|it| (&it.uid, it.generation)) {
            return Err(StoreError::Conflict.into());
        }
        let mut stored =
            self.write(what, proof.as_ref(), shared.store.put(tenant, self.name, spec, now.as_ref())).await?;
        let _module = proof.map(|policy| policy.pool.recipe.module.clone());
        let settled = self.tenancy.until(|standing| {
            // An error that may pass is tried again soon, and `proof` shows that it has passed.
            let slot = standing.slots.get(self.name).filter(|slot| !slot.wants_retry()).map(|slot| &slot.stored);
            let later = slot.filter(|it| {
                it.uid == stored.uid && it.generation >= stored.generation && it.state() != State::Pending
            });
            later.map(|later| stored.clone_from(later)).is_some()
        });
        let status = if timeout(PATIENCE, settled).await.is_ok() { StatusCode::OK } else { StatusCode::ACCEPTED };
        Ok(response::json(status, &View::of(&stored, &self.tenancy.standing())))
    }

    /// Makes a write and records who asked for it, also if its answer is lost or nobody waits for it.
    async fn write<T>(
        &self,
        what: &str,
        policy: Option<&Policy>,
        write: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let doubt = || self.record(what, policy, Some("the store did not confirm this, so it may not have happened"));
        let mut unconfirmed = OnDrop(Some(doubt));
        let written = write.await;
        if !matches!(written, Err(StoreError::Unavailable(_))) {
            unconfirmed.0 = None;
        }
        written.inspect(|_| self.record(what, policy, None))
    }

    fn record(&self, change: &str, policy: Option<&Policy>, error: Option<&str>) {
        let change = PolicyChange { subject: Some(self.subject), error, ..self.tenancy.change(self.name, change) };
        self.tenancy.shared.record(Policy::describe(policy, change));
    }
}

struct OnDrop<F: Fn()>(Option<F>);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.iter().for_each(|run| run());
    }
}
