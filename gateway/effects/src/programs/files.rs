//! The files that a program's operands and options name.

use super::Invocation;
use super::table::{Mode, Role, Trait};
use crate::Access;
use crate::analysis::{Analysis, Done};
use crate::text::{self, Selection, Text, UNKNOWN};

impl Invocation<'_> {
    /// Each operand with its role, up to any command.
    pub(super) fn roles(&self) -> impl Iterator<Item = (Role, &Text)> {
        let leading = self.leading();
        let changed = self.modes().filter_map(|mode| if let Mode::As(role) = mode { Some(role) } else { None }).last();
        let repeated = changed.or(self.program.repeated).unwrap_or(Role::Text);
        let has_last = self.operands.len() > leading.len() + 1 && self.values_of(Role::Target).next().is_none();
        let last = self.program.last.filter(|_| has_last);
        let role = move |index: usize| match leading.get(index) {
            Some(role) => *role,
            None => last.filter(|_| index + 1 == self.operands.len()).unwrap_or(repeated),
        };
        let roles = self.operands.iter().enumerate().map(move |(index, operand)| (role(index), operand));
        let own = self.trailing.filter(|_| self.program.is(Trait::Trailing)).unwrap_or(usize::MAX);
        roles.take(own).take_while(|(role, _)| !matches!(role, Role::Command | Role::Line))
    }

    /// The options' values and the operands that have `role`.
    pub(super) fn all_of(&self, role: Role) -> impl Iterator<Item = &Text> {
        self.values_of(role).chain(self.roles().filter(move |(own, _)| *own == role).map(|(_, operand)| operand))
    }

    /// Which files below its operands it reaches, if it descends.
    pub(super) fn descent(&self) -> Option<Selection> {
        (self.program.is(Trait::Recursive) || self.is_in(Mode::Recursive)).then(|| self.filters())
    }

    pub(super) fn filters(&self) -> Selection {
        let mut selection = Selection::default();
        for option in &self.options {
            // An unknown exclusion spares nothing for certain, and an unknown inclusion may admit anything.
            let Some(pattern) = option.value.as_ref().map(|value| value.text.replace(UNKNOWN, "*")) else { continue };
            let is_known = option.value.as_ref().is_some_and(|value| value.literal().is_some());
            let (role, pattern) = match (option.role(), pattern.strip_prefix('!')) {
                (Role::Glob, Some(negated)) => (Role::Exclude, negated),
                (role, _) => (role, pattern.as_str()),
            };
            if matches!(role, Role::Include | Role::Glob) {
                selection.includes.push(pattern.into());
            }
            if is_known && matches!(role, Role::Exclude | Role::ExcludeFile) {
                selection.excludes.push(pattern.into());
            }
            if is_known && matches!(role, Role::Exclude | Role::ExcludeFolder) {
                selection.excluded_folders.push(pattern.into());
            }
        }
        if self.program.is(Trait::SkipsHidden) && !self.is_in(Mode::All) && selection.includes.is_empty() {
            selection.excludes.push(".*".into());
            selection.excluded_folders.push(".*".into());
        }
        selection
    }

    fn is_remote(&self, path: &Text) -> bool {
        let host = || path.text.split('/').next().unwrap_or_default();
        path.text.as_bytes().contains(&b':')
            && (path.text.contains("://") || self.program.is(Trait::Remote) && host().contains(':'))
    }
}

