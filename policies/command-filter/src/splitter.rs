//! Splits a database client's text into statements of lowercase words, without its comments and quoted text.
//!
//! The text is often no valid SQL: it holds the client's own commands, or ends where an unknown word begins. So this
//! only finds words and never fails.

use std::mem;

/// Stands for a string or a quoted name.
const QUOTED: &str = "'";

/// How many strings deep a statement is followed, as in `DO $$ EXECUTE 'DROP …' $$`.
const DEEPEST_NESTING: usize = 4;

/// A statement with one of these words runs its strings, and so does a `DO` block.
const RUNS_A_STRING: [&str; 5] = ["exec", "execute", "immediate", "prepare", "sp_executesql"];

/// In a statement that starts with one of these words, `DROP`, `TRUNCATE` and `EXECUTE` only start a clause.
const HAS_CLAUSES: [&str; 7] = ["alter", "create", "explain", "grant", "help", "revoke", "show"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    Sql,
    /// Has `#` comments, backslash escapes, and `/*! … */` comments that run.
    MySql,
    /// Each method call is a statement, such as `drop ( )`.
    Mongo,
    /// Each line is a statement.
    Redis,
}

pub struct Statement {
    pub words: Vec<String>,
    /// If not, unknown text follows these words.
    pub is_whole: bool,
}

impl Dialect {
    pub fn of(program: &str) -> Self {
        match program {
            "mysql" | "mariadb" | "mysqlsh" | "mycli" | "clickhouse" | "clickhouse-client" | "bq" => Self::MySql,
            "mongosh" | "mongo" => Self::Mongo,
            "redis-cli" | "valkey-cli" | "keydb-cli" | "iredis" => Self::Redis,
            _ => Self::Sql,
        }
    }
}

/// `is_whole` is false if `text` is only the known start of a word.
pub fn split(text: &str, is_whole: bool, dialect: Dialect) -> Vec<Statement> {
    if dialect == Dialect::Redis {
        let lines = text.split(['\n', '\r']).map(|line| line.split_whitespace().collect::<Vec<_>>());
        return lines.flat_map(|words| redis_command(&words, true)).collect();
    }
    Splitter::new(dialect, 0).split(text, is_whole)
}

/// The command, and the commands that its Lua script calls.
pub fn redis_command(words: &[&str], is_whole: bool) -> Vec<Statement> {
    let words: Vec<_> = words.iter().map(|word| word.trim_matches(['"', '\'']).to_lowercase()).collect();
    let script = if words.first().is_some_and(|first| first == "eval") { words.concat() } else { String::new() };
    let calls = script.split("call(").skip(1).map(|call| {
        let arguments = call.split(')').next().unwrap_or_default().split(',');
        Statement {
            words: arguments.map(|word| word.trim_matches([' ', '"', '\'', '\\']).into()).collect(),
            is_whole: true,
        }
    });
    calls.chain([Statement { words, is_whole }]).collect()
}

struct Splitter<'a> {
    dialect: Dialect,
    depth: usize,
    statements: Vec<Statement>,
    words: Vec<String>,
    /// The strings of the statement in hand.
    strings: Vec<&'a str>,
    runs_strings: bool,
}

impl<'a> Splitter<'a> {
    fn new(dialect: Dialect, depth: usize) -> Self {
        Self { dialect, depth, statements: Vec::new(), words: Vec::new(), strings: Vec::new(), runs_strings: false }
    }

