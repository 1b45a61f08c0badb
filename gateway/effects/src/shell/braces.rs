//! Brace expansion, which works on a word as it is written.

use super::Shell;
use crate::budget::STEP;
use crate::error::Error;
use crate::programs::Host;
use crate::syntax::lexical;
use crate::text::{NUMBER, PLAIN};

/// A range of numbers that would make more words than this becomes one word that stands for them all.
const MAX_LISTED_WORDS: u64 = 256;

/// The same for a range of letters. Letters can spell a name that matters, so they are listed for longer.
const MAX_LISTED_LETTER_WORDS: u64 = 10_000;

/// The words that `word` stands for.
pub fn expand_braces(shell: &mut Shell, word: &str) -> Result<Vec<String>, Error> {
    let mut words = Vec::new();
    // Each word comes with the number of words that the groups before it have made.
    let mut pending = vec![(word.to_owned(), 1_u64)];
    while let Some((word, count)) = pending.pop() {
        let Some((before, middles, after)) = first_group(&word, count) else {
            words.push(word);
            continue;
        };
        for middle in middles.iter().rev() {
            shell.spend(STEP + word.len())?;
            pending.push(([before, middle, after].concat(), count.saturating_mul(middles.len() as u64)));
        }
    }
    Ok(words)
}

type Group<'a> = (&'a str, Vec<String>, &'a str);

/// The leftmost `{a,b}` or `{1..3}`, with the text on either side.
fn first_group(word: &str, words_so_far: u64) -> Option<Group<'_>> {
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
    let (marks, sequence) = best?;
    let middles = match sequence {
        Some(sequence) => sequence.items(words_so_far),
        None => summarised(marks.windows(2).map(|pair| word[pair[0] + 1..pair[1]].to_owned()).collect(), words_so_far),
    };
    Some((&word[..marks[0]], middles, &word[marks[marks.len() - 1] + 1..]))
}

/// A list of digits such as `{0,1}`, or an alphabet such as `{A,C,G,T}`, is summarised like a range of numbers.
fn summarised(items: Vec<String>, words_so_far: u64) -> Vec<String> {
    let are_all =
        |is_wanted: fn(&u8) -> bool| items.iter().all(|item| matches!(item.as_bytes(), [only] if is_wanted(only)));
    match words_so_far >= MAX_LISTED_WORDS {
        true if are_all(u8::is_ascii_digit) => vec![NUMBER.into()],
        true if items.len() > 2 && are_all(u8::is_ascii_alphabetic) => vec![PLAIN.into()],
        _ => items,
    }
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

    fn items(&self, words_so_far: u64) -> Vec<String> {
        let steps = self.first.abs_diff(self.last) / self.step;
        let (limit, summary) =
            if self.width.is_some() { (MAX_LISTED_WORDS, NUMBER) } else { (MAX_LISTED_LETTER_WORDS, PLAIN) };
        if steps >= limit / words_so_far {
            return vec![summary.into()];
        }
        let step = i128::from(self.step) * if self.last < self.first { -1 } else { 1 };
        let values = (0..=i128::from(steps)).map(|index| i128::from(self.first) + index * step);
        let spell = |value: i128| match self.width {
            Some(width) => format!("{value:0width$}"),
            None => char::from(value as u8).to_string(),
        };
        values.map(spell).collect()
    }
}
