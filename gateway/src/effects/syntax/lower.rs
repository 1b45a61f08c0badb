//! The only module that knows the parser's types.

use std::borrow::Cow;
use std::rc::Rc;

use shuck_ast as ast;
use shuck_parser::parser::{Parser, ShellDialect, ShellProfile};

use super::coverage::{self, Leaf, LeafKind};
use super::lexical::{self, HereDocument};
use super::{Link, Node, Redirect, RedirectKind, Script, Simple};
use crate::effects::{Error, MAX_COMMAND, TOO_DEEP};

/// Parses `source` as bash, with at most `depth` levels of nesting.
pub fn parse(source: &str, depth: usize) -> Result<Script, Error> {
    // With this option on, the parser expands aliases itself, and its offsets no longer point at the source.
    let input = match source.contains("expand_aliases") {
        true => Cow::Owned(source.replace("expand_aliases", "expand-aliases")),
        false => Cow::Borrowed(source),
    };
    let profile = || ShellProfile::native(ShellDialect::Bash);
    let parsed =
        std::panic::catch_unwind(|| Parser::with_limits_and_profile(&input, depth, MAX_COMMAND, profile()).parse())
            .map_err(|_| Error::Unparsable("the parser failed on it".into()))?;
    if parsed.is_err() {
        return Err(refusal(parsed.strict_error()));
    }
    let mut lowering = Lowering { source, leaves: Vec::new(), faithful: true };
    let body = lowering.sequence(&parsed.file.body);
    Ok(Script { body, faithful: lowering.faithful && coverage::is_complete(source, lowering.leaves) })
}

fn refusal(shuck_parser::Error::Parse { message, line, column }: shuck_parser::Error) -> Error {
    if message.contains("too deep") {
        Error::TooComplex(TOO_DEEP)
    } else if message.contains("chain too long") || message.contains("fuel exhausted") {
        Error::TooComplex("it chains too many commands or operators")
    } else if line == 0 {
        Error::Unparsable(message)
    } else {
        Error::Unparsable(format!("{message} at line {line}, column {column}"))
    }
}

struct Lowering<'a> {
    source: &'a str,
    leaves: Vec<Leaf>,
    faithful: bool,
}