    fn split(mut self, text: &'a str, is_whole: bool) -> Vec<Statement> {
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            rest = self.take_token(rest).trim_start();
        }
        // In `db.$name.find()` the unknown word is most likely a collection, and no statement of its own.
        self.end_statement(is_whole || (self.dialect == Dialect::Mongo && text.ends_with('.')));
        self.statements
    }

    /// Reads one token, and returns the text after it.
    fn take_token(&mut self, text: &'a str) -> &'a str {
        let after = |end: &str| text.split_once(end).map_or("", |(_, rest)| rest);
        match (self.dialect, text.as_bytes()) {
            (Dialect::MySql, [b'/', b'*', b'!', ..]) => text[3..].trim_start_matches(|c: char| c.is_ascii_digit()),
            (Dialect::MySql, [b'*', b'/', ..]) => &text[2..],
            (_, [b'/', b'*', ..]) => after("*/"),
            (Dialect::MySql, [b'#', ..]) | (Dialect::Mongo, [b'/', b'/', ..]) => after("\n"),
            (Dialect::Sql | Dialect::MySql, [b'-', b'-', ..]) => after("\n"),
            (_, [b';', ..]) | (Dialect::Mongo, [b'.', ..]) => {
                self.end_statement(true);
                &text[1..]
            }
            (Dialect::Sql | Dialect::MySql, [b'\\', ..]) => self.take_client_command(text),
            (Dialect::Sql, [b'.', ..]) if self.words.is_empty() => self.take_client_command(text),
            (_, [b'\'' | b'"' | b'`', ..]) => self.take_quoted(text),
            (Dialect::Sql, [b'[', ..]) => {
                self.push(QUOTED);
                after("]")
            }
            (Dialect::Sql, [b'$', ..]) => self.take_dollar_quoted(text).unwrap_or_else(|| self.take_word(text)),
            _ => self.take_word(text),
        }
    }

    /// A command of the client itself, such as `\d users` or `.tables`, takes the rest of its line.
    fn take_client_command(&mut self, text: &'a str) -> &'a str {
        self.runs_strings |= text.starts_with("\\gexec");
        self.end_statement(true);
        if self.dialect == Dialect::MySql && text.get(..2).is_some_and(|start| start.eq_ignore_ascii_case("\\g")) {
            return &text[2..];
        }
        let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
        self.words.extend(line.split_whitespace().next().map(String::from));
        if !rest.is_empty() || text.ends_with('\n') {
            self.end_statement(true);
        }
        rest
    }

    fn take_quoted(&mut self, text: &'a str) -> &'a str {
        let quote = text.as_bytes()[0];
        let has_escapes = self.dialect != Dialect::Sql || self.words.last().is_some_and(|word| word == "e");
        let mut end = 1;
        while let Some(&byte) = text.as_bytes().get(end) {
            let is_doubled = byte == quote && text.as_bytes().get(end + 1) == Some(&quote);
            if byte == quote && !is_doubled {
                break;
            }
            end += if is_doubled || (has_escapes && byte == b'\\') { 2 } else { 1 };
        }
        self.strings.push(&text[1..end.min(text.len())]);
        self.push(QUOTED);
        text.get(end + 1..).unwrap_or_default()
    }

    /// Reads PostgreSQL's `$tag$ … $tag$`.
    fn take_dollar_quoted(&mut self, text: &'a str) -> Option<&'a str> {
        let name_end = 1 + text[1..].find(|c: char| !c.is_alphabetic() && c != '_')?;
        let tag = text.get(..=name_end).filter(|tag| tag.ends_with('$'))?;
        let body = &text[tag.len()..];
        let (string, rest) = body.split_once(tag).unwrap_or((body, ""));
        self.strings.push(string);
        self.push(QUOTED);
        Some(rest)
    }

    fn take_word(&mut self, text: &'a str) -> &'a str {
        let is_part =
            |c: char| c.is_alphanumeric() || "_$@#…".contains(c) || (c == '.' && self.dialect != Dialect::Mongo);
        let length = text.find(|c| !is_part(c)).unwrap_or(text.len()).max(text.ceil_char_boundary(1));
        let word = text[..length].to_lowercase();
        let rest = &text[length..];
        if self.dialect != Dialect::Mongo {
            if self.starts_statement(&word, rest) {
                self.end_statement(true);
            }
            // SQL Server's clients end a batch with a line that holds only `GO`.
            if word == "go" && rest.trim_start_matches([' ', '\r']).chars().next().is_none_or(|next| next == '\n') {
                self.end_statement(true);
                return rest;
            }
            let opens_do_block = word == "do" && self.words.is_empty();
            self.runs_strings |= opens_do_block || (RUNS_A_STRING.contains(&word.as_str()) && !self.has_clauses());
        }
        self.push(&word);
        rest
    }

    fn has_clauses(&self) -> bool {
        self.words.first().is_some_and(|first| HAS_CLAUSES.contains(&first.as_str()))
    }

    /// A block or SQL Server needs no semicolon, as in `BEGIN DROP TABLE a` and `IF … DROP TABLE a`.
    fn starts_statement(&self, word: &str, rest: &str) -> bool {
        let Some(first) = self.words.first().filter(|_| !self.has_clauses()) else { return false };
        let opens_block =
            self.words.last().is_some_and(|last| ["begin", "else", "loop", "then"].contains(&last.as_str()));
        let next = rest.trim_start();
        let starts_with = |start: &str| next.get(..start.len()).is_some_and(|given| given.eq_ignore_ascii_case(start));
        match word {
            "drop" => true,
            "truncate" => opens_block || starts_with("table "),
            "delete" => first != "merge" && starts_with("from "),
            _ => false,
        }
    }

    /// The parts of a name such as `shop."Order"` become one word.
    fn push(&mut self, word: &str) {
        match self.words.last_mut() {
            Some(last) if last.ends_with('.') || word.starts_with('.') => last.push_str(word),
            _ => self.words.push(word.into()),
        }
    }

    fn end_statement(&mut self, is_whole: bool) {
        let strings = mem::take(&mut self.strings);
        if mem::take(&mut self.runs_strings) && self.depth < DEEPEST_NESTING {
            for string in strings {
                // The string may be joined to more text, as in `'DROP TABLE ' || name`.
                let string = if string.ends_with(' ') { format!("{string}… …") } else { string.into() };
                self.statements.extend(Splitter::new(self.dialect, self.depth + 1).split(&string, true));
            }
        }
        if !self.words.is_empty() || !is_whole {
            self.statements.push(Statement { words: mem::take(&mut self.words), is_whole });
        }
    }
}
