//! Announces a request for approval in the background, in a form that Slack's incoming webhooks display.
//!
//! Messages are signed as Standard Webhooks describes.

use std::{io, sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, Uri, header};
use sandgate_model::text::{self, with_causes};
use serde_json::json;
use tokio::sync::Semaphore;

use super::Approval;
use crate::{
    config,
    http::{
        client::{self, Client},
        response::{self, BoxError},
    },
};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause before each attempt.
const ATTEMPTS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(2), Duration::from_secs(20)];
/// Messages that may be under way to one receiver. A receiver that is down loses the others.
const MAX_UNDER_WAY: usize = 256;

pub struct WebhookSender {
    url: Uri,
    key: hmac::Key,
    client: Client,
    under_way: Arc<Semaphore>,
}

impl WebhookSender {
    pub fn load(config: &config::Webhook) -> io::Result<Arc<Self>> {
        let read = |file| text::read(file).map_err(|error| client::unusable(file, error));
        let url = read(&config.url_file)?;
        let url = Some(url.trim()).filter(|url| client::is_tamper_proof(url)).and_then(|url| url.parse().ok());
        let url = url.ok_or_else(|| client::unusable(&config.url_file, "it must hold one https URL"))?;
        let secret = read(&config.secret_file)?;
        let key = match secret.trim().strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap_or_default(),
            None => secret.trim().into(),
        };
        if key.len() < 24 {
            return Err(client::unusable(&config.secret_file, "it must hold a key of at least 24 bytes"));
        }
        Ok(Arc::new(Self {
            url,
            key: hmac::Key::new(hmac::HMAC_SHA256, &key),
            client: client::client(config.ca_file.as_deref())?,
            under_way: Arc::new(Semaphore::new(MAX_UNDER_WAY)),
        }))
    }

    pub fn announce(self: Arc<Self>, approval: &Approval) {
        let id = approval.id.clone();
        let Ok(permit) = self.under_way.clone().try_acquire_owned() else {
            return tracing::warn!("approval {id} was not announced, because the webhook is too far behind");
        };
        let body = json!({ "text": message(approval), "mrkdwn": false, "unfurl_links": false, "approval": approval });
        tokio::spawn(async move {
            let _permit = permit;
            for pause in ATTEMPTS {
                tokio::time::sleep(pause).await;
                match self.send(&id, body.to_string()).await {
                    Ok(()) => return,
                    Err(error) => tracing::warn!("cannot announce approval {id}: {}", with_causes(&*error)),
                }
            }
        });
    }

    async fn send(&self, id: &str, body: String) -> Result<(), BoxError> {
        let timestamp = jiff::Timestamp::now().as_second();
        let signature = hmac::sign(&self.key, format!("{id}.{timestamp}.{body}").as_bytes());
        let request = Request::post(&self.url)
            .header(header::CONTENT_TYPE, response::JSON)
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .body(response::full(body))?;
        let status = tokio::time::timeout(ATTEMPT_TIMEOUT, self.client.request(request)).await??.status();
        if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}").into()) }
    }
}

/// Slack reads `<…>` as a link or a mention, so an agent's text is escaped.
fn message(approval: &Approval) -> String {
    let Approval { id, tenant, requester, summary, questions, .. } = approval;
    let rules: Vec<_> =
        questions.iter().map(|question| format!("{} (rule {})", question.policy, question.rule)).collect();
    let text = format!(
        "{} in tenant {tenant} needs approval under {}:\n{summary}\nTo see all of it, run: sandgate approval show {id}",
        text::one_line(&requester.subject, 200),
        rules.join(" and "),
    );
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
