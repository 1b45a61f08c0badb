//! Any text gives an error, or effects that policies can rely on.

use sandgate_effects::{self as effects, secrets};

pub fn check(input: &[u8]) {
    let script = String::from_utf8_lossy(input);
    effects::unwrap_shell(&script);
    let Ok(found) = effects::of_script(&script, crate::SITE) else { return };
    for file in &found.files {
        let mut segments = file.path.strip_prefix('/').expect("an absolute path").split('/');
        assert!(file.path == "/" || segments.all(|name| !matches!(name, "" | "." | "..")), "{file:?}");
    }
    let pipes = found.runs.iter().flat_map(|run| &run.piped_from);
    let mut indices = pipes.chain(found.hidden.iter().flat_map(|hidden| &hidden.sources));
    assert!(indices.all(|index| (*index as usize) < found.runs.len()));
    assert_eq!(found.secrets.is_empty(), secrets::mask(&script) == script);
}
