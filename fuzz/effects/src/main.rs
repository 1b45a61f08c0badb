//! Any text gives an error, or effects that policies can rely on. Nothing that is generated here is ever executed.

#![no_main]

mod grammar;

use sandgate_effects::{Error, Report, Site, StoredFiles, analyze, analyze_quickly, secrets, unwrap_shell};
use sandgate_model::Operation;

const SITE: Site = Site { workspace: "/workspace", home: "/home/sandbox" };

// Mutated bytes rarely form deep, valid scripts, so each input also chooses a script from the grammar.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(&String::from_utf8_lossy(input));
    check(&grammar::script(input));
});

fn check(script: &str) {
    unwrap_shell(script);
    let operation = Operation::script(script);
    let result = analyze(&operation, SITE, &StoredFiles::new());
    assert_ne!(result.as_ref().err(), Some(&Error::Crashed), "{script}");
    if let Some(quick) = analyze_quickly(&operation, SITE) {
        assert_eq!(quick.map(|report| report.effects), result.clone().map(|report| report.effects), "{script}");
    }
    if let Ok(report) = result {
        check_report(&report);
        assert_eq!(report.effects.secrets.is_empty(), secrets::find(script.as_bytes()).is_empty());
    }
    let stored = StoredFiles::from([("/workspace/stored.sh".into(), Some(script.as_bytes().into()))]);
    check_report(&analyze(&Operation::script("sh stored.sh"), SITE, &stored).expect("a stored script is no error"));
}

fn check_report(report: &Report) {
    let effects = &report.effects;
    for path in effects.files.iter().map(|file| &file.path).chain(&report.unread_scripts) {
        let mut names = path.strip_prefix('/').expect("an absolute path").split('/');
        assert!(path == "/" || names.all(|name| !matches!(name, "" | "." | "..")), "{path}");
    }
    let pipes = effects.runs.iter().flat_map(|run| &run.piped_from);
    let mut indices = pipes.chain(effects.hidden.iter().flat_map(|hidden| &hidden.sources));
    assert!(indices.all(|index| (*index as usize) < effects.runs.len()));
}
