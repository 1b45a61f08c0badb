//! The page. It reads well with scripts off; its one script filters the denials.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use indicatif::HumanCount;
use jiff::Timestamp;
use sandgate_audit::{Filter, record::RecordKind, verify::Verification};
use sha2::{Digest, Sha256};

use super::{
    chart::segments,
    html::{Html, html},
    summary::{Ranking, Summary},
};
use crate::cli::text::{counted, shortened};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const MINUTE: &str = "%-d %B %Y, %H:%M";

/// `verification` is the state of the chains, or why it is not known. `gaps` say what could not be read.
pub fn render(
    summary: &Summary,
    filter: &Filter,
    verification: Result<&Verification, &str>,
    gaps: &[String],
) -> String {
    let page = html!(
        "<!doctype html><html lang=en><head><meta charset=utf-8>\
         <meta name=viewport content=\"width=device-width,initial-scale=1\">\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{}'\">\
         <title>Sandbox audit report</title><style>{}</style></head><body><main>\
         <header><div><h1>Sandbox audit report</h1><p>{}</p></div>{}</header>{}{}\
         <section><h2>Decisions over time</h2>{}</section>\
         <div class=grid>{}{}{}{}</div>{}{}\
         <footer>Made by Sandgate {} on {} UTC. All times are in UTC.</footer></main><script>{}</script></body></html>\n",
        BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
        Html(STYLE.into()),
        coverage(summary, filter),
        badge(verification, gaps),
        gaps.iter().map(|gap| html!("<p class=gap>This report is incomplete: {}.</p>", gap)).collect::<Html>(),
        figures(summary),
        over_time(summary),
        ranking("Top rules", "Denied requests, by the rule that stopped them.", &summary.rules, "Nothing was denied."),
        ranking(
            "What monitor mode would have denied",
            "Requests that ran, and would not if the policy were enforced.",
            &summary.monitored_rules,
            "No policy in monitor mode objected to anything that ran.",
        ),
        ranking(
            "Top users",
            "Requests, by the person that they were made for.",
            &summary.users,
            "There were no requests."
        ),
        ranking("Top programs", "Commands, by the programs in them.", &summary.programs, "There were no commands."),
        chains(verification),
        denials(summary),
        env!("CARGO_PKG_VERSION"),
        Timestamp::now().strftime(MINUTE),
        Html(SCRIPT.into()),
    );
    page.0
}

fn coverage(summary: &Summary, filter: &Filter) -> String {
    let mut parts = Vec::from_iter(
        summary.period.map(|(from, to)| format!("{} to {} UTC", from.strftime(MINUTE), to.strftime(MINUTE))),
    );
    parts.push(match &summary.tenants.top(2)[..] {
        [(only, _)] => format!("tenant {only}"),
        _ => counted(summary.tenants.len() as u64, "tenant"),
    });
    let filter = serde_json::to_value(filter).unwrap_or_default();
    let conditions = filter.as_object().into_iter().flatten().filter(|(name, _)| *name != "tenant");
    parts.extend(conditions.filter_map(|(name, value)| Some(format!("only {name} {}", value.as_str()?))));
    parts.join(" · ")
}

fn badge(verification: Result<&Verification, &str>, gaps: &[String]) -> Html {
    let (class, text) = match verification {
        Ok(result) if !result.is_sound() => ("bad", "The log does not verify"),
        _ if !gaps.is_empty() => ("bad", "Records are missing"),
        Ok(result) if result.chains.is_empty() => ("unsure", "The log is empty"),
        Ok(result) if result.keys > 0 => ("good", "Log verified"),
        Ok(_) => ("unsure", "Chain intact, signatures not checked"),
        Err(_) => ("unsure", "Log not verified"),
    };
    html!("<a href=#chains class=\"badge {}\">{}</a>", class, text)
}

fn figures(summary: &Summary) -> Html {
    let (counts, events) = (summary.counts, |kind| summary.events.get(&kind).copied().unwrap_or(0));
    let share = |count: u64| format!("{:.1}% of requests", count as f64 * 100.0 / counts.total().max(1) as f64);
    let figures = [
        ("", counts.total(), "Requests", format!("for {}", counted(summary.users.len() as u64, "user"))),
        ("denied", counts.denied, "Denied", share(counts.denied)),
        ("monitored", counts.monitored, "Would be denied", "in monitor mode".into()),
        ("", summary.masked, "Credentials", "requests masked".into()),
        ("", events(RecordKind::SessionOpened), "Sessions opened", counted(events(RecordKind::Policy), "policy event")),
        ("", events(RecordKind::AuthFailed), "Failed sign-ins", counted(events(RecordKind::Refused), "other refusal")),
    ];
    let figure = |(class, count, name, aside)| {
        html!("<div><strong class=\"{}\">{}</strong>{}<small>{}</small></div>", class, HumanCount(count), name, aside)
    };
    html!("<div class=figures>{}</div>", figures.into_iter().map(figure).collect::<Html>())
}

