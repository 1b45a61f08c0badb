//! Which command a connection to the proxy belongs to.

use std::{net::IpAddr, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, header};
use jiff::Timestamp;
use sandgate_effects::StoredFiles;
use sandgate_model::{EgressRequest, Operation, Principal, Scope};

use super::{
    ProxySettings,
    password::{PasswordClaims, PasswordError},
};
use crate::{
    auth::{Caller, Identity},
    budget::Pool,
    config::{Role, Tenant},
    pipeline::{Authorized, Call, Pipeline, RequestLog, ScriptReader},
    refusal::Refusal,
    session::{Claim, Lease, Opening, SessionError, Target},
};

/// Where a connection comes from.
#[derive(Clone)]
pub enum Origin {
    Pod(IpAddr),
    /// The private network of the `dev` sandbox with this claim UID.
    LocalSandbox(Arc<str>),
    /// This machine's network, which the sandboxes of `dev --network` share. They cannot be told apart.
    SharedNetwork,
}

impl Origin {
    pub(super) fn address(&self) -> Option<IpAddr> {
        if let Self::Pod(address) = self { Some(*address) } else { None }
    }

    fn is_sandbox_of(&self, claim: &Claim) -> bool {
        match self {
            Self::Pod(address) => claim.pod.as_ref().is_some_and(|pod| pod.addresses.contains(address)),
            Self::LocalSandbox(uid) => *uid == claim.uid,
            Self::SharedNetwork => true,
        }
    }
}

/// A command in a live session, which has connected from that session's sandbox.
pub struct ProxyClient {
    caller: Caller,
    target: Target,
    workspace: Arc<str>,
    /// The command's request id.
    command: Arc<str>,
    /// The caller's scope with the sandbox's, as policies see it.
    pub scope: Arc<Scope>,
    pub address: Option<IpAddr>,
}

impl ProxyClient {
    /// Checks the password and the session, and admits the request of `log` to its tenant's budget.
    pub async fn authenticate(
        pipeline: &Pipeline,
        settings: &ProxySettings,
        headers: &HeaderMap,
        origin: &Origin,
        log: &RequestLog,
    ) -> Result<Self, Refusal> {
        let claims = password(headers)
            .and_then(|password| settings.key.verify(&password, Timestamp::now()))
            .map_err(|error| Refusal::Unauthenticated(error.to_string()))?;
        let caller = caller(settings, &claims)?;
        admit(settings, &caller, &claims.request, log)?;

        let claim = match pipeline.sessions.await_claim(&claims.tenant, &claims.claim, claims.claim_version).await {
            Ok(claim) if claim.uid == claims.claim_uid => claim,
            Ok(_) | Err(SessionError::NoSandbox) => return Err(session_ended()),
            Err(error) => return Err(error.into()),
        };
        let target = match claim.owner() {
            Some(owner) => Target::Session(owner.session.clone()),
            None => Target::Sandbox(claim.sandbox.clone().ok_or_else(session_ended)?),
        };
        log.set_target(&target);
        let mut resolved = pipeline.sessions.resolve(&caller, &target).await?;
        if resolved.claim().is_none_or(|found| found.uid != claim.uid) {
            return Err(session_ended());
        }
        resolved.set_passive(true);
        let scope = resolved.scope().clone();
        let lease = pipeline.sessions.open(&caller, resolved, Opening::default()).await?;
        if !origin.is_sandbox_of(lease.claim()) {
            return Err(Refusal::Forbidden("The proxy password belongs to another sandbox".into()));
        }
        let workspace = lease.workspace().id.clone();
        Ok(Self { caller, target, workspace, command: claims.request, scope, address: origin.address() })
    }

    /// Admits a further request on a connection that has been authenticated.
    pub fn admit(&self, settings: &ProxySettings, log: &RequestLog) -> Result<(), Refusal> {
        log.set_target(&self.target);
        tenant(settings, &self.caller.tenant.name)?;
        admit(settings, &self.caller, &self.command, log)
    }

    pub async fn authorize(
        &self,
        pipeline: &Arc<Pipeline>,
        request: EgressRequest,
        log: &RequestLog,
    ) -> Result<Authorized, Refusal> {
        let call = Call {
            workspace: Some(self.workspace.to_string()),
            ..Call::new(self.target.clone(), Operation::Egress(request))
        };
        pipeline.authorize(&self.caller, call, log, &NoScripts).await.map_err(|refusal| match refusal {
            Refusal::WorkspaceReplaced => session_ended(),
            other => other,
        })
    }

    /// Completes when a new mark closes a connection that was allowed.
    pub async fn revoked(&self, pipeline: &Pipeline, allowed: &Authorized) -> Refusal {
        pipeline.revoked(&self.caller, &self.target, allowed).await
    }
}

fn password(headers: &HeaderMap) -> Result<String, PasswordError> {
    let value = headers.get(header::PROXY_AUTHORIZATION).ok_or(PasswordError::Missing)?;
    let basic = || {
        let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
        let decoded = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        Some(str::from_utf8(&decoded).ok()?.split_once(':')?.1.to_owned())
    };
    basic().ok_or(PasswordError::Invalid)
}

fn tenant<'a>(settings: &'a ProxySettings, name: &sandgate_model::TenantName) -> Result<&'a Arc<Tenant>, Refusal> {
    settings.tenants.get(name).ok_or_else(|| Refusal::Forbidden(format!("The proxy has no tenant {name}")))
}

fn caller(settings: &ProxySettings, claims: &PasswordClaims) -> Result<Caller, Refusal> {
    let mut scope = Scope::default();
    for (key, value, source) in &claims.scope {
        scope.insert(key.clone(), value.clone(), *source);
    }
    let principal = Principal {
        issuer: claims.issuer.clone(),
        subject: claims.subject.clone(),
        credential: claims.credential.clone(),
    };
    Ok(Caller { tenant: tenant(settings, &claims.tenant)?.clone(), principal, role: Role::Agent, scope: scope.into() })
}

fn admit(settings: &ProxySettings, caller: &Caller, command: &Arc<str>, log: &RequestLog) -> Result<(), Refusal> {
    log.identify(Identity::Member(caller.clone()));
    log.set_egress_of(command.clone());
    log.admit(settings.budgets.admit(&caller.tenant.name, Pool::Egress)?);
    Ok(())
}

fn session_ended() -> Refusal {
    Refusal::Gone("The session of this proxy password has ended".into())
}

/// A connection runs no script.
struct NoScripts;

impl ScriptReader for NoScripts {
    async fn read_scripts(&self, _: &Tenant, _: &Lease, paths: &[String]) -> Result<StoredFiles, Refusal> {
        Ok(paths.iter().map(|path| (path.clone(), None)).collect())
    }
}
