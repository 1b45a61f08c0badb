//! Redirects: the files that they touch, and what they make of a command's input and output.

use crate::analysis::{Analysis, Done};
use crate::syntax::{Redirect, RedirectKind};
use crate::text::{GUESS, Text};
use crate::{Access, Error, paths};

/// What a redirect does to the descriptor that it names.
enum Stream {
    File,
    /// It is joined to another descriptor, whose traffic is not followed.
    Descriptor,
    Content(Text),
}

/// Whether the file may not open, so that the command is skipped.
fn may_fail(redirect: &Redirect) -> bool {
    matches!(redirect.kind, RedirectKind::Read | RedirectKind::Write | RedirectKind::ReadWrite)
        && !paths::is_stream(&redirect.target)
}

impl Analysis<'_> {
    /// Runs `inner` under `redirects`. Those of `exec` are `lasting`.
    pub(super) fn redirected(
        &mut self,
        redirects: &[Redirect],
        lasting: bool,
        inner: impl FnOnce(&mut Self) -> Done,
    ) -> Done {
        let mut input = None;
        let (mut diverted, mut mingled) = (false, lasting);
        for redirect in redirects {
            match (redirect.descriptor, self.open(redirect)?) {
                (0, Stream::Content(content)) => input = Some(Some(content)),
                (0, Stream::Descriptor) => input = Some(Some(self.any_input())),
                (0, Stream::File) => input = Some(None),
                (1, Stream::File) => diverted = true,
                (_, Stream::Descriptor) => mingled = true,
                _ => {}
            }
        }
        let outer_input = input.map(|input| std::mem::replace(&mut self.shell.input, input));
        let outer_output = self.shell.output.take_if(|_| diverted && !mingled);
        let before = redirects.iter().any(may_fail).then(|| self.shell.state.clone());
        let result = inner(self);
        if let Some(before) = before {
            self.may_not_have_moved(&before);
        }
        if let Some(input) = outer_input.filter(|_| !lasting) {
            self.shell.input = input;
        }
        if outer_output.is_some() {
            self.shell.output = outer_output;
        } else if mingled {
            self.doubt_output();
        }
        result
    }

    /// Notes that more or less than what is on record may have been written.
    pub(super) fn doubt_output(&mut self) {
        if let Some(output) = &mut self.shell.output {
            output.wild = true;
            output.text.insert(0, GUESS);
        }
    }

    /// Runs `inner` with another standard input.
    pub fn with_input(&mut self, input: Option<Text>, inner: impl FnOnce(&mut Self) -> Done) -> Done {
        let outer = std::mem::replace(&mut self.shell.input, input);
        let result = inner(self);
        self.shell.input = outer;
        result
    }

    /// What may be read from a descriptor that is not followed.
    pub fn any_input(&self) -> Text {
        let mut input = Text::wild();
        input.add_sources(self.shell.input.as_ref().map_or(&[], |input| &input.sources));
        input
    }

    fn open(&mut self, redirect: &Redirect) -> Result<Stream, Error> {
        let accesses: &[Access] = match redirect.kind {
            RedirectKind::HereDocument { expands: true } => {
                return self.here_document(&redirect.target).map(Stream::Content);
            }
            RedirectKind::HereDocument { expands: false } => {
                self.spend(redirect.target.len())?;
                return Ok(Stream::Content(Text::new(&redirect.target)));
            }
            RedirectKind::HereString => {
                let mut content = self.single(&redirect.target)?;
                content.text.push('\n');
                return Ok(Stream::Content(content));
            }
            RedirectKind::Read => &[Access::Read],
            RedirectKind::Write | RedirectKind::CopyOutput => &[Access::Write],
            RedirectKind::ReadWrite => &[Access::Read, Access::Write],
            RedirectKind::CopyInput => &[],
        };
        let targets = self.redirect_targets(&redirect.target)?;
        let target = &targets[0];
        let copies = matches!(redirect.kind, RedirectKind::CopyInput | RedirectKind::CopyOutput);
        if copies && target.text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
            return Ok(Stream::Descriptor);
        }
        for (target, access) in targets.iter().flat_map(|target| accesses.iter().map(move |access| (target, *access))) {
            self.touch(target, access)?;
        }
        Ok(match target.pipe() {
            Some(content) => Stream::Content(content.clone()),
            None if copies || target.wild || paths::is_descriptor(&target.text) => Stream::Descriptor,
            None if target.text.starts_with("/dev/tcp/") => Stream::Descriptor,
            None => Stream::File,
        })
    }
}
