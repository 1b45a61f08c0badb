//! A script reduced to its keywords and operators, which is all that the parser gets to see.
//!
//! Inside words the parser drops commands that a shell would run, and takes many seconds on some (`{{{{…`). So each word
//! becomes a `w` here, and is read from the source when it is expanded.

use std::mem;

use super::heredoc::HereDocument;
use super::lexical::{self, Fault};

/// The parser recurses without a limit on `f() g() h() …`. No real script has two such headers in a row.
const MAX_HEADERS: usize = 8;

pub struct Skeleton<'a> {
    pub text: String,
    /// What each `w` and keyword stands for, in order.
    pub slots: Vec<Slot<'a>>,
    source: &'a str,
    /// Here-documents that await the end of the line, with their slots.
    pending: Vec<(HereDocument, usize)>,
    starts_command: bool,
    /// How many function headers stand before the current command.
    headers: usize,
    /// The keyword `function` awaits its name.
    names_function: bool,
}

pub struct Slot<'a> {
    /// Its offset in the skeleton, and in the source.
    pub at: usize,
    pub origin: usize,
    pub kind: Kind<'a>,
}

pub enum Kind<'a> {
    Word(&'a str),
    /// A word that is a keyword in some places.
    Keyword(&'a str),
    /// `[[ … ]]`, brackets included.
    Test(&'a str),
    /// What stands between `((` and `))`.
    Arithmetic(&'a str),
    HereDocument {
        content: String,
        expands: bool,
    },
    /// The tree holds it now.
    Taken,
}

impl<'a> Skeleton<'a> {
    /// An error comes with the offset of the construct that has no end.
    pub fn of(source: &'a str) -> Result<Self, (Fault, usize)> {
        let (text, slots) = (String::with_capacity(32), Vec::with_capacity(8));
        let (pending, starts_command) = (Vec::new(), true);
        let mut skeleton = Self { text, slots, source, pending, starts_command, headers: 0, names_function: false };
        let mut at = 0;
        while at < source.len() {
            at = skeleton.token(at).map_err(|fault| (fault, at))?;
        }
        Ok(skeleton)
    }

    fn token(&mut self, at: usize) -> lexical::End {
        let (text, length) = match &self.source.as_bytes()[at..] {
            [b'\\', b'\n', ..] => return Ok(at + 2),
            [b'#', ..] => return Ok(lexical::line_end(self.source, at)),
            [b'\n', ..] => return self.line_break(at + 1),
            [b'<', b'<', b'<', ..] => ("<<< ", 3),
            [b'<', b'<', ..] => return self.here_document(at),
            [b'&', b'>', b'>', ..] => ("&>", 3),
            [b'(', b'(', ..] if let Some(end) = lexical::arithmetic_end(self.source, at)? => {
                self.expression(at, Kind::Arithmetic(&self.source[at + 2..end - 2]));
                return Ok(end);
            }
            [b'(', ..] if !self.starts_command && !self.may_open(at) => return Err(Fault::Misplaced),
            [b'(', ..] => ("( ", 1),
            [b'<' | b'>', b'(', ..] => return self.word(at),
            [b' ' | b'\t', ..] if self.text.ends_with([' ', '\n']) => return Ok(at + 1),
            [b' ' | b'\t', ..] => (" ", 1),
            [byte, ..] if lexical::is_separator(*byte) => (&self.source[at..=at], 1),
            _ => return self.word(at),
        };
        self.text.push_str(text);
        if matches!(text, ";" | "&" | "|") {
            self.headers = 0;
        }
        if text != " " {
            self.starts_command = !self.follows_redirect();
        }
        Ok(at + length)
    }

    fn word(&mut self, at: usize) -> lexical::End {
        let negates = self.starts_command && self.source[at..].starts_with("!(");
        let end = if negates { at + 1 } else { lexical::word_end(self.source, at)? };
        let mut word = &self.source[at..end];
        while let Some(joined) = word.strip_suffix("\\\n") {
            word = joined;
        }
        let rest = &self.source[end + self.source[end..].bytes().take_while(|byte| b" \t".contains(byte)).count()..];
        let redirects = self.source[end..].starts_with(['<', '>']) && !self.follows_redirect();
        let has_operand = rest.bytes().next().is_some_and(|next| !lexical::is_separator(next) && next != b'#');
        let defines = self.starts_command && word == "function" && has_operand && !self.names_function;
        let is_function_name = mem::replace(&mut self.names_function, defines);
        self.headers += usize::from(defines || self.ends_with(&["(", ")"]));
        match word {
            _ if self.headers > MAX_HEADERS => return Err(Fault::TooDeep),
            _ if splits_a_name(word) => return Err(Fault::Ambiguous),
            // It becomes `name()`, after which alone the parser takes any compound command.
            _ if defines => {}
            _ if is_function_name && !is_empty_parentheses(rest) => {
                self.slot(at, "w", Kind::Word(word));
                self.text.push_str("( ) ");
                self.starts_command = true;
                return Ok(end);
            }
            // As the end of a pipe, the body is a subshell that reads what is not known.
            "coproc"
                if self.starts_command
                    && let Some(body) = coprocess_body(rest) =>
            {
                self.slot(at, "w", Kind::Word(word));
                self.text.push_str("| ");
                return Ok(self.source.len() - body.len());
            }
            "!" if self.starts_command && self.ends_with(&["!"]) => self.text.truncate(self.text.trim_end().len() - 1),
            "!" if self.starts_command => self.text.push_str("! "),
            // It changes no effect. With other options, `time` is a program.
            "time" if self.starts_command && !rest.starts_with('-') => {}
            "time" if self.starts_command && rest.starts_with("-p ") && !rest[3..].trim_start().starts_with('-') => {
                return Ok(self.source.len() - rest.len() + 2);
            }
            "[[" if self.starts_command => return self.test(at, end),
            "0" | "1" | "2" if redirects => self.text.push_str(word),
            _ if redirects && is_descriptor(word) => self.text.push(if word.parse() == Ok(0) { '0' } else { '9' }),
            "if" | "then" | "elif" | "else" | "fi" | "for" | "select" | "in" | "while" | "until" | "do" | "done"
            | "case" | "esac" | "{" | "}" => self.slot(at, word, Kind::Keyword(word)),
            _ => self.slot(at, "w", Kind::Word(word)),
        }
        self.starts_command &= lexical::leads_to_command(word);
        Ok(end)
    }

    fn test(&mut self, start: usize, mut end: usize) -> lexical::End {
        loop {
            let (word, word_end) = lexical::next_word(self.source, end)?.ok_or(Fault::Unclosed)?;
            end = word_end;
            if word == "]]" {
                self.expression(start, Kind::Test(&self.source[start..end]));
                return Ok(end);
            }
        }
    }

    /// An expression is a compound command, except as the head of a `for`.
    fn expression(&mut self, at: usize, kind: Kind<'a>) {
        let (open, close) = if self.ends_with(&["for"]) { (" ", "") } else { (" { ", "; }") };
        self.text.push_str(open);
        self.slot(at, "w", kind);
        self.text.push_str(close);
        self.starts_command = true;
    }

    fn here_document(&mut self, at: usize) -> lexical::End {
        let (document, end) = HereDocument::open(self.source, at)?;
        let kind = Kind::HereDocument { content: String::new(), expands: document.expands };
        self.pending.push((document, self.slots.len()));
        self.text.push('<');
        self.slot(at, "w", kind);
        self.starts_command = false;
        Ok(end)
    }

    fn line_break(&mut self, mut at: usize) -> lexical::End {
        if !self.ends_with(&["(", ")"]) {
            self.headers = 0;
        }
        if !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.starts_command = true;
        for (document, slot) in self.pending.drain(..) {
            let (body, end) = document.body(self.source, at)?;
            self.slots[slot].kind = Kind::HereDocument { content: document.content(body), expands: document.expands };
            at = end;
        }
        Ok(at)
    }

    fn slot(&mut self, origin: usize, text: &str, kind: Kind<'a>) {
        self.slots.push(Slot { at: self.text.len(), origin, kind });
        self.text.push_str(text);
        self.text.push(' ');
    }

    /// Whether the parenthesis at `at` belongs to a function or a pattern. The parser would take it for a subshell.
    fn may_open(&self, at: usize) -> bool {
        is_empty_parentheses(&self.source[at..]) || self.ends_with(&["in"])
    }

    fn ends_with(&self, tokens: &[&str]) -> bool {
        tokens
            .iter()
            .rev()
            .try_fold(self.text.as_str(), |text, token| text.trim_ascii_end().strip_suffix(token))
            .is_some()
    }

    fn follows_redirect(&self) -> bool {
        matches!(self.text.trim_end_matches(' ').as_bytes(), [.., b'<' | b'>'] | [.., b'<' | b'>', b'&' | b'|'])
    }
}

/// Whether `word` is an assignment only once a line break in its name is taken out.
fn splits_a_name(word: &str) -> bool {
    word[lexical::name_length(word)..].starts_with("\\\n") && {
        let joined = word.replace("\\\n", "");
        joined[lexical::name_length(&joined)..].starts_with(['=', '+', '['])
    }
}

fn is_empty_parentheses(text: &str) -> bool {
    text.strip_prefix('(').is_some_and(|inside| inside.trim_start().starts_with(')'))
}

/// The compound command that follows `coproc` and perhaps a name, with the rest of the script.
fn coprocess_body(text: &str) -> Option<&str> {
    let is_compound = |text: &&str| {
        let word = &text[..text.bytes().position(lexical::is_separator).unwrap_or(text.len())];
        text.starts_with('(') || matches!(word, "{" | "[[" | "if" | "for" | "select" | "while" | "until" | "case")
    };
    let name = lexical::name_length(text);
    let after_name = Some(&text[name..]).filter(|rest| rest.starts_with([' ', '\t', '(']));
    [text].into_iter().chain(after_name.map(|rest| rest.trim_start_matches([' ', '\t']))).find(is_compound)
}

/// Whether `word`, right before a redirect, names its descriptor.
fn is_descriptor(word: &str) -> bool {
    let name = word.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    word.bytes().all(|byte| byte.is_ascii_digit()) || name.is_some_and(|name| lexical::name_length(name) == name.len())
}
