//! Text that is only partly known: a word, a variable's value, or what flows through a pipe.

use std::borrow::Cow;
use std::rc::Rc;

use super::{Certainty, Word, paths};

// The markers are Unicode noncharacters. Text from the caller passes through `without_markers` first.

/// Stands for any text.
pub const UNKNOWN: char = '\u{FDD0}';
/// Stands for a name or a number: no option, no space and no shell syntax.
pub const PLAIN: char = '\u{FDD1}';
/// What follows is likely, but not certain. Paths take it as it is, and all else as unknown.
pub const GUESS: char = '\u{FDD2}';
const MARKERS: [char; 3] = [UNKNOWN, PLAIN, GUESS];

/// In `sources`, stands for unknown text that no run wrote.
pub const ELSEWHERE: u32 = u32::MAX;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text {
    pub text: String,
    /// It is a shell pattern, and stands for its matches.
    pub glob: bool,
    /// It may turn out to be any number of words.
    pub spread: bool,
    /// The command itself makes up an unknown part, which may therefore be shell code. The sandbox's environment and
    /// the names of its files are unknown too, but not wild.
    pub wild: bool,
    /// The runs whose output is in it, sorted.
    pub sources: Vec<u32>,
    pub origin: Option<Rc<Origin>>,
}

#[derive(Debug, PartialEq)]
pub enum Origin {
    /// The text names files that a search turned up.
    Found(Selection),
    /// The text names a pipe with this content, as `<(…)` does.
    Pipe(Text),
}

/// Which of the files below some folders are meant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub roots: Vec<Text>,
    pub includes: Vec<String>,
    pub excludes: Vec<String>,
    pub excluded_folders: Vec<String>,
    /// More than names decides, so no file is certainly among them.
    pub partial: bool,
}

impl Text {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A value from the sandbox's environment.
    pub fn ambient() -> Self {
        Self { sources: vec![ELSEWHERE], ..Self::new(UNKNOWN) }
    }

    /// A value that the command computes in a way that is not followed.
    pub fn wild() -> Self {
        Self { wild: true, ..Self::ambient() }
    }

    /// Unknown text that was made from this one.
    pub fn obscured(&self) -> Self {
        Self { wild: true, sources: self.sources.clone(), ..Self::new(UNKNOWN) }
    }

    /// A piece or a rewriting of this text.
    pub fn derive(&self, text: impl Into<String>) -> Self {
        let text = text.into();
        let known = is_known(&text);
        Self {
            glob: self.glob && has_glob(&text),
            spread: self.spread && !known,
            wild: self.wild && !known,
            sources: self.sources.clone(),
            origin: self.origin.clone().filter(|_| text.trim_end() == self.text.trim_end()),
            text,
        }
    }

    pub fn literal(&self) -> Option<&str> {
        is_known(&self.text).then_some(&self.text)
    }

    /// The text up to its first unknown part.
    pub fn prefix(&self) -> &str {
        self.literal().or_else(|| self.text.split(MARKERS).next()).unwrap_or_default()
    }

    /// The two sides of `name=value`, if the name is known.
    pub fn name_and_value(&self) -> Option<(&str, Text)> {
        let (name, _) = self.prefix().split_once('=')?;
        Some((name, self.derive(&self.text[name.len() + 1..])))
    }

    pub fn selection(&self) -> Option<&Selection> {
        match self.origin.as_deref() {
            Some(Origin::Found(selection)) => Some(selection),
            _ => None,
        }
    }

    pub fn pipe(&self) -> Option<&Text> {
        match self.origin.as_deref() {
            Some(Origin::Pipe(content)) => Some(content),
            _ => None,
        }
    }

    pub fn push_str(&mut self, text: &str) {
        if !matches!(text, "" | "\n") {
            self.origin = None;
        }
        self.text.push_str(text);
    }

    pub fn push(&mut self, other: &Text) {
        let first = self.text.is_empty();
        self.push_str(&other.text);
        if first {
            self.origin.clone_from(&other.origin);
        }
        self.glob |= other.glob;
        self.spread |= other.spread;
        self.wild |= other.wild;
        self.add_sources(&other.sources);
    }

    pub fn add_sources(&mut self, sources: &[u32]) {
        if !sources.is_empty() {
            self.sources.extend(sources);
            self.sources.sort();
            self.sources.dedup();
        }
    }

    pub fn join(texts: &[Text], separator: &str) -> Self {
        let mut joined = Self::default();
        for (index, text) in texts.iter().enumerate() {
            joined.push_str(if index > 0 { separator } else { "" });
            joined.push(text);
        }
        joined
    }

    /// The runs among its sources.
    pub fn runs(&self) -> Vec<u32> {
        self.sources.iter().copied().filter(|source| *source != ELSEWHERE).collect()
    }

    /// The word as policies see it.
    pub fn to_word(&self) -> Word {
        if is_known(&self.text) {
            return Word { text: self.text.clone(), certainty: Certainty::Literal };
        }
        let certainty = match (self.spread, self.text.contains([UNKNOWN, GUESS])) {
            (true, _) => Certainty::AnyWords,
            (false, true) => Certainty::OneWord,
            (false, false) => Certainty::Plain,
        };
        Word { text: self.prefix().into(), certainty }
    }

    pub fn is_url(&self) -> bool {
        self.text.starts_with("https://") || self.text.starts_with("http://")
    }

    /// Whether it names the same path from any directory. One that starts with an unknown part is taken to.
    pub fn is_absolute(&self) -> bool {
        self.text.trim_start_matches(GUESS).starts_with(['/', UNKNOWN, PLAIN])
    }

    /// The absolute path that it names, as seen from `directory`.
    pub fn to_path(&self, directory: &str) -> String {
        if is_known(&self.text) {
            return paths::resolve(directory, &self.text);
        }
        let path = self.text.replace(GUESS, "").replace([UNKNOWN, PLAIN], paths::UNKNOWN);
        paths::resolve(if self.is_absolute() { "/" } else { directory }, &path)
    }
}

pub fn is_known(text: &str) -> bool {
    text.is_ascii() || !text.contains(MARKERS)
}

pub fn without_markers(text: &str) -> Cow<'_, str> {
    if is_known(text) { text.into() } else { text.replace(MARKERS, "\u{FFFD}").into() }
}

pub fn has_glob(text: &str) -> bool {
    let mut rest = text.bytes().skip_while(|byte| !matches!(byte, b'*' | b'?' | b'['));
    rest.next().is_some_and(|first| first != b'[' || rest.any(|byte| matches!(byte, b'*' | b'?' | b']')))
}

/// What follows the last slash, trailing slashes aside.
pub fn base_name(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    &path[path.bytes().rposition(|byte| byte == b'/').map_or(0, |slash| slash + 1)..]
}
