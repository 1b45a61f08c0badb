//! Which requests reach a policy.

use foldhash::HashSet;

use super::world::{
    effects::{Access, Effects},
    types::{self, Action, Actions},
};

#[derive(Clone)]
pub(super) struct Interests {
    actions: Actions,
    programs: HashSet<String>,
    /// One bit for each kind of access.
    accesses: u8,
    hidden: bool,
    secrets: bool,
    pub(super) sessions: bool,
}

impl From<types::Interests> for Interests {
    fn from(types::Interests { actions, programs, accesses, hidden, secrets, sessions }: types::Interests) -> Self {
        let accesses = accesses.into_iter().fold(0, |bits, access| bits | bit(access));
        Self { actions, programs: programs.into_iter().collect(), accesses, hidden, secrets, sessions }
    }
}

impl Interests {
    pub(super) fn widened(&self) -> Self {
        Self { actions: Actions::all(), sessions: true, ..self.clone() }
    }

    pub(super) fn cover(&self, action: &Action, effects: &Effects) -> bool {
        let kind = match action {
            Action::Execute(_) => Actions::EXECUTE,
            Action::Upload(_) => Actions::UPLOAD,
            Action::Download(_) => Actions::DOWNLOAD,
            Action::List(_) => Actions::LIST,
            Action::Exists(_) => Actions::EXISTS,
            Action::Http(_) => Actions::HTTP,
        };
        self.actions.contains(kind)
            || (self.hidden && !effects.hidden.is_empty())
            || (self.secrets && !effects.secrets.is_empty())
            || effects.files.iter().any(|file| self.accesses & bit(file.access) != 0)
            || effects.runs.iter().any(|run| self.programs.contains(&run.program))
    }
}

fn bit(access: Access) -> u8 {
    1 << access as u8
}
