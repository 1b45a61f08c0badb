//! Most scripts have no compound command. Their tree is read off the skeleton, at a fraction of the parser's cost.

use super::skeleton::{Kind, Skeleton, Slot};
use super::{Link, Node, Redirect, RedirectKind, Simple};

/// The parser's own limit, which it reports.
const MAX_LINKS: usize = 1000;

/// The tree that the parser would give. `None` leaves all other syntax, and every error, to the parser.
pub fn parse(skeleton: &Skeleton) -> Option<Node> {
    if !skeleton.text.bytes().all(|byte| b"w \n;&|<>012".contains(&byte)) {
        return None;
    }
    let mut reader = Reader { text: skeleton.text.as_bytes(), slots: &skeleton.slots, links: 0 };
    let mut lists = Vec::new();
    loop {
        reader.text = reader.text.trim_ascii_start();
        if reader.text.is_empty() {
            return Some(Node::Sequence(lists));
        }
        let list = reader.list()?;
        if !(reader.eat(b";") || reader.eat(b"\n") || reader.text.is_empty()) {
            return None;
        }
        if lists.is_empty() && reader.text.trim_ascii_start().is_empty() {
            return Some(list);
        }
        lists.push(list);
    }
}

struct Reader<'a> {
    text: &'a [u8],
    slots: &'a [Slot<'a>],
    /// The operators in the current list.
    links: usize,
}

impl<'a> Reader<'a> {
    fn eat(&mut self, token: &[u8]) -> bool {
        let rest = self.text.strip_prefix(token);
        self.text = rest.map_or(self.text, |rest| rest.strip_prefix(b" ").unwrap_or(rest));
        rest.is_some()
    }

    fn list(&mut self) -> Option<Node> {
        self.links = 0;
        let (first, mut rest) = (self.pipeline()?, Vec::new());
        while let Some(link) = self.eat(b"&&").then_some(Link::And).or_else(|| self.eat(b"||").then_some(Link::Or)) {
            self.links += 1;
            rest.push((link, self.pipeline()?));
        }
        (self.links <= MAX_LINKS).then(|| if rest.is_empty() { first } else { Node::List(Box::new(first), rest) })
    }

    fn pipeline(&mut self) -> Option<Node> {
        let (mut last, mut stages) = (self.command()?, Vec::new());
        while !self.text.starts_with(b"||") && self.eat(b"|") {
            self.links += 1;
            stages.push(std::mem::replace(&mut last, self.command()?));
        }
        if stages.is_empty() {
            return Some(last);
        }
        stages.push(last);
        Some(Node::Pipeline(stages))
    }

    fn command(&mut self) -> Option<Node> {
        let mut simple = Simple { words: Vec::new(), redirects: Vec::new() };
        loop {
            match self.text {
                [b'w', ..] => {
                    let Kind::Word(word) = self.slot()? else { return None };
                    simple.words.push(String::from(*word));
                }
                [b'0'..=b'2' | b'<' | b'>', ..] => simple.redirects.push(self.redirect()?),
                _ => return (!simple.words.is_empty()).then_some(Node::Simple(simple)),
            }
        }
    }

    fn redirect(&mut self) -> Option<Redirect> {
        let named = (b'0'..=b'2').zip(0..).find(|(digit, _)| self.eat(&[*digit])).map(|(_, descriptor)| descriptor);
        let (usual, kind) = match () {
            () if self.eat(b">&") => (1, RedirectKind::CopyOutput),
            () if self.eat(b">>") || self.eat(b">") => (1, RedirectKind::Write),
            () if self.eat(b"<") => (0, RedirectKind::Read),
            () => return None,
        };
        let (kind, target) = match self.slot()? {
            Kind::Word(word) => (kind, String::from(*word)),
            Kind::HereDocument { content, expands } => {
                (RedirectKind::HereDocument { expands: *expands }, content.clone())
            }
            _ => return None,
        };
        Some(Redirect { descriptor: named.unwrap_or(usual), kind, target })
    }

    fn slot(&mut self) -> Option<&'a Kind<'a>> {
        self.eat(b"w").then(|| self.slots.split_off_first())?.map(|slot| &slot.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::super::lower;
    use super::*;
    use crate::MAX_DEPTH;

    #[test]
    fn the_tree_is_the_parsers() {
        let pieces =
            ["a", "b", "c ", " d ", " ", "\n", ";", "&", "&&", "|", "||", "<", ">", ">>", ">&", "1", " 2", "<<E "];
        let mut random = fastrand::Rng::with_seed(1);
        let mut compared = 0;
        for _ in 0..100_000 {
            let source: String = (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let Ok(skeleton) = Skeleton::of(&source) else { continue };
            let Some(flat) = parse(&skeleton) else { continue };
            let parsed = lower::parse(&source, skeleton, MAX_DEPTH).map(|script| (script.body, script.faithful));
            assert_eq!(parsed, Ok((flat, true)), "{source:?}");
            compared += 1;
        }
        assert!(compared > 10_000, "{compared}");
    }
}
