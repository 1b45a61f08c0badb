//! A script's structure. Words stay as they were written, and are read when they are expanded.

mod coverage;
pub mod lexical;
mod lower;

use std::rc::Rc;

pub use lower::parse;

pub struct Script {
    pub body: Node,
    /// Whether the tree accounts for all of the source, and splits it into the words that a shell would see.
    pub faithful: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Node {
    Simple(Simple),
    Sequence(Vec<Node>),
    /// The first command, and those that `&&` or `||` join to it.
    List(Box<Node>, Vec<(Link, Node)>),
    Pipeline(Vec<Node>),
    Subshell(Box<Node>),
    Redirected(Box<Node>, Vec<Redirect>),
    /// Conditions with their branches, and the `else` branch.
    If(Vec<(Node, Node)>, Option<Box<Node>>),
    /// The subject and the patterns, and the branches.
    Case(Vec<String>, Vec<Node>),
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
