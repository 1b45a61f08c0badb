//! Shell patterns. A command may hold a pattern too, so two patterns can be compared with each other.

use std::{fmt, str::Chars};

use serde::{Deserialize, Deserializer, de};

/// A pattern with `*`, `?`, `[a-z]`, `[!a-z]` and backslash escapes. `*` matches any text, slashes included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob {
    source: String,
    tokens: Vec<Token>,
    /// It matches its source and nothing else, as most names do.
    verbatim: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    Char(char),
    Class { negated: bool, ranges: Vec<(char, char)> },
    Star,
}

const ANY: Token = Token::Class { negated: true, ranges: Vec::new() };

impl Token {
    fn accepts(&self, c: char) -> bool {
        match self {
            Self::Char(own) => *own == c,
            Self::Class { negated, ranges } => ranges.iter().any(|&(low, high)| (low..=high).contains(&c)) != *negated,
            Self::Star => true,
        }
    }

    /// Two classes are taken to share a character.
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Char(c), token) | (token, Self::Char(c)) => token.accepts(*c),
            _ => true,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match other {
            Self::Char(c) => self.accepts(*c),
            Self::Class { .. } => self == other || *self == ANY,
            Self::Star => false,
        }
    }
}

impl Glob {
    pub fn new(pattern: &str) -> Self {
        let mut tokens = Vec::new();
        let mut rest = pattern.chars();
        // Once a class is found unclosed so is every later one, and looking again would be quadratic.
        let mut may_close = true;
        while let Some(c) = rest.next() {
            tokens.push(match c {
                '*' => Token::Star,
                '?' => ANY,
                '\\' => Token::Char(rest.next().unwrap_or(c)),
                '[' if may_close => class(&mut rest).unwrap_or_else(|| {
                    may_close = false;
                    Token::Char(c)
                }),
                _ => Token::Char(c),
            });
        }
        Self { source: pattern.into(), tokens, verbatim: !pattern.bytes().any(is_wildcard) }
    }

    /// Matches `text` and nothing else.
    pub fn literal(text: &str) -> Self {
        Self { source: text.into(), tokens: text.chars().map(Token::Char).collect(), verbatim: true }
    }

    /// Matches whatever starts with `text`.
    pub fn prefix(text: &str) -> Self {
        let mut glob = Self::literal(text);
        glob.tokens.push(Token::Star);
        glob.verbatim = false;
        glob
    }

    /// A pattern from settings, where braces would silently match nothing.
    pub fn from_setting(pattern: &str) -> Result<Self, String> {
        let braced = pattern.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
        if braced.is_some_and(|(inside, _)| inside.contains(',')) {
            return Err(format!("`{pattern}` uses braces, which patterns do not have; list each alternative"));
        }
        Ok(Self::new(pattern))
    }

    /// Makes its ASCII letters match in either case.
    pub fn ignore_case(&mut self) {
        self.verbatim = false;
        for token in &mut self.tokens {
            if let Token::Char(c) = *token {
                let ranges = [c.to_ascii_lowercase(), c.to_ascii_uppercase()].map(|c| (c, c)).into();
                *token = Token::Class { negated: false, ranges };
            }
        }
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// Whether [`Glob::as_str`] is all that it matches.
    pub fn is_literal(&self) -> bool {
        self.verbatim
    }

    /// Whether every match starts with `c`.
    pub fn starts_with(&self, c: char) -> bool {
        self.tokens.first() == Some(&Token::Char(c))
    }

    pub fn matches(&self, text: &str) -> bool {
        if self.verbatim { self.source == text } else { self.consumes(text.chars(), |token, c| token.accepts(c)) }
    }

    /// Whether this certainly matches everything that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        self.consumes(other.tokens.iter(), Token::covers)
    }

