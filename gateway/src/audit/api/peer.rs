//! Queries between replicas. Each side proves itself with its signing key, whose public half it has published.
//!
//! A pod's address can pass to any other pod, so a request is good only for one replica at one address, and an answer
//! counts only if that replica signed the request's own signature.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future::ready};
use http::{HeaderName, HeaderValue};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;

use super::{Replica, Search, feed::Chunks, parse};
use crate::{
    answer::{Body, Request, Response},
    audit::Filter,
    refusal::{Refusal, with_causes},
};

/// `<asking replica> <time> <signature>` on a request, and a signature on its answer.
const PROOF: HeaderName = HeaderName::from_static("x-sandgate-peer");

/// The paths for a tenant's query and the platform's, which count against different quotas.
const FOR_TENANT: &str = "/peer/audit/tenant";
const FOR_PLATFORM: &str = "/peer/audit";

/// How far the clocks of two nodes may differ.
const MAX_SKEW_SECONDS: u64 = 60;

/// A replica answers at once, before it has read anything, but may first have to list the replicas itself.
const PATIENCE: Duration = Duration::from_secs(8);

fn question(from: &str, time: &str, to: &str, address: &str, path: &str) -> String {
    format!("sandgate peer request\n{from}\n{time}\n{to}\n{address}\n{path}")
}

fn reply(from: &str, proof: &str) -> String {
    format!("sandgate peer answer\n{from}\n{proof}")
}

impl Search {
    /// Answers `/peer/…` on the admin port.
    pub async fn handle_peer(&self, request: Request) -> Result<Response, Refusal> {
        let unknown = || Refusal::Unauthenticated("only another replica may ask this; auditors use /v1/audit".into());
        let proof = self.authenticate(request.headers(), request.uri()).await.ok_or_else(unknown)?;
        let filter = parse(request.uri())?;
        let asker = filter.tenant.as_deref().filter(|_| request.uri().path() == FOR_TENANT);
        let chunks = self.scan(asker, &filter)?.map_err(Refusal::NotFound)?;
        let mut response = self.stream(chunks.filter_map(|chunk| ready(chunk.ok())), filter.follow);
        let signature = self.log.key.sign(reply(self.log.replica(), proof).as_bytes());
        response.headers_mut().extend(HeaderValue::try_from(signature).map(|signature| (PROOF, signature)));
        Ok(response)
    }

    async fn authenticate<'a>(&self, headers: &'a http::HeaderMap, uri: &http::Uri) -> Option<&'a str> {
        let proof = headers.get(PROOF)?.to_str().ok()?;
        let [from, time, signature] = proof.split(' ').collect::<Vec<_>>().try_into().ok()?;
        if Timestamp::now().as_second().abs_diff(time.parse().ok()?) > MAX_SKEW_SECONDS {
            return None;
        }
        let address = self.directory.as_ref()?.address();
        let question = question(from, time, self.log.replica(), address, uri.path_and_query()?.as_str());
        // Replicas that share a key need no word from the API server.
        if self.log.public_key().has_signed(question.as_bytes(), signature.as_bytes()) {
            return Some(proof);
        }
        let key = self.list().await.replicas.into_iter().find(|replica| replica.name == from)?.key?;
        key.has_signed(question.as_bytes(), signature.as_bytes()).then_some(proof)
    }

    pub(super) async fn ask(&self, peer: &Replica, for_tenant: bool, filter: &Filter) -> Result<Chunks, String> {
        let answer = tokio::time::timeout(PATIENCE, self.send(peer, for_tenant, filter)).await;
        answer.unwrap_or_else(|_| Err(format!("no answer within {} seconds", PATIENCE.as_secs())))
    }

    async fn send(&self, peer: &Replica, for_tenant: bool, filter: &Filter) -> Result<Chunks, String> {
        let address = peer.address.as_deref().ok_or("it is not running")?;
        let query = serde_urlencoded::to_string(filter).map_err(|error| error.to_string())?;
        let path = format!("{}?{query}", if for_tenant { FOR_TENANT } else { FOR_PLATFORM });
        let (from, time) = (self.log.replica(), Timestamp::now().as_second().to_string());
        let proof = format!(
            "{from} {time} {}",
            self.log.key.sign(question(from, &time, &peer.name, address, &path).as_bytes())
        );
        let request = http::Request::get(format!("http://{address}{path}")).header(PROOF, &proof).body(Body::default());
        let request = request.map_err(|error| format!("its published address is not valid: {error}"))?;
        let (head, body) = self.client.request(request).await.map_err(|error| with_causes(&error))?.into_parts();
        if !head.status.is_success() {
            let body = Limited::new(body, 1024).collect().await.unwrap_or_default().to_bytes();
            let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            return Err(answer["detail"].as_str().map_or_else(|| format!("it answered {}", head.status), Into::into));
        }
        let proven = peer.key.as_ref().zip(head.headers.get(PROOF));
        if !proven
            .is_some_and(|(key, signature)| key.has_signed(reply(&peer.name, &proof).as_bytes(), signature.as_bytes()))
        {
            return Err("something else answers at its address".into());
        }
        Ok(body.into_data_stream().map_err(|error| with_causes(&error)).boxed())
    }
}
