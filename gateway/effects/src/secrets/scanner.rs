//! Finds credentials in a stream of any length.

use std::collections::BTreeSet;

use super::{BASE64_LAYERS, add_kinds, base64_runs};

/// The bytes that are searched at a time. This size stays in the processor's cache.
const WINDOW: usize = 64 * 1024;

/// The end of a window is searched again with the next window. It is long enough for the part of any credential that
/// identifies it, also under two layers of base64.
const OVERLAP: usize = 2 * 1024;

/// Finds the kinds of credential in bytes that arrive in chunks. It holds at most 64 KiB.
#[derive(Debug, Default)]
pub struct Scanner {
    window: Vec<u8>,
    found: BTreeSet<&'static str>,
}

impl Scanner {
    /// Adds the next chunk. A credential may be split over any number of chunks.
    pub fn feed(&mut self, mut chunk: &[u8]) {
        while !chunk.is_empty() {
            let (head, rest) = chunk.split_at(chunk.len().min(WINDOW - self.window.len()));
            self.window.extend_from_slice(head);
            chunk = rest;
            if self.window.len() == WINDOW {
                add_kinds(&self.window, BASE64_LAYERS, OVERLAP, &mut self.found);
                self.window.drain(..overlap_start(&self.window));
            }
        }
    }

    /// The distinct kinds in all chunks so far, sorted. This searches the last window, so call it once, at the end.
    pub fn kinds(&self) -> Vec<String> {
        let mut kinds = self.found.clone();
        add_kinds(&self.window, BASE64_LAYERS, 0, &mut kinds);
        kinds.into_iter().map(String::from).collect()
    }
}

/// Where the next window starts. A run of base64 must be cut at a place from which the rest still decodes.
fn overlap_start(window: &[u8]) -> usize {
    let latest = window.len() - OVERLAP;
    let Some(run) = base64_runs(window).find(|run| run.end > latest).filter(|run| run.start < latest) else {
        return latest;
    };
    let line_start = memchr::memrchr(b'\n', &window[run.start..latest]).map_or(run.start, |at| run.start + at + 1);
    match latest - line_start {
        // A wrapped run is recognised by the length of its lines, so the line stays whole.
        0..=78 => line_start,
        // Sixteen characters are whole groups in both layers.
        length => latest - length % 16,
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    const KEY: &str = concat!("AKIA", "Q7R2M4X9T1B6K3ZP");

    fn scan(bytes: &[u8], chunk_size: usize) -> Vec<String> {
        let mut scanner = Scanner::default();
        bytes.chunks(chunk_size).for_each(|chunk| scanner.feed(chunk));
        assert!(scanner.window.len() < WINDOW);
        scanner.kinds()
    }

    fn text_with(word: &str, offset: usize) -> Vec<u8> {
        format!("{}{word}{}", " ".repeat(offset), " ".repeat(WINDOW)).into_bytes()
    }

    #[test]
    fn a_credential_is_found_wherever_windows_and_chunks_end() {
        for offset in [0, WINDOW - OVERLAP - 3, WINDOW - 20, WINDOW - 7, WINDOW, 2 * WINDOW - OVERLAP - 9] {
            assert_eq!(scan(&text_with(KEY, offset), 7), ["aws-access-key"], "{offset}");
        }
    }

    #[test]
    fn the_end_of_a_window_is_not_the_end_of_a_word() {
        assert!(scan(&text_with(&format!("{KEY}MORE"), WINDOW - KEY.len()), 4096).is_empty());
    }

    #[test]
    fn base64_that_is_longer_than_a_window_is_decoded() {
        for offset in [WINDOW * 3 / 4 - 10, WINDOW, 2 * WINDOW + 1] {
            let encoded = STANDARD.encode(text_with(KEY, offset));
            let wrapped = encoded.as_bytes().chunks(76).collect::<Vec<_>>().join(&b"\r\n"[..]);
            for text in [format!("x: {encoded}").into_bytes(), wrapped, STANDARD.encode(&encoded).into_bytes()] {
                assert_eq!(scan(&text, 10_000), ["aws-access-key"], "{offset}");
            }
        }
    }
}
