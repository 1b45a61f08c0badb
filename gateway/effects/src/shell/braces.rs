//! Brace expansion, which works on a word as it is written.

use crate::Error;
use crate::analysis::{Analysis, STEP};
use crate::syntax::lexical;

/// More than a directory tree or a counting loop needs, and quick to make.
const MAX_SEQUENCE: u64 = 10_000;

impl Analysis<'_> {
    /// The words that `word` stands for.
    pub(super) fn expand_braces(&mut self, word: &str) -> Result<Vec<String>, Error> {
        let mut words = Vec::new();
        let mut pending = vec![word.to_owned()];
        while let Some(word) = pending.pop() {
            let Some((before, middles, after)) = first_group(&word)? else {
                words.push(word);
                continue;
            };
            for middle in middles.iter().rev() {
                self.spend(STEP + word.len())?;
                pending.push([before, middle, after].concat());
            }
        }
        Ok(words)
    }
}

type Group<'a> = (&'a str, Vec<String>, &'a str);

/// The leftmost `{a,b}` or `{1..3}`, with the text on either side.
fn first_group(word: &str) -> Result<Option<Group<'_>>, Error> {
    // For each open brace, its offset and those of its commas.
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut best: Option<(Vec<usize>, Option<Sequence>)> = None;
    let mut at = 0;
    while let Some(byte) = word.as_bytes().get(at) {
        match byte {
            b'{' => open.push(vec![at]),
            b',' => open.last_mut().into_iter().for_each(|marks| marks.push(at)),
            b'}' if let Some(mut marks) = open.pop() => {
                let sequence = Sequence::parse(&word[marks[0] + 1..at]);
                if (marks.len() > 1 || sequence.is_some()) && best.as_ref().is_none_or(|(best, _)| marks[0] < best[0]) {
                    marks.push(at);
                    best = Some((marks, sequence));
                }
            }
            _ => {}
        }
        at = lexical::piece_end(word, at, false).unwrap_or(word.len());
    }
    let Some((marks, sequence)) = best else { return Ok(None) };
    let middles = match sequence {
        Some(sequence) => sequence.items()?,
        None => marks.windows(2).map(|pair| word[pair[0] + 1..pair[1]].to_owned()).collect(),
    };
    Ok(Some((&word[..marks[0]], middles, &word[marks[marks.len() - 1] + 1..])))
}

struct Sequence {
    first: i64,
    last: i64,
    step: u64,
    /// The digits to pad to, or `None` for letters.
    width: Option<usize>,
}

impl Sequence {
    fn parse(text: &str) -> Option<Self> {
        // Three 64-bit numbers with their dots are no longer than this.
        let mut parts = Some(text).filter(|text| text.len() <= 64)?.splitn(3, "..");
        let ends = [parts.next()?, parts.next()?];
        let step = parts.next().map_or(Some(1), |step| step.parse::<i64>().ok())?.unsigned_abs().max(1);
        if let [[first], [last]] = ends.map(str::as_bytes)
            && first.is_ascii_alphabetic()
            && last.is_ascii_alphabetic()
        {
            return Some(Self { first: (*first).into(), last: (*last).into(), step, width: None });
        }
        let padded = ends.iter().any(|end| end.len() > 1 && end.starts_with('0'));
        let width = if padded { ends[0].len().max(ends[1].len()) } else { 0 };
        Some(Self { first: ends[0].parse().ok()?, last: ends[1].parse().ok()?, step, width: Some(width) })
    }

    fn items(&self) -> Result<Vec<String>, Error> {
        let steps = self.first.abs_diff(self.last) / self.step;
        if steps >= MAX_SEQUENCE {
            return Err(Error::TooComplex("a brace sequence has more than 10,000 items"));
        }
        let step = i128::from(self.step) * if self.last < self.first { -1 } else { 1 };
        let values = (0..=i128::from(steps)).map(|index| i128::from(self.first) + index * step);
        let spell = |value: i128| match self.width {
            Some(width) => format!("{value:0width$}"),
            None => char::from(value as u8).to_string(),
        };
        Ok(values.map(spell).collect())
    }
}
