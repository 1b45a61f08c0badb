//! Whether an operation touches the path that a search asks for.

use globset::{Glob, GlobMatcher};
use sandgate_model::Access;

use crate::record::{DecisionRecord, FileRecord};

/// The characters that make a name a pattern. `…` stands for a part that the analysis could not know.
pub(super) const WILDCARDS: [char; 4] = ['*', '?', '[', '…'];

/// An absolute path with everything below it, a name anywhere in a path, or a glob.
pub(super) struct PathQuery {
    text: String,
    glob: Option<GlobMatcher>,
}

impl PathQuery {
    pub fn new(path: &str) -> Result<Self, globset::Error> {
        let text = match path.trim_start_matches("./").trim_end_matches('/') {
            "" if path.starts_with('/') => "/",
            text => text,
        };
        let pattern = if text.starts_with('/') { text.into() } else { format!("**/{text}") };
        let glob = text.contains(['*', '?']).then(|| Glob::new(&pattern)).transpose()?;
        Ok(Self { text: text.into(), glob: glob.map(|glob| glob.compile_matcher()) })
    }

    /// The text that a record holds if it names the path outright.
    pub fn literal(&self) -> Option<&str> {
        self.glob.is_none().then_some(&self.text)
    }

    /// Whether `path` itself is wanted.
    pub fn names(&self, path: &str) -> bool {
        let is_below = |path: &str| {
            let rest = path.strip_prefix(self.text.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        match &self.glob {
            Some(glob) => glob.is_match(path),
            None if self.text.starts_with('/') => is_below(path),
            None => is_below(path) || path.match_indices('/').any(|(at, _)| is_below(&path[at + 1..])),
        }
    }

    /// Whether `file` is wanted, or is a pattern or a folder that may cover what is wanted.
    pub fn is_touched(&self, file: &FileRecord<'_>, decision: &DecisionRecord<'_>) -> bool {
        if self.names(&file.path) {
            return true;
        }
        let touched: Vec<_> = names_in(&file.path).collect();
        let covers = |root: &str| {
            let wanted: Vec<_> = names_in(root).chain(names_in(&self.text)).collect();
            let reaches = touched.len() >= wanted.len() || descends_to(file, wanted[wanted.len() - 1]);
            reaches && touched.iter().zip(&wanted).all(|(touched, wanted)| may_be(touched, wanted))
        };
        if self.text.starts_with('/') {
            return covers("");
        }
        // Any folder may hold any name. To keep results useful, a folder or a bare `*` counts only where the name
        // would be without a folder before it: in the workspace or in the home folder.
        let wanted: Vec<_> = names_in(&self.text).collect();
        let spells = |part: &[&str]| {
            let is_specific = |name: &str| !name.trim_matches(WILDCARDS).is_empty();
            part.iter().zip(&wanted).all(|(touched, wanted)| is_specific(touched) && may_be(touched, wanted))
        };
        let is_included = |name: &str| !file.includes.is_empty() && descends_to(file, name);
        covers(&decision.workspace)
            || covers(&decision.home)
            || touched.windows(wanted.len().max(1)).any(spells)
            || matches!(wanted[..], [name] if is_included(name))
    }
}

fn names_in(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !name.is_empty())
}

/// Whether the content of a file called `name` is touched when it is below the folder `file`.
fn descends_to(file: &FileRecord<'_>, name: &str) -> bool {
    let is_included = file.includes.is_empty() || file.includes.iter().any(|pattern| overlap(pattern, name));
    let is_excluded = file.excludes.iter().any(|pattern| glob_matches(pattern, name));
    file.recursive && file.access != Access::Name && is_included && !is_excluded
}

/// Whether the shell may expand `touched` to `wanted`. It matches a leading dot only with a dot.
fn may_be(touched: &str, wanted: &str) -> bool {
    let skips_dot = wanted.starts_with('.') && touched.starts_with(['*', '?', '[']);
    touched != "…" && !skips_dot && overlap(touched, wanted)
}

/// Whether some name matches both. Two patterns are compared by their fixed starts and ends.
fn overlap(pattern: &str, wanted: &str) -> bool {
    fn fixed_ends(pattern: &str) -> (&str, &str) {
        let start = pattern.split(WILDCARDS).next().unwrap_or_default();
        (start, pattern.rsplit(['*', '?', ']', '…']).next().unwrap_or_default())
    }
    match (pattern.contains(WILDCARDS), wanted.contains(['*', '?'])) {
        (_, false) => glob_matches(pattern, wanted),
        (false, true) => glob_matches(wanted, pattern),
        (true, true) => {
            let (start, end) = fixed_ends(pattern);
            let (other_start, other_end) = fixed_ends(wanted);
            (start.starts_with(other_start) || other_start.starts_with(start))
                && (end.ends_with(other_end) || other_end.ends_with(end))
        }
    }
}

fn glob_matches(pattern: &str, name: &str) -> bool {
    // Compiling is slow, and the fixed start rules out most names.
    let Some((start, _)) = pattern.split_once(WILDCARDS) else { return pattern == name };
    name.starts_with(start)
        && Glob::new(&pattern.replace('…', "*")).is_ok_and(|glob| glob.compile_matcher().is_match(name))
}
