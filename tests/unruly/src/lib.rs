//! Does what the command says, as in `: print 100`.

use std::{collections::BTreeMap, hint::black_box, sync::Mutex};

use sandgate_policy::{Action, Actions, Context, Denial, Example, Interests, Pair, Policy, Request};
use wasi::{cli, clocks::monotonic_clock, filesystem::preopens, random::random, sockets::instance_network};

wit_bindgen::generate!({ path: "wasi.wit", generate_all });

/// Every tenant and command that this instance has seen.
static SEEN: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Unruly {
    /// A word to deny.
    deny: String,
    labels: BTreeMap<String, String>,
    /// What to do while taking the settings.
    start: String,
    /// How many examples to give.
    examples: usize,
    /// What each example orders.
    example: Option<String>,
}

impl Policy for Unruly {
    const NAME: &str = "unruly";
    const VERSION: &str = "0.1.0";
    const SUMMARY: &str = "Misbehaves on request";
    const SETTINGS_SCHEMA: &str = r#"{
        "additionalProperties": false,
        "properties": {"deny": {"type": "string"}, "example": {}, "examples": {}, "labels": {}, "start": {}}
    }"#;

    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        obey(&settings.start).map_or(Ok(settings), Err)
    }

    fn interests(&self) -> Interests {
        Interests { actions: Actions::EXECUTE, sessions: true, ..Interests::default() }
    }

    fn examples(&self) -> Vec<Example> {
        vec![
            Example {
                command: format!(": {}", self.example.as_deref().unwrap_or("behave")),
                scope: Vec::new(),
                marks: Vec::new(),
                rule: "said".into(),
                denied: false
            };
            self.examples
        ]
    }

    fn check(&self, request: &Request) -> Result<(), Denial> {
        let Action::Execute(command) = &request.action else { return Ok(()) };
        let order = command.script.trim_start_matches(": ");
        let mut seen = SEEN.lock().unwrap();
        if seen.len() < 100 {
            seen.push(format!("{} {order}", request.context.tenant));
        }
        let message = match order {
            "tell" => Some(seen.join(", ")),
            _ if order == self.deny => Some(format!("{order} is denied")),
            _ => obey(order),
        };
        message.map_or(Ok(()), |message| Err(Denial { rule: "said".into(), message }))
    }

    fn open_session(&self, _: &Context) -> Result<Vec<Pair>, Denial> {
        Ok(self.labels.iter().map(|(key, value)| Pair { key: key.clone(), value: value.clone() }).collect())
    }
}

/// Returns what to deny with, if anything.
fn obey(order: &str) -> Option<String> {
    let (verb, amount) = order.split_once(' ').unwrap_or((order, ""));
    let amount: usize = amount.parse().unwrap_or_default();
    match verb {
        "loop" => loop {
            black_box(());
        },
        "work" => (0..amount).for_each(|step| _ = black_box(step)),
        "recurse" => _ = recurse(0),
        "trap" => panic!(),
        "grow" => _ = core::arch::wasm32::memory_grow(0, amount * 16),
        "sleep" => _ = monotonic_clock::subscribe_duration(u64::MAX),
        "files" => assert!(!preopens::get_directories().is_empty()),
        "network" => _ = instance_network::instance_network(),
        "environment" => assert!(!cli::environment::get_environment().is_empty()),
        "handles" => (0..amount).for_each(|_| std::mem::forget(cli::stderr::get_stderr())),
        "print" => _ = cli::stderr::get_stderr().write(&vec![b'x'; amount]),
        "flush" => _ = cli::stderr::get_stderr().blocking_flush(),
        "random" => _ = random::get_random_bytes(amount as u64),
        "say" => return Some("x".repeat(amount)),
        "escape" => return Some("one\ntwo\x1b[2J".into()),
        "dice" => return Some(format!("{:?} at {}", random::get_random_bytes(8), monotonic_clock::now())),
        _ => {}
    }
    None
}

#[expect(unconditional_recursion)]
#[inline(never)]
fn recurse(depth: u64) -> u64 {
    monotonic_clock::now() + recurse(depth + 1).rotate_left(1)
}

sandgate_policy::export!(Unruly);
