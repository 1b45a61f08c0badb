//! Whichever way a router and a runtime read an accepted path, policies have seen the file that they open.

use sandgate::http::path;
use sandgate_effects::{StoredFiles, analyze};
use sandgate_model::Operation;

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(route) = path::of_route(&text) {
        assert!(path::of_route(&route).is_ok_and(|again| again == route));
    }
    path::of_upload(Some(&text)).ok();
    let Ok(accepted) = path::of_file(&text) else { return };
    let download = Operation::Download { path: accepted.clone() };
    let seen = analyze(&download, crate::SITE, &StoredFiles::new()).expect("a path is no error").effects.files;
    let sent = path::of_file(&path::encode_file(&accepted).to_string()).expect("what is sent is accepted");
    let collapsed = as_url(sent.split(['?', '#']).next().unwrap_or_default());
    for arrived in [sent.as_str(), &collapsed] {
        let rerooted = format!("/workspace/{arrived}");
        for opened in [if arrived.starts_with('/') { arrived } else { &rerooted }, &rerooted].map(as_file) {
            assert!(seen.iter().any(|file| file.path == opened), "{opened} is not among {seen:?}");
        }
    }
}

/// An empty segment counts in a URL, and none may lead out of the endpoint.
fn as_url(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').filter(|segment| *segment != ".") {
        match segment {
            ".." => _ = kept.pop().expect("the path stays below its endpoint"),
            _ => kept.push(segment),
        }
    }
    kept.join("/")
}

fn as_file(path: &str) -> String {
    let named: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    format!("/{}", as_url(&named.join("/")))
}
