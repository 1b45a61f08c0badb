//! The only module that knows the parser's types.

use std::mem;
use std::rc::Rc;

use shuck_ast as ast;
use shuck_parser::parser::{Parser, ShellDialect, ShellProfile};

use super::skeleton::{Kind, Skeleton, Slot};
use super::{Link, Node, Redirect, RedirectKind, Script, Simple};
use crate::{Error, TOO_DEEP};

/// Parses the skeleton of `source` as bash, with at most `depth` levels of nesting.
pub fn parse(source: &str, skeleton: Skeleton, depth: usize) -> Result<Script, Error> {
    let profile = ShellProfile::native(ShellDialect::Bash);
    // The caller's budget bounds the work.
    let parsed = Parser::with_limits_and_profile(&skeleton.text, depth, usize::MAX, profile).parse();
    if parsed.is_err() {
        return Err(refusal(parsed.strict_error(), source, &skeleton));
    }
    let mut lowering = Lowering { text: &skeleton.text, slots: skeleton.slots, faithful: true };
    let body = lowering.sequence(&parsed.file.body);
    let is_complete = lowering.slots.iter().all(|slot| matches!(slot.kind, Kind::Taken | Kind::Keyword(_)));
    Ok(Script { body, faithful: lowering.faithful && is_complete })
}

fn refusal(error: shuck_parser::Error, source: &str, skeleton: &Skeleton) -> Error {
    let shuck_parser::Error::Parse { message, line, column } = error;
    if message.contains("too deep") {
        return Error::TooComplex(TOO_DEEP);
    }
    if message.contains("chained operators") {
        return Error::TooComplex("it chains more than 1,000 commands");
    }
    let lines = skeleton.text.split_inclusive('\n').take(line.saturating_sub(1));
    let at = lines.map(str::len).sum::<usize>() + column;
    let near = skeleton.slots.iter().rfind(|slot| slot.at < at || line == 0);
    super::unparsable(&message, source, near.map_or(0, |slot| slot.origin))
}

fn repeated(condition: Node, body: Node) -> Node {
    Node::Loop(Box::new(Node::If(vec![(condition, body)], None)))
}

struct Lowering<'a> {
    text: &'a str,
    slots: Vec<Slot<'a>>,
    faithful: bool,
}

