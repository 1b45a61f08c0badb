//! A command's output, collected up to a limit. The start and the end are kept, because an error is usually last.

use std::collections::VecDeque;

use crate::budget::Share;

/// This much of the end is kept even when the tenant has no memory left.
const MIN_TAIL: usize = 16 * 1024;

pub struct TruncatedOutput {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl TruncatedOutput {
    pub fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: VecDeque::new(), dropped: 0 }
    }

    /// The output counts against the tenant's memory. When that runs out, the limit becomes what is held already.
    pub fn push(&mut self, bytes: &[u8], share: &Share) {
        let held = self.head.len() + self.tail.len();
        // The response holds the text again, as JSON.
        if share.reserve_memory(3 * bytes.len().min(self.limit.saturating_sub(held))).is_err() {
            self.limit = self.limit.min(held + MIN_TAIL);
        }
        let head_room = if self.tail.is_empty() { (self.limit / 2).saturating_sub(self.head.len()) } else { 0 };
        let (head, tail) = bytes.split_at(head_room.min(bytes.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.limit - self.head.len());
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    /// The output as text, with a note in place of what was dropped.
    pub fn into_text(mut self) -> String {
        if self.dropped > 0 {
            self.head.extend(format!("\n[{} bytes of output were truncated here]\n", self.dropped).as_bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::budget::{Budgets, Pool};

    fn collect(limit: usize, memory_bytes: usize, chunks: &[&str]) -> String {
        let tenant = serde_json::from_value(json!({ "name": "acme", "limits": { "memoryBytes": memory_bytes } }));
        let share = Budgets::new(&[tenant.unwrap()], None).admit(&"acme".parse().unwrap(), Pool::Work).unwrap();
        let mut output = TruncatedOutput::new(limit);
        chunks.iter().for_each(|chunk| output.push(chunk.as_bytes(), &share));
        output.into_text()
    }

    #[test]
    fn output_past_the_limit_loses_its_middle() {
        assert_eq!(collect(6, 1000, &["ab", "cdef"]), "abcdef");
        assert_eq!(collect(6, 1000, &["ab", "cdef", "g"]), "abc\n[1 bytes of output were truncated here]\nefg");
    }

    #[test]
    fn a_tenant_without_memory_still_gets_the_start_and_the_end() {
        let text = collect(1 << 20, 30, &["start", &"x".repeat(100_000), "error"]);
        assert!(text.starts_with("start") && text.ends_with("error") && text.len() < 2 * MIN_TAIL);
    }
}
