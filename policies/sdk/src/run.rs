//! Questions about a run whose words may not all be known.

use crate::{Certainty, Flag, Glob, Run, Word};

/// Longer than the URLs and paths that settings spell out.
const LONGEST_PREFIX: usize = 1024;

/// An answer about words that may be computed when the command runs. `min` is "and", and `max` is "or".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// It depends on a word that is not known. Deny on this, and grant nothing on it.
    Maybe,
    Yes,
}

impl Match {
    pub fn any(answers: impl IntoIterator<Item = Self>) -> Self {
        answers.into_iter().max().unwrap_or(Self::No)
    }
}

impl std::ops::Not for Match {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

impl Word {
    /// The whole word, when it is known.
    pub fn literal(&self) -> Option<&str> {
        (self.certainty == Certainty::Literal).then_some(&self.text)
    }

    /// Whether the word matches. Of an unquoted expansion, this tests the first word alone.
    pub fn matches(&self, glob: &Glob) -> Match {
        if let Some(text) = self.literal() {
            return if glob.matches(text) { Match::Yes } else { Match::No };
        }
        let starts_plain = self.certainty == Certainty::Plain && self.text.is_empty();
        // Comparing patterns is slow, and knowing less of the word can only turn an answer into `Maybe`.
        let known = &self.text[..self.text.floor_char_boundary(LONGEST_PREFIX)];
        match Glob::prefix(known) {
            _ if starts_plain && (glob.starts_with('-') || glob.starts_with('+')) => Match::No,
            possible if glob.covers(&possible) => Match::Yes,
            possible if glob.overlaps(&possible) => Match::Maybe,
            _ => Match::No,
        }
    }

    pub fn matches_any(&self, globs: &[Glob]) -> Match {
        Match::any(globs.iter().map(|glob| self.matches(glob)))
    }

    /// Whether it may turn into several words.
    pub fn may_split(&self) -> bool {
        self.certainty == Certainty::AnyWords
    }

    /// Whether it is not known and may start with a dash.
    pub fn may_be_option(&self) -> bool {
        matches!(self.certainty, Certainty::OneWord | Certainty::AnyWords)
            && (self.text.is_empty() || self.text.starts_with('-'))
    }
}

impl Run {
    /// The subcommand's words, then the operands.
    pub fn positionals(&self) -> impl Iterator<Item = &Word> + Clone {
        self.subcommand.iter().chain(&self.operands)
    }

    /// Each use of an option, by any of its full spellings.
    pub fn flags<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Flag> {
        self.options.iter().filter(move |flag| flag.names.iter().any(|spelling| spelling == name))
    }

    /// Whether a word that is not known may turn out to be an option.
    ///
    /// An unquoted value before the subcommand, as in `git -C $dir push`, is taken to be that one value.
    pub fn may_hide_flags(&self) -> bool {
        let open = self.arguments.iter().take_while(|word| word.literal() != Some("--")).count();
        // Positionals leave out options' values, as in `-m "$message"`; those after `--` are no options either.
        let closed = self.arguments.len().saturating_sub(open + 1);
        let exposed = self.positionals().count().saturating_sub(closed);
        let mut own = self.arguments[..open]
            .iter()
            .skip_while(|word| self.subcommand.first().is_some_and(|first| first != *word));
        own.any(Word::may_split) || self.positionals().take(exposed).any(Word::may_be_option)
    }
}