fn over_time(summary: &Summary) -> Html {
    if summary.period.is_none() {
        return html!("<p class=empty>There were no requests.</p>");
    }
    html!(
        "<p class=legend><b class=allowed></b>Allowed<b class=monitored></b>Would be denied<b class=denied></b>Denied</p>{}",
        summary.chart.render()
    )
}

fn ranking(title: &str, about: &str, ranking: &Ranking, empty: &str) -> Html {
    let top = ranking.top(8);
    let Some((_, most)) = top.first() else {
        return html!("<section><h2>{}</h2><p>{}</p><p class=empty>{}</p></section>", title, about, empty);
    };
    let rows = top.iter().map(|(name, counts)| {
        let bar = segments(*counts, most.total(), "width");
        html!(
            "<tr><th title=\"{0}\">{0}</th><td><div class=bar>{1}</div></td><td>{2}</td></tr>",
            name,
            bar,
            HumanCount(counts.total())
        )
    });
    html!(
        "<section><h2>{}</h2><p>{}</p><table class=ranking>{}</table></section>",
        title,
        about,
        rows.collect::<Html>()
    )
}

fn chains(verification: Result<&Verification, &str>) -> Html {
    let body = match verification {
        Err(why) => html!("<p>The chains were not checked: {}.</p>", why),
        Ok(result) => {
            let rows = result.chains.iter().map(|chain| {
                let (class, state) = if chain.problems.is_empty() { ("good", "Intact") } else { ("bad", "Broken") };
                let notes: Vec<_> = chain.problems.iter().map(ToString::to_string).chain(chain.remarks()).collect();
                html!(
                    "<tr><td>{}</td><td><code>{}</code></td><td>{}</td><td><span class=\"badge {}\">{}</span></td><td>{}</td></tr>",
                    chain.replica,
                    chain.id,
                    HumanCount(chain.records),
                    class,
                    state,
                    notes.join("; "),
                )
            });
            html!(
                "<p>Each replica links its records by hash and signs them, so that a change or a deletion shows.</p>\
                 <div class=scroll><table class=chains><tr><th>Replica<th>Chain<th>Records<th>State<th>Details</tr>{}</table></div>{}",
                rows.collect::<Html>(),
                result.extent().iter().map(|note| html!("<p class=note>{}</p>", note)).collect::<Html>(),
            )
        }
    };
    html!("<section id=chains><h2>Is the log whole?</h2>{}</section>", body)
}

fn denials(summary: &Summary) -> Html {
    let mut listed: Vec<_> = summary.denials.iter().chain(&summary.monitored_denials).collect();
    if listed.is_empty() {
        return html!("<section><h2>Denials</h2><p class=empty>Nothing was denied.</p></section>");
    }
    listed.sort_by_key(|(when, _)| std::cmp::Reverse(*when));
    let all = summary.counts.denied + summary.counts.monitored;
    let about = match listed.len() as u64 {
        shown if shown < all => {
            format!("The latest {} of {}; sandgate audit search lists them all.", HumanCount(shown), HumanCount(all))
        }
        _ => "Newest first.".into(),
    };
    let rules: BTreeSet<_> = listed.iter().map(|(_, denial)| &denial.rule).collect();
    let rows = listed.iter().map(|((time, _), denial)| {
        html!(
            "<details data-rule=\"{0}\" data-mode={1}><summary><time>{2}</time><span>{3}</span>\
             <span><b class={1} title={1}></b>{0}</span><code>{4}</code></summary><pre>\n{5}</pre><dl>{6}</dl></details>",
            denial.rule,
            if denial.enforced { "denied" } else { "monitored" },
            time.strftime("%-d %b %T"),
            denial.user,
            shortened(&denial.what, 120),
            denial.what,
            denial.facts.iter().map(|(name, value)| html!("<dt>{}<dd>{}", name, value)).collect::<Html>(),
        )
    });
    html!(
        "<section><h2>Denials</h2><p>{} Open one for the whole command and the reason.</p>\
         <div id=controls hidden><input id=text type=search placeholder=\"Filter by user, session, command…\" aria-label=Filter>\
         <select id=rule aria-label=Rule><option value=\"\">All rules{}</select>\
         <select id=mode aria-label=Mode><option value=\"\">Denied or would be<option value=denied>Denied\
         <option value=monitored>Would be denied</select><output id=shown></output></div><div id=denials>{}</div></section>",
        about,
        rules.iter().map(|rule| html!("<option value=\"{0}\">{0}", rule)).collect::<Html>(),
        rows.collect::<Html>(),
    )
}
