//! Decodes a command's JSON result as it streams past. The sandbox chooses its size, so it is never held whole.
//!
//! No JSON library streams the inside of a string. This decoder only cuts the two output strings into pieces, and
//! `serde_json` validates each piece and everything around them. Other members, such as a forged `denial`, are dropped.

use memchr::memchr_iter;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    refusal::Refusal,
    transport::{Exit, JsonText, OutputStream},
};

/// The most that a result may hold besides its output.
const MAX_OUTLINE: usize = 64 * 1024;

#[derive(Default)]
pub struct Decoder {
    /// The result so far, with its output strings left empty.
    outline: Vec<u8>,
    depth: usize,
    /// The string that is being read, if any.
    string: Option<StringKind>,
    /// The end of that string's text so far, if it is an unfinished escape or character.
    carry: Vec<u8>,
}

#[derive(Clone, Copy)]
enum StringKind {
    Output(OutputStream),
    Other,
}

#[derive(Deserialize)]
struct Outline<'a> {
    stdout: Option<&'a str>,
    stderr: Option<&'a str>,
    exit_code: i32,
    timed_out: Option<bool>,
}

fn malformed() -> Refusal {
    Refusal::UpstreamFailed("The sandbox's response is not a command's result".into())
}

impl Decoder {
    pub fn feed(&mut self, chunk: &[u8], mut emit: impl FnMut(OutputStream, JsonText)) -> Result<(), Refusal> {
        let joined;
        let mut rest = if self.carry.is_empty() {
            chunk
        } else {
            joined = [&std::mem::take(&mut self.carry), chunk].concat();
            &joined
        };
        while let [byte, after @ ..] = rest {
            rest = match self.string {
                Some(kind) => self.read_string(kind, rest, &mut emit)?,
                None => self.read_structure(*byte).map(|()| after)?,
            };
            if self.outline.len() > MAX_OUTLINE {
                return Err(malformed());
            }
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<Exit, Refusal> {
        let outline: Outline = serde_json::from_slice(&self.outline).map_err(|_| malformed())?;
        let is_unread = |text: Option<&str>| text.is_some_and(|text| !text.is_empty());
        if is_unread(outline.stdout) || is_unread(outline.stderr) {
            return Err(malformed());
        }
        Ok(Exit { code: outline.exit_code, timed_out: outline.timed_out.unwrap_or_default(), failure: None })
    }

    fn read_structure(&mut self, byte: u8) -> Result<(), Refusal> {
        match (byte, self.depth) {
            (b' ' | b'\t' | b'\r' | b'\n', 0) => return Ok(()),
            (b'{', _) | (b'[', 1..) => self.depth += 1,
            (_, 0) => return Err(malformed()),
            (b'}' | b']', _) => self.depth -= 1,
            (b'"', _) => self.string = Some(self.next_string()),
            _ => {}
        }
        self.outline.reserve(64usize.saturating_sub(self.outline.len()));
        self.outline.push(byte);
        Ok(())
    }

    fn next_string(&self) -> StringKind {
        let key =
            self.outline.trim_ascii_end().strip_suffix(b":").filter(|_| self.depth == 1).map(<[u8]>::trim_ascii_end);
        // A longer key can end in the same bytes, after an escaped quote.
        let is =
            |name: &[u8]| key.and_then(|key| key.strip_suffix(name)).is_some_and(|before| !before.ends_with(b"\\"));
        match (is(b"\"stdout\""), is(b"\"stderr\"")) {
            (true, _) => StringKind::Output(OutputStream::Stdout),
            (_, true) => StringKind::Output(OutputStream::Stderr),
            _ => StringKind::Other,
        }
    }

    /// Reads to the end of the string or of `text`, and returns what follows.
    fn read_string<'a>(
        &mut self,
        kind: StringKind,
        text: &'a [u8],
        emit: &mut impl FnMut(OutputStream, JsonText),
    ) -> Result<&'a [u8], Refusal> {
        let closing_quote = memchr_iter(b'"', text).find(|at| !is_escaped(text, *at));
        let (piece, rest) = text.split_at(closing_quote.unwrap_or_else(|| complete_length(text)));
        match kind {
            StringKind::Other => self.outline.extend(piece),
            StringKind::Output(_) if piece.is_empty() => {}
            StringKind::Output(stream) => {
                let quoted = String::from_utf8([b"\"", piece, b"\""].concat()).map_err(|_| malformed())?;
                emit(stream, JsonText(RawValue::from_string(quoted).map_err(|_| malformed())?));
            }
        }
        if closing_quote.is_none() {
            self.carry.extend(rest);
            return Ok(&[]);
        }
        self.outline.push(b'"');
        self.string = None;
        Ok(&rest[1..])
    }
}