    /// Whether some text matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.verbatim {
            return other.matches(&self.source);
        }
        // reached[i]: some text takes this pattern to token i, and the other to the token in hand.
        let mut reached = vec![false; self.tokens.len() + 1];
        reached[0] = true;
        for theirs in other.tokens.iter().map(Some).chain([None]) {
            let their_star = theirs == Some(&Token::Star);
            for (i, ours) in self.tokens.iter().enumerate() {
                reached[i + 1] |= reached[i] && (their_star || *ours == Token::Star);
            }
            let Some(theirs) = theirs.filter(|_| !their_star) else { continue };
            for i in (0..reached.len()).rev() {
                let stays = reached[i] && self.tokens.get(i) == Some(&Token::Star);
                reached[i] = stays || (i > 0 && reached[i - 1] && self.tokens[i - 1].overlaps(theirs));
            }
            if !reached.contains(&true) {
                return false;
            }
        }
        reached[self.tokens.len()]
    }

    /// Greedy matching that only ever returns to the latest star.
    fn consumes<I: Iterator<Item: Copy> + Clone>(
        &self,
        mut items: I,
        accepts: impl Fn(&Token, I::Item) -> bool,
    ) -> bool {
        let mut position = 0;
        let mut latest_star: Option<(usize, I)> = None;
        loop {
            let token = self.tokens.get(position);
            position += 1;
            if token == Some(&Token::Star) {
                latest_star = Some((position, items.clone()));
                continue;
            }
            match (token, items.next()) {
                (token, None) => return token.is_none(),
                (Some(token), Some(item)) if accepts(token, item) => continue,
                _ => {}
            }
            let Some((after_star, resume)) = &mut latest_star else { return false };
            resume.next();
            (position, items) = (*after_star, resume.clone());
        }
    }
}

pub(crate) fn is_wildcard(byte: u8) -> bool {
    matches!(byte, b'*' | b'?' | b'[' | b'\\')
}

/// Reads what follows a `[`. Leaves `rest` alone when the class is not closed.
fn class(rest: &mut Chars) -> Option<Token> {
    let text = rest.as_str();
    let body = text.strip_prefix(['!', '^']).unwrap_or(text);
    let negated = body.len() < text.len();
    if body.starts_with("[:")
        && let Some((_, after)) = body.split_once(":]]")
    {
        *rest = after.chars();
        return Some(ANY);
    }
    let (end, _) = body.char_indices().skip(1).find(|&(_, c)| c == ']')?;
    let members: Vec<char> = body[..end].chars().collect();
    let mut members = members.as_slice();
    let mut ranges = Vec::new();
    while let [low, '-', high, tail @ ..] | [low @ high, tail @ ..] = members {
        ranges.push((*low, *high));
        members = tail;
    }
    *rest = body[end + 1..].chars();
    Some(Token::Class { negated, ranges })
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl<'de> Deserialize<'de> for Glob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_setting(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::Glob;

    /// Every string of up to `length` of these pieces.
    fn strings(pieces: &[&str], length: usize) -> Vec<String> {
        let mut all = vec![String::new()];
        for _ in 0..length {
            let longer = all.iter().flat_map(|start| pieces.iter().map(move |piece| format!("{start}{piece}")));
            all = longer.chain([String::new()]).collect();
        }
        all
    }

    #[test]
    fn patterns_match_as_in_a_shell() {
        for (pattern, text, expected) in [
            ("*.pem", "a.b.pem", true),
            ("*.pem", "a.pem.txt", false),
            ("a*b*c", "abcbc", true),
            ("?é", "éé", true),
            ("?", "", false),
            ("[a-c]x", "bx", true),
            ("[!a-c]x", "bx", false),
            ("[]a]", "]", true),
            ("[a-]", "-", true),
            ("[[:alpha:]]x", "ax", true),
            ("[ab", "[ab", true),
            (r"\*", "*", true),
            (r"\*", "a", false),
        ] {
            assert_eq!(Glob::new(pattern).matches(text), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn comparing_patterns_agrees_with_trying_every_text() {
        let texts = strings(&["a", "b", "c"], 6);
        let globs = strings(&["a", "b", "?", "*"], 3).into_iter().map(|pattern| Glob::new(&pattern));
        let matched: Vec<(Vec<bool>, Glob)> =
            globs.map(|glob| (texts.iter().map(|text| glob.matches(text)).collect(), glob)).collect();
        for (ours, a) in &matched {
            for (theirs, b) in &matched {
                let mut pairs = ours.iter().zip(theirs);
                assert_eq!(a.overlaps(b), pairs.clone().any(|(x, y)| *x && *y), "{a} overlaps {b}");
                assert!(!a.covers(b) || pairs.all(|(x, y)| *x || !*y), "{a} covers {b}");
            }
            assert!(a.covers(a));
        }
    }
}
