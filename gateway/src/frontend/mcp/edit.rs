//! Replacing a string in a file's bytes. Every byte outside the string stays as it is.

use memchr::memmem;

use super::{arguments::EditArguments, lines::binary_file};
use crate::refusal::Refusal;

pub struct Replacement<'a> {
    content: &'a [u8],
    old: String,
    new: String,
    pub count: usize,
}

impl<'a> Replacement<'a> {
    pub fn find(content: &'a [u8], arguments: &EditArguments) -> Result<Self, Refusal> {
        let refuse = |why: &str| Err(Refusal::BadRequest(format!("The file was not changed. {why}")));
        let mut old = arguments.old_string.clone();
        let mut new = arguments.new_string.clone();
        if old.is_empty() {
            return refuse("old_string is empty; use write_file to create a file");
        }
        if old == new {
            return refuse("old_string and new_string are the same");
        }
        if memchr::memchr(0, content).is_some() {
            return Err(binary_file());
        }
        if !new.is_ascii() && str::from_utf8(content).is_err() {
            return refuse("It is not UTF-8, so new_string may hold only ASCII; use execute_command for other text");
        }
        // Models write LF, whatever the file has. A `\r` in old_string shows that the model means the exact bytes.
        let is_all_crlf = memchr::memchr_iter(b'\n', content).all(|at| content[..at].ends_with(b"\r"));
        let needs_crlf = is_all_crlf || memmem::find(content, old.as_bytes()).is_none();
        if needs_crlf && !old.contains('\r') && memmem::find(content, b"\r\n").is_some() {
            old = old.replace('\n', "\r\n");
            new = new.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        let Some(first) = memmem::find(content, old.as_bytes()) else {
            return refuse("old_string was not found in it. Read the file, and copy the text with its white space");
        };
        let count = memmem::find_iter(content, old.as_bytes()).count();
        // A second occurrence may overlap the first.
        if arguments.replace_all != Some(true) && memmem::find(&content[first + 1..], old.as_bytes()).is_some() {
            return refuse(&format!(
                "old_string is ambiguous, because it occurs {} times. Include more of the text around it, or set \
                 replace_all",
                count.max(2)
            ));
        }
        Ok(Self { content, old, new, count })
    }

    /// The size of the edited file.
    pub fn size(&self) -> usize {
        self.content.len() - self.count * self.old.len() + self.count * self.new.len()
    }

    pub fn apply(&self) -> Vec<u8> {
        let mut edited = Vec::with_capacity(self.size());
        let mut copied = 0;
        for start in memmem::find_iter(self.content, self.old.as_bytes()) {
            edited.extend(&self.content[copied..start]);
            edited.extend(self.new.as_bytes());
            copied = start + self.old.len();
        }
        edited.extend(&self.content[copied..]);
        edited
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn edit(content: &[u8], old: &str, new: &str) -> Result<Vec<u8>, String> {
        let arguments = serde_json::from_value(json!({ "path": "a", "old_string": old, "new_string": new })).unwrap();
        Replacement::find(content, &arguments).map(|found| found.apply()).map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn line_endings_and_other_bytes_are_kept() {
        assert_eq!(edit(b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "c\nd").unwrap(), b"\xef\xbb\xbfc\r\nd\r\n");
        assert_eq!(edit(b"a\r\nb\r\n", "a", "c\nd").unwrap(), b"c\r\nd\r\nb\r\n");
        assert_eq!(edit(b"a\r\nb\r\n", "\nb", "").unwrap(), b"a\r\n");
        assert_eq!(edit(b"a\r\nb\nc\n", "b\nc", "d\ne").unwrap(), b"a\r\nd\ne\n");
        assert_eq!(edit(b"a\r\nb\nc\n", "a\nb", "d\ne").unwrap(), b"d\r\ne\nc\n");
        assert_eq!(edit(b"caf\xe9 a", " a", " b").unwrap(), b"caf\xe9 b");
    }

    #[test]
    fn an_edit_that_could_damage_the_file_says_why_it_is_refused() {
        for (content, old, new, why) in [
            (&b"abc"[..], "x", "y", "not found"),
            (b"a a a", "a", "b", "3 times"),
            (b"aaa", "aa", "b", "ambiguous"),
            (b"a", "", "b", "empty"),
            (b"caf\xe9", "caf", "é", "not UTF-8"),
            (b"\xff\xfea\0", "a", "b", "UTF-16"),
        ] {
            assert!(edit(content, old, new).unwrap_err().contains(why), "{why}");
        }
    }
}
