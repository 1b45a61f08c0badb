//! Any bytes can be read, searched and verified as a log.

use std::{io::Cursor, sync::Arc};

use sandgate_audit::{Filter, filter::Matcher, read::Input, verify::Verifier};

pub fn check(input: &[u8]) {
    let Ok(mut log) = Input::of_stream("input", Cursor::new(input.to_vec()), Arc::new(())) else { return };
    let mut verifier = Verifier::new(Vec::new(), &[]);
    let mut matcher = Matcher::new(&Filter::default()).unwrap();
    while let Ok(true) = log.advance() {
        verifier.feed(&log);
        if let Ok(Some(record)) = matcher.accept(log.line()) {
            record.scope();
        }
    }
    let verification = verifier.finish(false);
    verification.extent();
    verification.chains.iter().for_each(|chain| _ = chain.remarks());
}
