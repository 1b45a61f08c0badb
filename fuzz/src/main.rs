//! One libFuzzer binary for all targets; `FUZZ_TARGET` chooses. Nothing that it generates is ever executed.

#![no_main]

mod audit;
mod paths;
mod requests;
mod sandboxd;

use std::sync::LazyLock;

use sandgate_effects::Site;

const SITE: Site = Site { workspace: "/workspace", home: "/home/sandbox" };

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("audit") => audit::check,
    Ok("paths") => paths::check,
    Ok("requests") => requests::check,
    Ok("sandboxd") => sandboxd::check,
    _ => panic!("FUZZ_TARGET must be audit, paths, requests or sandboxd"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
