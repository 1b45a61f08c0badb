//! One entry of `cases.yaml`.

use std::{collections::BTreeMap, fmt};

use sandgate_effects::secrets;
use sandgate_model::{Denial, HttpRequest, Operation, Scope, ScopeSource, ScopeValues, TenantName, Verdict};
use sandgate_policy::{Chain, Request, SessionOpening};
use serde::Deserialize;

use crate::config::Tenant;

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(try_from = "Written")]
pub struct TestCase {
    pub name: String,
    pub expected: Expected,
    /// None for a session that opens.
    request: Option<Operation>,
    secrets: Vec<String>,
    pub tenant: Tenant,
    subject: String,
    session: Option<String>,
    scope: ScopeValues,
}

pub enum Expected {
    Allow { labels: Option<Labels> },
    Deny { rule: Option<String>, message: Option<String> },
}

#[derive(PartialEq)]
pub enum Answer {
    Allow(Labels),
    Deny(Denial),
    Failed(Denial),
    /// The gateway would refuse the command before it asked any policy.
    Refused(Denial),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Option<String>,
    command: Option<String>,
    upload: Option<String>,
    content: Option<String>,
    download: Option<String>,
    list: Option<String>,
    exists: Option<String>,
    http: Option<Http>,
    open: Option<String>,
    expect: Decision,
    rule: Option<String>,
    message: Option<String>,
    labels: Option<Labels>,
    #[serde(default)]
    scope: ScopeValues,
    tenant: Option<TenantName>,
    subject: Option<String>,
    session: Option<String>,
    workspace: Option<String>,
    home: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Http {
    method: Option<String>,
    path: String,
    port: Option<u16>,
    #[serde(default)]
    upgrade: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Decision {
    Allow,
    Deny,
}

impl TryFrom<Written> for TestCase {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let mut tenant = Tenant::named(&written.tenant.unwrap_or_else(|| "default".parse().expect("a valid name")));
        tenant.workspace = written.workspace.unwrap_or(tenant.workspace);
        tenant.home = written.home.unwrap_or(tenant.home);

        if written.content.is_some() && written.upload.is_none() {
            return Err("`content` belongs to an `upload`");
        }
        let secrets = secrets::kinds(written.content.unwrap_or_default().as_bytes());
        let case = Some;
        let requests = [
            written.command.map(|command| {
                (
                    command.clone(),
                    Some(Operation::script(
                        sandgate_effects::unwrap_shell(&command).unwrap_or(command.as_str().into()),
                    )),
                )
            }),
            written.upload.map(|path| (format!("upload {path}"), case(Operation::Upload { path }))),
            written.download.map(|path| (format!("download {path}"), case(Operation::Download { path }))),
            written.list.map(|path| (format!("list {path}"), case(Operation::List { path, recursive: false }))),
            written.exists.map(|path| (format!("exists {path}"), case(Operation::Exists { path }))),
            written.http.map(|Http { method, path, port, upgrade }| {
                let (method, port) = (method.unwrap_or_else(|| "GET".into()), port.unwrap_or(tenant.port));
                (format!("{method} {path}"), case(Operation::Http(HttpRequest { method, path, port, upgrade })))
            }),
            written.open.as_ref().map(|session| (format!("open {session}"), None)),
        ];
        let Ok([(name, request)]) = <[_; 1]>::try_from(Vec::from_iter(requests.into_iter().flatten())) else {
            return Err("a case needs exactly one of command, upload, download, list, exists, http and open");
        };

        let expected = match (written.expect, written.rule, written.message, written.labels) {
            (Decision::Allow, None, None, labels) if labels.is_none() || request.is_none() => {
                Expected::Allow { labels }
            }
            (Decision::Deny, rule, message, None) => Expected::Deny { rule, message },
            _ => return Err("`rule` and `message` need `expect: deny`; `labels` needs `open` and `expect: allow`"),
        };
        Ok(Self {
            name: written.name.unwrap_or(name),
            expected,
            request,
            secrets,
            tenant,
            subject: written.subject.unwrap_or_else(|| "agent".into()),
            session: written.open.or(written.session),
            scope: written.scope,
        })
    }
}

impl TestCase {
    pub async fn ask(&self, policy: &Chain) -> Answer {
        let Self { tenant, subject, session, scope, .. } = self;
        let scope = Scope::from_values(scope.clone(), ScopeSource::Credential);
        let request = Request {
            context: tenant.context(subject, session.as_deref(), &scope),
            operation: self.request.as_ref().unwrap_or(&Operation::Open),
            opening: self.request.is_none().then_some(SessionOpening { scope_prefix: &tenant.scope.label_prefix }),
        };
        let decision = policy.decide_offline(&request, &self.secrets).await;
        match (decision.verdicts().next().map(|it| it.verdict), &decision.gateway_denial) {
            (Some(Verdict::Failed(denial)), _) => Answer::Failed(Denial::clone(denial)),
            (Some(verdict), _) => {
                verdict.reason().cloned().map_or_else(|| Answer::Allow(decision.labels.clone()), Answer::Deny)
            }
            (None, Some(denial)) => Answer::Refused(denial.clone()),
            (None, None) => Answer::Allow(Labels::new()),
        }
    }

    pub fn is_met_by(&self, answer: &Answer) -> bool {
        match (&self.expected, answer) {
            (Expected::Allow { labels }, Answer::Allow(given)) => labels.as_ref().is_none_or(|labels| labels == given),
            (Expected::Deny { rule, message }, Answer::Deny(denial)) => {
                rule.as_ref().is_none_or(|rule| *rule == denial.rule)
                    && message.as_ref().is_none_or(|part| denial.message.contains(part))
            }
            _ => false,
        }
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allow { labels: None } => f.write_str("allow"),
            Self::Allow { labels: Some(labels) } => write!(f, "allow with the labels {labels:?}"),
            Self::Deny { rule, message } => {
                f.write_str("deny")?;
                rule.iter().try_for_each(|rule| write!(f, " by rule {rule}"))?;
                message.iter().try_for_each(|part| write!(f, " with {part:?} in the message"))
            }
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allow(labels) if labels.is_empty() => f.write_str("allow"),
            Self::Allow(labels) => write!(f, "allow with the labels {labels:?}"),
            Self::Deny(denial) => write!(f, "deny by rule {} ({})", denial.rule, denial.message),
            Self::Failed(denial) => write!(f, "no verdict, as the module failed ({})", denial.message),
            Self::Refused(denial) => write!(f, "a refusal before any policy was asked ({})", denial.message),
        }
    }
}
