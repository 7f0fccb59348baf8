//! Which folder a shell is in after commands that are joined by `&&` and `||`.
//!
//! What follows `cd web &&` runs in `web` or not at all. What follows the whole chain runs in any case,
//! so its folder depends on whether that `cd` ran and succeeded.

use rable::ListOperator;

use super::Shell;
use crate::model::shell::folder::{self, Folders, Found};

#[derive(Default)]
pub(super) struct Route {
    /// Whether the next command may be skipped, because of one before it.
    may_skip: bool,
    follows_or: bool,
    /// Where the chain stops, if a `cd` in it has failed or may not have happened.
    stop: Option<Stop>,
    was_unreachable: bool,
}

enum Stop {
    In(String),
    NotKnown,
}

impl Route {
    pub fn starting_in(shell: &Shell) -> Self {
        Self { was_unreachable: shell.is_unreachable, ..Self::default() }
    }

    /// Takes note of a command that started in the folder `before`, and of the operator after it.
    pub fn follow(&mut self, shell: &mut Shell, before: String, operator: Option<ListOperator>, folders: &Folders) {
        let has_moved = shell.folder != before;
        if has_moved && self.follows_or {
            // In `A || cd web && B`, B also runs if the `cd` is skipped.
            shell.folder = folder::uncertain(&shell.folder);
        } else if has_moved && self.stop.is_none() {
            self.stop = match folders.get(&shell.folder) {
                _ if self.may_skip => Some(Stop::NotKnown),
                None | Some(Found::At(_)) => None,
                Some(Found::Refused | Found::Missing) => Some(Stop::In(before)),
                Some(Found::Gone) => Some(Stop::NotKnown),
            };
        }
        self.follows_or = operator == Some(ListOperator::Or);
        self.may_skip |= !has_moved || self.follows_or;
        if self.follows_or {
            self.finish(shell);
        }
    }

    /// Puts the shell where it is for a command that also runs if those so far have failed.
    pub fn finish(&mut self, shell: &mut Shell) {
        shell.is_unreachable = self.was_unreachable;
        match self.stop.take() {
            Some(Stop::In(folder)) => shell.folder = folder,
            Some(Stop::NotKnown) => shell.folder = folder::uncertain(&shell.folder),
            None => {}
        }
    }
}
