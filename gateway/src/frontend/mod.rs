//! The protocols that agents speak. A front end turns a request into a call, and the result back into a response.

pub mod mcp;
mod output;
pub mod router;
pub mod sandboxd;

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;

use crate::{
    auth::Caller,
    budget::TakingTurns,
    gateway::Settings,
    http::body::{Bounded, Limit},
    pipeline::{Authorized, Call, Pipeline, RequestLog},
    refusal::Refusal,
    transport::Transport,
};

/// An authenticated caller that may use sandboxes, during one request.
#[derive(Clone)]
pub struct Agent {
    pub pipeline: Arc<Pipeline>,
    pub settings: Arc<Settings>,
    pub caller: Caller,
    pub log: RequestLog,
}

impl Agent {
    pub async fn authorize(&self, call: Call) -> Result<Authorized, Refusal> {
        Transport::check(&self.caller.tenant, &call.operation)?;
        let mut authorized = self.pipeline.authorize(&self.caller, call, &self.log, self.transport()).await?;
        if let Some(variables) = &self.settings.proxy_variables {
            variables.add_to(&mut authorized, &self.caller);
        }
        Ok(authorized)
    }

    pub fn transport(&self) -> &Transport {
        &self.settings.transport
    }

    /// A request's body, as a stream. `slack` is room for framing around the content that `limit` is about.
    pub fn body(&self, body: Incoming, limit: Limit, slack: usize) -> Result<Bounded<TakingTurns<Incoming>>, Refusal> {
        let body = self.settings.budgets.turns(&self.caller.tenant.name).body(body);
        Bounded::new(body, limit, slack as u64, self.settings.body_stall())
    }

    /// A request's whole body, within the tenant's memory.
    pub async fn read_body(&self, body: Incoming, limit: Limit, slack: usize) -> Result<Bytes, Refusal> {
        self.body(body, limit, slack)?.read(|bytes| self.reserve_for_body(bytes)).await
    }

    /// Reserves memory for part of a request's body, which is held as sent, as decoded and as rebuilt.
    fn reserve_for_body(&self, bytes: usize) -> Result<(), Refusal> {
        self.log.share().reserve_memory(3 * bytes)
    }
}