impl<'a> Lowering<'a> {
    fn take(&mut self, span: ast::Span) -> Kind<'a> {
        match self.slots.binary_search_by_key(&span.start.offset(), |slot| slot.at) {
            Ok(index) => mem::replace(&mut self.slots[index].kind, Kind::Taken),
            Err(_) => Kind::Taken,
        }
    }

    fn as_word(&mut self, kind: Kind) -> String {
        match kind {
            Kind::Word(word) | Kind::Keyword(word) => word.into(),
            _ => {
                self.faithful = false;
                String::new()
            }
        }
    }

    fn word(&mut self, span: ast::Span) -> String {
        let kind = self.take(span);
        self.as_word(kind)
    }

    fn words(&mut self, words: &[ast::Word]) -> Vec<String> {
        words.iter().map(|word| self.word(word.span)).collect()
    }

    /// Syntax that no skeleton has.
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
        let redirected = |node, redirects: Vec<_>| {
            if redirects.is_empty() { node } else { Node::Redirected(Box::new(node), redirects) }
        };
        let node = match &statement.command {
            ast::Command::Simple(simple) => self.simple(simple, &statement.redirects, redirects),
            ast::Command::Binary(binary) => redirected(self.chain(binary), redirects),
            ast::Command::Compound(compound) => redirected(self.compound(compound), redirects),
            ast::Command::Function(function) if let [entry] = function.header.entries.as_slice() => {
                let name = self.word(entry.word.span);
                Node::Function(name, Rc::new(redirected(self.statement(&function.body), redirects)))
            }
            _ => self.foreign(),
        };
        let node = if statement.negated { Node::Negated(Box::new(node)) } else { node };
        match statement.terminator {
            Some(ast::StmtTerminator::Background(_)) => Node::Subshell(Box::new(node)),
            _ => node,
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, written: &[ast::Redirect], redirects: Vec<Redirect>) -> Node {
        let mut words = Vec::with_capacity(simple.args.len() + 1);
        if simple.name.span.end.offset() > 0 {
            words.push(match self.take(simple.name.span) {
                Kind::Test(source) => return Node::Test(source.into()),
                Kind::Arithmetic(expression) => return Node::Arithmetic(expression.into()),
                kind => self.as_word(kind),
            });
        }
        words.extend(simple.args.iter().map(|word| self.word(word.span)));

        // dash reads `a &>file b` as `a & >file b`, and so runs `b`.
        let starts = written.iter().map(|redirect| redirect.span.start.offset());
        let mut splits = starts.filter(|at| self.text[*at..].starts_with("&>"));
        let later =
            splits.next().map_or(0, |at| simple.args.iter().filter(|word| word.span.start.offset() > at).count());
        self.faithful &= later == 0 || splits.next().is_none();
        let remainder = Simple { words: words[words.len() - later..].to_vec(), redirects: Vec::new() };
        let node = Node::Simple(Simple { words, redirects });
        if later == 0 { node } else { Node::If(vec![(node, Node::Simple(remainder))], None) }
    }

    /// The parser nests a chain to the left, a thousand links deep at most. It is unrolled without recursion.
    fn chain(&mut self, last: &ast::BinaryCommand) -> Node {
        let is_pipe = |binary: &ast::BinaryCommand| matches!(binary.op, ast::BinaryOp::Pipe | ast::BinaryOp::PipeAll);
        let mut links = vec![last];
        let mut first = &last.left;
        while let ast::Command::Binary(binary) = &first.command
            && is_pipe(binary) == is_pipe(last)
            && first.redirects.is_empty()
            && !first.negated
        {
            links.push(binary);
            first = &binary.left;
        }
        let mut nodes = vec![self.statement(first)];
        for link in links.iter().rev() {
            if link.op == ast::BinaryOp::PipeAll
                && let Some(writer) = nodes.pop()
            {
                let errors = Redirect { descriptor: 2, kind: RedirectKind::CopyOutput, target: "1".into() };
                nodes.push(Node::Redirected(Box::new(writer), vec![errors]));
            }
            nodes.push(self.statement(&link.right));
        }
        if is_pipe(last) {
            return Node::Pipeline(nodes);
        }
        let first = nodes.remove(0);
        let links = links.iter().rev().map(|link| if link.op == ast::BinaryOp::And { Link::And } else { Link::Or });
        Node::List(Box::new(first), links.zip(nodes).collect())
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
            Compound::For(it) if let [target] = it.targets.as_slice() => match self.take(target.span) {
                Kind::Arithmetic(head) => {
                    let head = || Node::Words(vec![format!("$(({head}))")]);
                    Node::Sequence(vec![
                        head(),
                        Node::Loop(Box::new(Node::Sequence(vec![self.sequence(&it.body), head()]))),
                    ])
                }
                variable => Node::For {
                    variable: self.as_word(variable),
                    words: it.words.as_ref().map_or_else(|| vec!["\"$@\"".into()], |words| self.words(words)),
                    body: Box::new(self.sequence(&it.body)),
                },
            },
            Compound::Select(it) => {
                let (variable, mut words) = (self.word(it.variable_span), self.words(&it.words));
                words.push("\"$REPLY\"".into());
                Node::Loop(Box::new(Node::For { variable, words, body: Box::new(self.sequence(&it.body)) }))
            }
            Compound::While(it) => repeated(self.sequence(&it.condition), self.sequence(&it.body)),
            Compound::Until(it) => {
                repeated(Node::Negated(Box::new(self.sequence(&it.condition))), self.sequence(&it.body))
            }
            Compound::Case(it) => self.case(it),
            Compound::Subshell(body) => Node::Subshell(Box::new(self.sequence(body))),
            Compound::BraceGroup(body) => Node::Group(Box::new(self.sequence(body))),
            _ => self.foreign(),
        }
    }

    fn case(&mut self, case: &ast::CaseCommand) -> Node {
        let patterns = case.cases.iter().flat_map(|item| &item.patterns).map(|pattern| pattern.span);
        let words: Vec<_> = std::iter::once(case.word.span).chain(patterns).map(|span| self.word(span)).collect();
        let has_default = !case.cases.is_empty() && words.last().is_some_and(|pattern| pattern == "*");
        let mut arms: Vec<_> =
            case.cases.iter().map(|item| (Node::Words(Vec::new()), self.sequence(&item.body))).collect();
        let mut nodes = vec![Node::Words(words)];
        if case.cases.iter().all(|item| item.terminator == ast::CaseTerminator::Break) {
            let otherwise = arms.pop_if(|_| has_default).map(|(_, branch)| Box::new(branch));
            nodes.push(Node::If(arms, otherwise));
        } else {
            // After `;&` any of the later branches may run too.
            nodes.extend(arms.into_iter().map(|arm| Node::If(vec![arm], None)));
        }
        Node::Sequence(nodes)
    }

    fn redirect(&mut self, redirect: &ast::Redirect) -> Option<Redirect> {
        use ast::RedirectKind as Written;
        let (descriptor, kind) = match redirect.kind {
            Written::Output | Written::Clobber | Written::Append | Written::OutputBoth => (1, RedirectKind::Write),
            Written::DupOutput => (1, RedirectKind::CopyOutput),
            Written::Input => (0, RedirectKind::Read),
            Written::ReadWrite => (0, RedirectKind::ReadWrite),
            Written::DupInput => (0, RedirectKind::CopyInput),
            Written::HereString | Written::HereDoc | Written::HereDocStrip => (0, RedirectKind::HereString),
        };
        // A here-document of the parser's own leaves its delimiter's slot behind, and so is noticed.
        let (kind, target) = match self.take(redirect.word_target()?.span) {
            Kind::HereDocument { content, expands } => (RedirectKind::HereDocument { expands }, content),
            target => (kind, self.as_word(target)),
        };
        Some(Redirect { descriptor: redirect.fd.unwrap_or(descriptor), kind, target })
    }
}
