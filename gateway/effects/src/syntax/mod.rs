//! A script's structure. Words stay as they were written, and are read when they are expanded.

mod flat;
mod heredoc;
pub mod lexical;
mod lower;
mod skeleton;

use std::rc::Rc;

use super::{Error, TOO_DEEP};
use lexical::Fault;
use skeleton::Skeleton;

/// Parses `source`, with at most `depth` levels of nesting.
pub fn parse(source: &str, depth: usize) -> Result<Script, Error> {
    let skeleton = Skeleton::of(source).map_err(|(fault, at)| match fault {
        Fault::Unclosed => unparsable("a quote, a bracket or a substitution is not closed", source, at),
        Fault::Ambiguous => unparsable("shells disagree on where a quote or a here-document ends", source, at),
        Fault::Misplaced => unparsable("a parenthesis needs quotes", source, at),
        Fault::TooDeep => Error::TooComplex(TOO_DEEP),
    })?;
    match flat::parse(&skeleton) {
        Some(body) => Ok(Script { body, faithful: true }),
        None => lower::parse(source, skeleton, depth),
    }
}

fn unparsable(message: &str, source: &str, at: usize) -> Error {
    let line = source[..at].rsplit('\n').next().unwrap_or_default();
    let (line, column) = (source[..at].matches('\n').count() + 1, line.chars().count() + 1);
    Error::Unparsable(format!("{message}, near line {line}, column {column}"))
}

pub struct Script {
    pub body: Node,
    /// Whether the tree holds every word of the source.
    pub faithful: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Node {
    Simple(Simple),
    Sequence(Vec<Node>),
    /// The first command, and those that `&&` or `||` join to it.
    List(Box<Node>, Vec<(Link, Node)>),
    Pipeline(Vec<Node>),
    Group(Box<Node>),
    Negated(Box<Node>),
    Subshell(Box<Node>),
    Redirected(Box<Node>, Vec<Redirect>),
    /// Conditions with their branches, and the `else` branch.
    If(Vec<(Node, Node)>, Option<Box<Node>>),
    /// Words that are only expanded, such as the subject of a `case`.
    Words(Vec<String>),
    For {
        variable: String,
        words: Vec<String>,
        body: Box<Node>,
    },
    /// A body, its condition included, that runs any number of times.
    Loop(Box<Node>),
    Function(String, Rc<Node>),
    /// `[[ … ]]`, brackets included.
    Test(String),
    /// What stands between `((` and `))`.
    Arithmetic(String),
}

impl Node {
    /// The first word of a simple command, as it is written.
    pub fn command_name(&self) -> Option<&str> {
        if let Self::Simple(simple) = self { simple.words.first().map(String::as_str) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    And,
    Or,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Simple {
    /// Assignments come first.
    pub words: Vec<String>,
    pub redirects: Vec<Redirect>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Redirect {
    pub descriptor: i32,
    pub kind: RedirectKind,
    /// A word, or the body of a here-document.
    pub target: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedirectKind {
    Read,
    Write,
    ReadWrite,
    CopyInput,
    CopyOutput,
    HereString,
    HereDocument { expands: bool },
}
