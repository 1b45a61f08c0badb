//! Turns each route's request into a call of the module that does the work.

use std::{num::NonZeroU32, str::FromStr, time::Duration};

use http::{HeaderMap, StatusCode};
use sandgate_model::{InvalidName, Operation, SessionId};
use serde::de::DeserializeOwned;

pub use super::check::check;
use super::{Access, ApiRequest};
use crate::{
    approvals::Answer,
    gateway::Settings,
    http::{
        body::{self, Bounded, Limit},
        headers,
        response::{self, Request, Response},
    },
    pipeline::Call,
    policies,
    refusal::Refusal,
    session::Target,
};

/// How often the credential of a followed audit stream is checked again.
const CREDENTIAL_CHECK: Duration = Duration::from_secs(1);

type Handled = Result<Response, Refusal>;

impl ApiRequest {
    fn name<T: FromStr<Err = InvalidName>>(&self) -> Result<T, Refusal> {
        self.parameter.parse().map_err(|error: InvalidName| Refusal::BadRequest(error.to_string()))
    }

    /// Completes when the request's credential has expired, been revoked, or lost its tenant or role.
    fn revoked(&self, headers: &HeaderMap) -> impl Future<Output = ()> + use<> {
        let gateway = self.gateway.clone();
        let certified = self.certified.clone();
        let headers = headers.clone();
        let rights = |identity: &crate::auth::Identity| {
            (Access::of(identity), identity.caller().map(|caller| caller.tenant.name.clone()))
        };
        let granted = rights(&self.identity);
        async move {
            loop {
                tokio::time::sleep(CREDENTIAL_CHECK).await;
                let identity = gateway.settings.load_full().directory.authenticate(&headers, &certified).await;
                if !identity.is_ok_and(|identity| rights(&identity) == granted) {
                    return;
                }
            }
        }
    }
}

async fn optional_json<T: DeserializeOwned>(
    request: Request,
    limit: Limit,
    settings: &Settings,
) -> Result<Option<T>, Refusal> {
    let body = Bounded::new(request.into_body(), limit, 0, settings.body_stall())?.bytes().await?;
    (!body.is_empty()).then(|| body::json(&body)).transpose()
}

/// Gives a session its sandbox ahead of use.
pub async fn open_session(api: ApiRequest, request: Request) -> Handled {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Json {
        ttl_seconds: Option<NonZeroU32>,
    }
    let session: SessionId = api.name()?;
    let agent = api.into_agent()?;
    let call = Call::new(Target::Session(session.clone()), Operation::Open);
    agent.log.set_target(&call.target);
    let from_header = headers::session_ttl(request.headers())?;
    let limit = Limit { bytes: 1024, advice: "it may hold only ttl_seconds" };
    let json: Option<Json> = optional_json(request, limit, &agent.settings).await?;
    let ttl_seconds = json.and_then(|json| json.ttl_seconds).map(Into::into).or(from_header);
    agent.authorize(Call { ttl_seconds, ..call }).await?;
    Ok(response::json(StatusCode::OK, &agent.pipeline.sessions.inspect(&agent.caller, &session).await?))
}

pub async fn list_sessions(api: ApiRequest, _: Request) -> Handled {
    Ok(response::json(StatusCode::OK, &api.gateway.pipeline.sessions.list(api.caller()?).await?))
}

pub async fn inspect_session(api: ApiRequest, _: Request) -> Handled {
    Ok(response::json(StatusCode::OK, &api.gateway.pipeline.sessions.inspect(api.caller()?, &api.name()?).await?))
}

pub async fn end_session(api: ApiRequest, _: Request) -> Handled {
    api.gateway.pipeline.sessions.end(api.caller()?, &api.name()?).await?;
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

pub async fn list_policies(api: ApiRequest, _: Request) -> Handled {
    Ok(policies::api::list(&api.gateway.pipeline.policies, api.caller()?).await?)
}

pub async fn get_policy(api: ApiRequest, _: Request) -> Handled {
    Ok(policies::api::get(&api.gateway.pipeline.policies, api.caller()?, &api.name()?).await?)
}

pub async fn put_policy(api: ApiRequest, request: Request) -> Handled {
    let stall = api.settings.body_stall();
    Ok(policies::api::put(&api.gateway.pipeline.policies, api.caller()?, &api.name()?, request, stall).await?)
}

pub async fn delete_policy(api: ApiRequest, _: Request) -> Handled {
    Ok(policies::api::delete(&api.gateway.pipeline.policies, api.caller()?, &api.name()?).await?)
}

pub async fn roll_back_policy(api: ApiRequest, request: Request) -> Handled {
    let uri = request.uri().clone();
    Ok(policies::api::rollback(&api.gateway.pipeline.policies, api.caller()?, &api.name()?, uri.query()).await?)
}

pub async fn list_approvals(api: ApiRequest, _: Request) -> Handled {
    let approvals = &api.gateway.pipeline.approvals;
    let listed = approvals.list(&approvals.approver(&api.identity)).await?;
    Ok(response::json(StatusCode::OK, &serde_json::json!({ "approvals": listed })))
}

pub async fn show_approval(api: ApiRequest, _: Request) -> Handled {
    let approvals = &api.gateway.pipeline.approvals;
    Ok(response::json(StatusCode::OK, &approvals.show(&approvals.approver(&api.identity), &api.parameter).await?))
}

pub async fn approve(api: ApiRequest, request: Request) -> Handled {
    answer_approval(api, request, Answer::Approve).await
}

pub async fn reject(api: ApiRequest, request: Request) -> Handled {
    answer_approval(api, request, Answer::Reject).await
}

async fn answer_approval(api: ApiRequest, request: Request, answer: Answer) -> Handled {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Json {
        reason: Option<String>,
    }
    let limit = Limit { bytes: 2048, advice: "give a shorter reason" };
    let json: Option<Json> = optional_json(request, limit, &api.settings).await?;
    let reason = json.and_then(|json| json.reason).filter(|reason| !reason.trim().is_empty());
    let approvals = &api.gateway.pipeline.approvals;
    let answered = approvals.answer(&approvals.approver(&api.identity), &api.parameter, answer, reason).await?;
    Ok(response::json(StatusCode::OK, &answered))
}

pub async fn search_audit(api: ApiRequest, request: Request) -> Handled {
    let (head, _) = request.into_parts();
    api.gateway.search.records(api.log.as_reader(&api.identity), &head.uri, api.revoked(&head.headers)).await
}

pub async fn audit_heads(api: ApiRequest, _: Request) -> Handled {
    api.gateway.search.heads(api.log.as_reader(&api.identity)).await
}