impl Analysis<'_> {
    pub(super) fn touch_operands(&mut self, call: &Invocation) -> Done {
        if call.name == "mkdir" {
            self.shell.last_made = call.operands.last().cloned();
        }
        let below = call.descent();
        let (mut has_files, mut has_output) = (false, false);
        for (role, value) in call.options.iter().filter_map(|option| Some((option.role(), option.value.as_ref()?))) {
            has_output |= matches!(role, Role::Write | Role::Into | Role::Target);
            self.touch_as(role, value, call, None)?;
        }
        for (role, operand) in
            call.roles().filter(|(_, operand)| !call.program.is(Trait::Stop) || !operand.text.starts_with('-'))
        {
            has_files |= role != Role::Text;
            has_output |= matches!(role, Role::Write | Role::Into | Role::Target);
            self.touch_as(role, operand, call, below.as_ref())?;
        }
        let reads_pipe = self.shell.input.is_some() && call.program.is(Trait::Recursive);
        let here = call.program.here.or(call.is_in(Mode::Here).then_some(Role::Into)).filter(|role| match role {
            Role::Into | Role::Target => !has_output,
            _ => !has_files && below.is_some() && !reads_pipe,
        });
        here.map_or(Ok(()), |role| self.touch_as(role, &Text::new("."), call, below.as_ref()))
    }

    fn touch_as(&mut self, role: Role, path: &Text, call: &Invocation, below: Option<&Selection>) -> Done {
        // `echo *` lists files as well as `ls` does.
        if role == Role::Text && (path.glob || path.selection().is_some()) {
            return self.touch(path, Access::Name);
        }
        if matches!(role, Role::Text | Role::Code | Role::Script) || path.text == "-" || call.is_remote(path) {
            return Ok(());
        }
        match role {
            Role::Read => self.touch_below(path, Access::Read, below),
            Role::Write => self.touch_below(path, Access::Write, below),
            Role::Delete => [path]
                .into_iter()
                .chain(&self.if_unset(path))
                .try_for_each(|path| self.touch_below(path, Access::Delete, below)),
            // `ls *` lists what each match holds.
            Role::Name if call.name == "ls" && path.glob && below.is_none() && !call.has("-d") => {
                [path, &inside(path, &Text::new("*"))].into_iter().try_for_each(|path| self.touch(path, Access::Name))
            }
            Role::Name => self.touch_below(path, Access::Name, below),
            Role::Edit => {
                [Access::Read, Access::Write].into_iter().try_for_each(|access| self.touch_below(path, access, below))
            }
            Role::Move => {
                [Access::Read, Access::Delete].into_iter().try_for_each(|access| self.touch_below(path, access, below))
            }
            Role::Into => self.write_into(path),
            Role::Target => self.copy_to(path, call),
            Role::Data => match path.text.split_once('@').or_else(|| path.text.split_once("=<")) {
                Some((name, file)) if !name.contains(['{', ' ', ':']) && !name.trim_end_matches('=').contains('=') => {
                    self.touch_as(Role::Read, &path.derive(file.split(';').next().unwrap_or_default()), call, None)
                }
                _ => Ok(()),
            },
            Role::Object => self.touch(&path.derive(path.text.rsplit(':').next().unwrap_or_default()), Access::Read),
            _ => Ok(()),
        }
    }

    pub(super) fn write_into(&mut self, folder: &Text) -> Done {
        self.touch(&inside(folder, &Text::new(UNKNOWN)), Access::Write)
    }

    /// The text does not say whether `target` is a folder, so both it and each source's name inside it are written.
    fn copy_to(&mut self, target: &Text, call: &Invocation) -> Done {
        self.touch(target, Access::Write)?;
        let mirrored = call.is_in(Mode::Mirror).then(|| call.filters());
        for (_, source) in call.roles().filter(|(role, _)| *role != Role::Target) {
            let is_contents = call.is_in(Mode::Exact) || call.program.is(Trait::Remote) && source.text.ends_with('/');
            let name = match text::base_name(&source.text) {
                _ if is_contents => ".",
                ".." => ".",
                _ if call.has("--parents") || call.has("--relative") => &source.text,
                name => name.rsplit(':').next().unwrap_or_default(),
            };
            let copy = inside(target, &source.derive(name));
            self.touch(&copy, Access::Write)?;
            if mirrored.is_some() {
                self.touch_below(&copy, Access::Delete, mirrored.as_ref())?;
            }
        }
        Ok(())
    }
}

/// The path of `name` in `folder`.
pub(super) fn inside(folder: &Text, name: &Text) -> Text {
    let mut path = folder.clone();
    path.push_str("/");
    path.push(name);
    path
}
