//! Follows a command's JSON result as it streams past, without keeping it.

/// Longer than `"exit_code":` and any exit code.
const MAX_MEMBER: usize = 40;

const BLOCK: usize = 64;

/// Finds the exit code, and the places where the result can be cut and still be closed as valid JSON.
#[derive(Default)]
pub struct Scanner {
    depth: u32,
    text: Text,
    /// Whether the top-level member being read is past its colon.
    in_value: bool,
    /// The start of that member, without white space.
    member: Vec<u8>,
    exit_code: Option<i32>,
    closed: bool,
    broken: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Text {
    #[default]
    Outside,
    Inside,
    AfterBackslash,
    HexDigitsLeft(u8),
}

impl Scanner {
    /// The exit code, if what was fed is one whole object that has one.
    pub fn exit_code(&self) -> Option<i32> {
        self.exit_code.filter(|_| self.closed && !self.broken)
    }

    /// Returns the last offset in `chunk` that lies between two characters of a top-level string value.
    pub fn feed(&mut self, chunk: &[u8]) -> Option<usize> {
        let (mut at, mut cut, mut looked_to) = (0, None, 0);
        while let Some(&byte) = chunk.get(at) {
            match self.text {
                Text::Outside => self.structure(byte),
                Text::AfterBackslash if byte == b'u' => self.text = Text::HexDigitsLeft(4),
                Text::AfterBackslash | Text::HexDigitsLeft(1) => self.text = Text::Inside,
                Text::HexDigitsLeft(left) => self.text = Text::HexDigitsLeft(left - 1),
                Text::Inside => {
                    let is_output = self.depth == 1 && self.in_value;
                    if is_output && at >= looked_to {
                        let open = &chunk[at..][..still_open(&chunk[at..])];
                        looked_to = at + open.len() + BLOCK;
                        at += last_escape(open).unwrap_or_default();
                    }
                    let rest = &chunk[at..];
                    let stop = memchr::memchr2(b'"', b'\\', rest);
                    let run = &rest[..stop.map_or(rest.len(), |stop| stop + 1)];
                    if is_output {
                        let starts_character = |byte: &u8| byte & 0xC0 != 0x80;
                        cut = run.iter().rposition(starts_character).map(|offset| at + offset).or(cut);
                    } else {
                        self.keep(run);
                    }
                    self.text = match run.last() {
                        Some(b'"') => Text::Outside,
                        Some(b'\\') => Text::AfterBackslash,
                        _ => Text::Inside,
                    };
                    at += run.len() - 1;
                }
            }
            at += 1;
        }
        cut
    }

    fn structure(&mut self, byte: u8) {
        match (byte, self.depth) {
            (b' ' | b'\t' | b'\r' | b'\n', _) => {}
            (b'{', 0) if !self.closed => self.depth = 1,
            (_, 0) | (b']', 1) => self.broken = true,
            (b',' | b'}', 1) => {
                if let Some(value) = self.member.strip_prefix(b"\"exit_code\":") {
                    self.exit_code = serde_json::from_slice(value).ok();
                }
                self.member.clear();
                self.in_value = false;
                if byte == b'}' {
                    (self.depth, self.closed) = (0, true);
                }
            }
            _ => {
                self.keep(&[byte]);
                match byte {
                    b'{' | b'[' => self.depth = self.depth.saturating_add(1),
                    b'}' | b']' => self.depth -= 1,
                    b'"' => self.text = Text::Inside,
                    b':' => self.in_value = true,
                    _ => {}
                }
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.member.reserve_exact(MAX_MEMBER - self.member.len());
        self.member.extend(bytes.iter().take(MAX_MEMBER - self.member.len()));
    }
}

/// How many bytes of `text`, which starts inside a string, certainly do not close it. Output has an escape on every
/// line, so this judges a block at a time, in a loop that is vectorised.
fn still_open(text: &[u8]) -> usize {
    let may_close = |window: &[u8; BLOCK + 2]| {
        (0..BLOCK).fold(false, |found, at| {
            found | ((window[at + 2] == b'"') & ((window[at + 1] != b'\\') | (window[at] == b'\\')))
        })
    };
    if text.iter().take(2).any(|byte| *byte == b'"') {
        return 0;
    }
    text.array_windows().step_by(BLOCK).take_while(|window| !may_close(window)).count() * BLOCK
}

/// Where the last run of backslashes starts. An escape starts there, whatever came before.
fn last_escape(text: &[u8]) -> Option<usize> {
    let last = memchr::memrchr(b'\\', text)?;
    Some(text[..last].iter().rposition(|byte| *byte != b'\\').map_or(0, |before| before + 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn exit_code(text: &str) -> Option<i32> {
        let mut scanner = Scanner::default();
        scanner.feed(text.as_bytes());
        scanner.exit_code()
    }

    #[test]
    fn only_the_top_level_exit_code_of_a_whole_object_counts() {
        for (text, expected) in [
            (r#" {"exit_code" : -9 , "stdout": ""} "#, Some(-9)),
            (r#"{"stdout":"\",\"exit_code\":7","exit_code":0}"#, Some(0)),
            (r#"{"exit_code":1,"more":{"exit_code":2,"list":[{},"]"]}}"#, Some(1)),
            (r#"{"exit_code":"0"}"#, None),
            (r#"{"exit_code":0,"stdout":"cut"#, None),
            (r#"{"exit_code":0}{}"#, None),
            (r#"[{"exit_code":0}]"#, None),
            ("<html>Bad Gateway</html>", None),
        ] {
            assert_eq!(exit_code(text), expected, "{text}");
        }
    }

    /// Dense and sparse escapes, over many blocks.
    const OUTPUT: &str = "([a\"\\\\\n\u{1}é😀]{0,6}[a\"\n]{0,90}){0,8}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_cut_closes_as_json(stdout in OUTPUT, stderr in OUTPUT, code: i32, size in prop_oneof![1usize..9, 9usize..2000]) {
            let text = json!({"stdout": stdout, "stderr": stderr, "exit_code": code}).to_string().into_bytes();
            let mut scanner = Scanner::default();
            for (index, chunk) in text.chunks(size).enumerate() {
                if let Some(cut) = scanner.feed(chunk) {
                    let closed = [&text[..index * size + cut], b"\"}"].concat();
                    let value: Value = serde_json::from_slice(&closed).unwrap();
                    prop_assert!(stdout.starts_with(value["stdout"].as_str().unwrap_or_default()));
                    prop_assert!(stderr.starts_with(value["stderr"].as_str().unwrap_or_default()));
                }
            }
            prop_assert_eq!(scanner.exit_code(), Some(code));
        }
    }
}
