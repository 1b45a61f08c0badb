//! `sandgate approval`: reading and answering requests for approval.

mod report;
mod watch;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::remote::Remote;
use crate::approvals::{ApprovalView, State};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: ApprovalCommand,
}

#[derive(clap::Subcommand)]
enum ApprovalCommand {
    /// List the requests that wait for an answer, and the answers that have not been used yet
    List(ReadArgs),
    /// Show one request whole, with its variables, scripts and effects
    Show {
        #[arg(value_parser = id)]
        id: String,
        #[command(flatten)]
        reading: ReadArgs,
    },
    /// Let a request run once
    Approve(Answering),
    /// Refuse a request
    Reject(Answering),
    /// Show each request as it arrives, and answer it with one key
    Watch(Remote),
}

#[derive(clap::Args)]
struct ReadArgs {
    /// Print the API's response
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct Answering {
    #[arg(value_parser = id)]
    id: String,
    /// Why, for the audit log. The agent is told the reason for a rejection
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct ApprovalList {
    approvals: Vec<ApprovalView>,
}

fn id(text: &str) -> Result<String, &'static str> {
    let is_id = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| text.into()).ok_or("an approval's id is hexadecimal; `sandgate approval list` shows it")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout();
    match args.command {
        ApprovalCommand::List(ReadArgs { json: true, remote }) => writeln!(out, "{:#}", get::<Value>(&remote, "")?)?,
        ApprovalCommand::List(ReadArgs { remote, .. }) => report::table(out, &list(&remote)?)?,
        ApprovalCommand::Show { id, reading: ReadArgs { json: true, remote } } => {
            writeln!(out, "{:#}", get::<Value>(&remote, &format!("/{id}"))?)?;
        }
        ApprovalCommand::Show { id, reading } => report::whole(out, &show(&reading.remote, &id)?)?,
        ApprovalCommand::Approve(it) => answer(&it.remote, &it.id, "approve", it.reason)?,
        ApprovalCommand::Reject(it) => answer(&it.remote, &it.id, "reject", it.reason)?,
        ApprovalCommand::Watch(remote) => watch::run(&remote)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn get<T: serde::de::DeserializeOwned>(remote: &Remote, path: &str) -> anyhow::Result<T> {
    remote.call(Method::GET, &format!("/v1/approvals{path}"), None)
}

fn list(remote: &Remote) -> anyhow::Result<Vec<ApprovalView>> {
    Ok(get::<ApprovalList>(remote, "")?.approvals)
}

fn show(remote: &Remote, id: &str) -> anyhow::Result<ApprovalView> {
    get(remote, &format!("/{id}"))
}

fn answer(remote: &Remote, id: &str, verb: &str, reason: Option<String>) -> anyhow::Result<()> {
    let body = ("application/json", crate::http::response::full(json!({ "reason": reason }).to_string()));
    let view: ApprovalView = remote.call(Method::POST, &format!("/v1/approvals/{id}/{verb}"), Some(body))?;
    let result = match view.approval.state {
        State::Approved => "Approved. The request runs once when the agent sends it again.",
        State::Rejected => "Rejected. The agent is told so when it sends the request again.",
        State::Pending => "Approved for your part. Another policy's approvers must still answer.",
    };
    Ok(writeln!(io::stdout(), "{result}")?)
}