/// Whether an odd number of backslashes comes before `text[at]`.
fn is_escaped(text: &[u8], at: usize) -> bool {
    text[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}

/// How much of a string's text can be decoded without the bytes that follow it.
fn complete_length(text: &[u8]) -> usize {
    /// The two escapes of a surrogate pair.
    const LONGEST_ESCAPE: usize = r"\ud83d\ude00".len();
    let is_unfinished = |start: &usize| match &text[*start..] {
        [b'\\', b'u', b'd' | b'D', b'8'..=b'9' | b'a'..=b'b' | b'A'..=b'B', ..] => !is_escaped(text, *start),
        [b'\\'] => !is_escaped(text, *start),
        [b'\\', b'u', digits @ ..] => digits.len() < 4 && !is_escaped(text, *start),
        [first, following @ ..] => first.leading_ones() as usize > following.len() + 1,
        [] => false,
    };
    (text.len().saturating_sub(LONGEST_ESCAPE - 1)..text.len()).find(is_unfinished).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// The standard output, the standard error and the exit code.
    fn decode(json: &[u8], chunk_size: usize) -> Option<(String, String, i32)> {
        let mut decoder = Decoder::default();
        let mut output = [String::new(), String::new()];
        for chunk in json.chunks(chunk_size) {
            let append = |stream, text: JsonText| output[stream as usize] += str::from_utf8(&text.decode()).unwrap();
            decoder.feed(chunk, append).ok()?;
        }
        let [stdout, stderr] = output;
        Some((stdout, stderr, decoder.finish().ok()?.code))
    }

    #[test]
    fn only_a_valid_object_with_one_exit_code_is_a_result() {
        for (text, expected) in [
            (r#" {"exit_code" : -9 , "stdout": ""} "#, Some(-9)),
            (r#"{"stdout":"\",\"exit_code\":7","exit_code":0}"#, Some(0)),
            (r#"{"exit_code":1,"more":{"exit_code":2,"list":[{},"]"]}}"#, Some(1)),
            (r#"{"exit_code":"0"}"#, None),
            (r#"{"exit_code":0,"exit_code":1}"#, None),
            (r#"{"exit_code":0,"stdout":"cut"#, None),
            (r#"{"exit_code":0,"stdout":"bad \q escape"}"#, None),
            ("{\"exit_code\":0,\"stdout\":\"raw \n newline\"}", None),
            (r#"{"exit_code":0,"stdout":5}"#, None),
            (r#"{"exit_code":0,nonsense}"#, None),
            (r#"{"exit_code":0}{}"#, None),
            (r#"["","",0,false]"#, None),
            ("<html>Bad Gateway</html>", None),
        ] {
            assert_eq!(decode(text.as_bytes(), 1000).map(|(.., code)| code), expected, "{text}");
        }
    }

    #[test]
    fn only_the_top_level_strings_are_output() {
        let text = r#"{"denial":{"stdout":"a"},"x\"stdout":"b","stdout":"c","exit_code":0}"#;
        assert_eq!(decode(text.as_bytes(), 1), Some(("c".into(), String::new(), 0)));
    }

    #[test]
    fn a_surrogate_pair_is_never_split() {
        let text = br#"{"stdout":"\ud83d\ude00\\ud83d\ud83d\ude00","exit_code":0}"#;
        for size in 1..text.len() {
            assert_eq!(decode(text, size).unwrap().0, r"😀\ud83d😀");
        }
    }

    /// Dense and sparse escapes.
    const OUTPUT: &str = "([a\"\\\\\n\u{1}é😀]{0,6}[a\"\n]{0,90}){0,8}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_chunking_gives_the_same_result(stdout in OUTPUT, stderr in OUTPUT, code: i32, size in prop_oneof![1usize..9, 9usize..2000]) {
            let text = json!({"stdout": stdout, "stderr": stderr, "exit_code": code}).to_string();
            prop_assert_eq!(decode(text.as_bytes(), size), Some((stdout, stderr, code)));
        }
    }
}
