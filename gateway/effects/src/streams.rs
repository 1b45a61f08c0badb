//! The standard input and output of the command that is being followed.

use crate::text::{GUESS, PLAIN, Text};

#[derive(Default)]
pub struct StandardStreams {
    /// What the current command can read, if anything.
    pub input: Option<Text>,
    /// What has been written so far, if a pipe, a substitution or a file takes it.
    pub output: Option<Output>,
    /// The number of enclosing constructs that may skip or repeat the current command.
    pub conditions: usize,
}

/// What a series of commands has written. The pieces become one text only at the end.
pub struct Output {
    pieces: Vec<Piece>,
    /// The number of conditions around the whole series.
    conditions: usize,
    /// More or less than the pieces may have been written.
    is_doubtful: bool,
}

struct Piece {
    text: Text,
    /// It is written exactly once.
    is_certain: bool,
}

impl StandardStreams {
    /// Starts to collect output, and gives the output that was being collected before.
    pub fn start_capture(&mut self) -> Option<Output> {
        self.output.replace(Output { pieces: Vec::new(), conditions: self.conditions, is_doubtful: false })
    }

    /// Gives what has been collected, and goes back to the `outer` output.
    pub fn end_capture(&mut self, outer: Option<Output>) -> Text {
        std::mem::replace(&mut self.output, outer).map(Output::into_text).unwrap_or_default()
    }

    pub fn write(&mut self, text: Text) {
        if let Some(output) = &mut self.output {
            output.pieces.push(Piece { is_certain: self.conditions == output.conditions, text });
        }
    }

    /// Notes that more or less than what is on record may have been written.
    pub fn doubt_output(&mut self) {
        if let Some(output) = &mut self.output {
            output.is_doubtful = true;
        }
    }

    /// What may be read from a descriptor that is not followed.
    pub fn any_input(&self) -> Text {
        any_input(self.input.as_ref())
    }

    /// Notes that a program has read some of the input, so the next program gets an unknown rest.
    pub fn consume_input(&mut self) {
        // The rest of a list of names is still a list of names.
        let changes = |input: &&mut Text| !input.is_plain() && (input.provenance.is_none() || input.has_known_part());
        if let Some(input) = self.input.as_mut().filter(changes) {
            *input = input.unknown_derivative();
        }
    }
}

/// What may be read from a descriptor that is not followed, while the standard input is `input`.
pub fn any_input(input: Option<&Text>) -> Text {
    let mut any = Text::computed();
    any.add_sources(input.map_or(&[], |input| &input.sources));
    any
}

impl Output {
    fn into_text(mut self) -> Text {
        // A list of files stays the same list if some of its lines are skipped or repeated.
        let lists_files = matches!(self.pieces.as_slice(), [only] if only.text.selection().is_some());
        // As in `git branch --show-current || echo main`, any choice among names is a name.
        let is_name = |piece: &Piece| piece.text.is_plain() || piece.text.is_literal_name();
        let is_choice = self.pieces.iter().any(|piece| !piece.is_certain) && self.pieces.iter().all(is_name);
        if is_choice && !self.is_doubtful && self.pieces.iter().any(|piece| piece.text.is_plain()) {
            let mut name = Text::new(PLAIN);
            self.pieces.iter().for_each(|piece| name.add_sources(&piece.text.sources));
            return name;
        }
        let mut whole = Text::default();
        if self.is_doubtful {
            whole = Text { is_computed: true, ..Text::new(GUESS) };
        } else if let [only] = self.pieces.as_mut_slice()
            && (only.is_certain || lists_files)
        {
            return std::mem::take(&mut only.text);
        }
        for Piece { text, is_certain } in &self.pieces {
            if !is_certain && !text.text.is_empty() {
                whole.text.push(GUESS);
                whole.is_computed = true;
            }
            whole.push(text);
        }
        if let [only] = self.pieces.as_slice() {
            whole.provenance.clone_from(&only.text.provenance);
        }
        whole
    }
}