impl Lowering<'_> {
    fn leaf(&mut self, span: ast::Span, kind: LeafKind) -> String {
        let range = span.start.offset()..span.end.offset();
        let text = self.source.get(range.clone());
        self.faithful &= text.is_some_and(|text| !text.is_empty());
        self.leaves.push(Leaf { range, kind });
        text.unwrap_or_default().into()
    }

    fn word(&mut self, span: ast::Span) -> String {
        self.leaf(span, LeafKind::Word)
    }

    fn words(&mut self, words: &[ast::Word]) -> Vec<String> {
        words.iter().map(|word| self.word(word.span)).collect()
    }

    /// Syntax of zsh, or of a later version of the parser.
    fn foreign(&mut self) -> Node {
        self.faithful = false;
        Node::Sequence(Vec::new())
    }

    fn sequence(&mut self, sequence: &ast::StmtSeq) -> Node {
        match sequence.as_slice() {
            [only] => self.statement(only),
            all => Node::Sequence(all.iter().map(|statement| self.statement(statement)).collect()),
        }
    }

    fn statement(&mut self, statement: &ast::Stmt) -> Node {
        let redirects: Vec<_> = statement.redirects.iter().filter_map(|redirect| self.redirect(redirect)).collect();
        let node = match self.command(statement) {
            Node::Simple(Simple { words, .. }) if !matches!(statement.command, ast::Command::Compound(_)) => {
                let remainder = self.dash_remainder(statement, &words);
                let node = Node::Simple(Simple { words, redirects });
                match remainder {
                    Some(remainder) => Node::If(vec![(node, remainder)], None),
                    None => node,
                }
            }
            node if redirects.is_empty() => node,
            node => Node::Redirected(Box::new(node), redirects),
        };
        match statement.terminator {
            Some(ast::StmtTerminator::Background(_)) => Node::Subshell(Box::new(node)),
            _ => node,
        }
    }

    /// dash reads `a &>file b` as `a & >file b`, and so runs `b`.
    fn dash_remainder(&mut self, statement: &ast::Stmt, words: &[String]) -> Option<Node> {
        let starts = statement.redirects.iter().map(|redirect| redirect.span.start.offset());
        let mut both = starts.filter(|start| self.source.get(*start..).is_some_and(|text| text.starts_with("&>")));
        let start = both.next()?;
        // The command's words are the latest leaves.
        let later = self.leaves.iter().rev().take(words.len()).take_while(|leaf| leaf.range.start > start).count();
        self.faithful &= later == 0 || both.next().is_none();
        let remainder = Simple { words: words[words.len() - later..].to_vec(), redirects: Vec::new() };
        (later > 0).then_some(Node::Simple(remainder))
    }

    fn command(&mut self, statement: &ast::Stmt) -> Node {
        match &statement.command {
            ast::Command::Simple(simple) => {
                let name = Some(simple.name.span).filter(|span| span.end.offset() > span.start.offset());
                self.simple(&simple.assignments, None, name.into_iter().chain(simple.args.iter().map(|word| word.span)))
            }
            ast::Command::Builtin(builtin) => {
                let (name, assignments, first, more) = match builtin {
                    ast::BuiltinCommand::Break(it) => ("break", &it.assignments, &it.depth, &it.extra_args),
                    ast::BuiltinCommand::Continue(it) => ("continue", &it.assignments, &it.depth, &it.extra_args),
                    ast::BuiltinCommand::Return(it) => ("return", &it.assignments, &it.code, &it.extra_args),
                    ast::BuiltinCommand::Exit(it) => ("exit", &it.assignments, &it.code, &it.extra_args),
                };
                self.simple(assignments, Some(name), first.iter().chain(more).map(|word| word.span))
            }
            ast::Command::Decl(declaration) => {
                let operands = declaration.operands.iter().map(|operand| match operand {
                    ast::DeclOperand::Flag(word) | ast::DeclOperand::Dynamic(word) => word.span,
                    ast::DeclOperand::Name(name) => name.span,
                    ast::DeclOperand::Assignment(assignment) => assignment.span,
                });
                self.simple(&declaration.assignments, None, std::iter::once(declaration.variant_span).chain(operands))
            }
            ast::Command::Binary(binary) => self.chain(binary),
            ast::Command::Compound(compound) => self.compound(compound),
            ast::Command::Function(function) => match function.header.entries.as_slice() {
                [entry] => Node::Function(self.word(entry.word.span), Rc::new(self.statement(&function.body))),
                _ => self.foreign(),
            },
            ast::Command::AnonymousFunction(_) => self.foreign(),
        }
    }

    fn simple(
        &mut self,
        assignments: &[ast::Assignment],
        keyword: Option<&str>,
        rest: impl Iterator<Item = ast::Span>,
    ) -> Node {
        let mut words = Vec::with_capacity(assignments.len() + rest.size_hint().0 + 1);
        words.extend(assignments.iter().map(|assignment| self.word(assignment.span)));
        words.extend(keyword.map(String::from));
        words.extend(rest.map(|span| self.word(span)));
        Node::Simple(Simple { words, redirects: Vec::new() })
    }

    /// The parser nests a chain to the left, a thousand links deep at most. It is unrolled without recursion.
    fn chain(&mut self, last: &ast::BinaryCommand) -> Node {
        let is_pipe = |binary: &ast::BinaryCommand| matches!(binary.op, ast::BinaryOp::Pipe | ast::BinaryOp::PipeAll);
        let mut links = vec![last];
        let mut first = &last.left;
        while let ast::Command::Binary(binary) = &first.command
            && is_pipe(binary) == is_pipe(last)
            && first.redirects.is_empty()
        {
            links.push(binary);
            first = &binary.left;
        }
        let first = self.statement(first);
        let rest = links.into_iter().rev().map(|link| (link.op, self.statement(&link.right)));
        if is_pipe(last) {
            return Node::Pipeline(std::iter::once(first).chain(rest.map(|(_, node)| node)).collect());
        }
        let link = |op| if op == ast::BinaryOp::And { Link::And } else { Link::Or };
        Node::List(Box::new(first), rest.map(|(op, node)| (link(op), node)).collect())
    }

    fn compound(&mut self, compound: &ast::CompoundCommand) -> Node {
        use ast::CompoundCommand as Compound;
        match compound {
            Compound::If(it) => {
                let arms = it.elif_branches.iter().map(|(condition, branch)| (condition, branch));
                let arms = std::iter::once((&it.condition, &it.then_branch)).chain(arms);
                let arms = arms.map(|(condition, branch)| (self.sequence(condition), self.sequence(branch))).collect();
                Node::If(arms, it.else_branch.as_ref().map(|branch| Box::new(self.sequence(branch))))
            }
            Compound::For(it) => match it.targets.as_slice() {
                [target] => Node::For {
                    variable: self.word(target.span),
                    words: it.words.as_ref().map_or_else(|| vec!["\"$@\"".into()], |words| self.words(words)),
                    body: Box::new(self.sequence(&it.body)),
                },
                _ => self.foreign(),
            },
            Compound::Select(it) => {
                let (variable, mut words) = (self.word(it.variable_span), self.words(&it.words));
                words.push("\"$REPLY\"".into());
                Node::Loop(Box::new(Node::For { variable, words, body: Box::new(self.sequence(&it.body)) }))
            }
            Compound::ArithmeticFor(it) => {
                let header = self.arithmetic(it.left_paren_span.merge(it.right_paren_span)).replace(';', ",");
                Node::Loop(Box::new(Node::Sequence(vec![
                    Node::Test(format!("[[ $(({header})) ]]")),
                    self.sequence(&it.body),
                ])))
            }
            Compound::While(it) => self.repeated(&it.condition, &it.body),
            Compound::Until(it) => self.repeated(&it.condition, &it.body),
            Compound::Case(it) => {
                let patterns = it.cases.iter().flat_map(|case| &case.patterns).map(|pattern| pattern.span);
                let words = std::iter::once(it.word.span).chain(patterns).map(|span| self.word(span)).collect();
                Node::Case(words, it.cases.iter().map(|case| self.sequence(&case.body)).collect())
            }
            Compound::Subshell(body) => Node::Subshell(Box::new(self.sequence(body))),
            Compound::BraceGroup(body) => self.sequence(body),
            Compound::Arithmetic(it) => {
                Node::Arithmetic(self.arithmetic(it.left_paren_span.merge(it.right_paren_span)))
            }
            Compound::Time(it) => it.command.as_ref().map_or(Node::Sequence(Vec::new()), |timed| self.timed(timed)),
            Compound::Conditional(it) => Node::Test(self.leaf(it.span, LeafKind::Expression)),
            Compound::Coproc(it) => {
                it.name_span.map(|span| self.word(span));
                // The shell can write anything to it later.
                let input = Redirect { descriptor: 0, kind: RedirectKind::CopyInput, target: "3".into() };
                Node::Subshell(Box::new(Node::Redirected(Box::new(self.statement(&it.body)), vec![input])))
            }
            Compound::Repeat(_) | Compound::Foreach(_) | Compound::Always(_) => self.foreign(),
        }
    }

    /// In dash `time` is a program, with options of its own.
    fn timed(&mut self, statement: &ast::Stmt) -> Node {
        let mut node = self.statement(statement);
        let mut first = &mut node;
        if let Node::Pipeline(stages) = first {
            first = &mut stages[0];
        }
        if let Node::Simple(Simple { words, .. }) = first
            && words.first().is_some_and(|word| word.starts_with('-'))
        {
            words.insert(0, "time".into());
        }
        node
    }

    fn repeated(&mut self, condition: &ast::StmtSeq, body: &ast::StmtSeq) -> Node {
        Node::Loop(Box::new(Node::If(vec![(self.sequence(condition), self.sequence(body))], None)))
    }

    fn arithmetic(&mut self, span: ast::Span) -> String {
        let text = self.leaf(span, LeafKind::Expression);
        self.faithful &= lexical::is_arithmetic(&text);
        text.strip_prefix("((").and_then(|text| text.strip_suffix("))")).unwrap_or_default().into()
    }

    fn redirect(&mut self, redirect: &ast::Redirect) -> Option<Redirect> {
        use ast::RedirectKind as Kind;
        let word = match &redirect.target {
            ast::RedirectTarget::Word(word) => word,
            ast::RedirectTarget::Heredoc(document) => {
                let lowered = self.here_document(document);
                self.faithful &= lowered.is_some();
                return lowered;
            }
        };
        let (descriptor, kind) = match redirect.kind {
            Kind::Output | Kind::Clobber | Kind::Append | Kind::OutputBoth => (1, RedirectKind::Write),
            Kind::DupOutput => (1, RedirectKind::CopyOutput),
            Kind::Input => (0, RedirectKind::Read),
            Kind::ReadWrite => (0, RedirectKind::ReadWrite),
            Kind::DupInput => (0, RedirectKind::CopyInput),
            Kind::HereString | Kind::HereDoc | Kind::HereDocStrip => (0, RedirectKind::HereString),
        };
        let descriptor = if redirect.fd_var.is_some() { 10 } else { redirect.fd.unwrap_or(descriptor) };
        let operator = self.source.get(redirect.span.start.offset()..redirect.span.end.offset()).unwrap_or_default();
        if word.span.end.offset() == 0
            && let Some((_, copied)) = operator.split_once('&')
        {
            // `2>&1` is one token to the parser, and its target has no place of its own.
            let end = redirect.span.end.offset();
            self.leaves.push(Leaf { range: end - copied.len()..end, kind: LeafKind::Word });
            return Some(Redirect { descriptor, kind, target: copied.into() });
        }
        Some(Redirect { descriptor, kind, target: self.word(word.span) })
    }

    fn here_document(&mut self, ast::Heredoc { delimiter, body }: &ast::Heredoc) -> Option<Redirect> {
        let (start, end) = (delimiter.span.start.offset(), delimiter.span.end.offset());
        let document = HereDocument::new(self.source.get(start..end)?, delimiter.strip_tabs)?;
        let kind = RedirectKind::HereDocument { expands: document.expands };
        let range = body.span.start.offset()..body.span.end.offset();
        let text = self.source.get(range.clone())?;
        let target = match delimiter.strip_tabs {
            true => text.split_inclusive('\n').map(|line| line.trim_start_matches('\t')).collect(),
            false => text.into(),
        };
        let (before, _) = self.source[..start].rsplit_once("<<")?;
        let descriptor = before
            .rsplit(|character: char| character.is_ascii() && lexical::is_separator(character as u8))
            .next()?
            .parse()
            .unwrap_or(0);
        self.leaf(delimiter.span, LeafKind::Delimiter(document, range));
        Some(Redirect { descriptor, kind, target })
    }
}
