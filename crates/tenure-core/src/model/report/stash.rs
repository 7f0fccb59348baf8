//! A pass between `git stash` and `git stash pop` is of other code than what is on disk afterwards.
//!
//! An agent does this to see whether a failure was there before its change, so that pass must not replace the failure.

use std::collections::{HashMap, HashSet};

use super::run::Run;
use super::runs::Runs;
use super::subject::PlaceFinder;
use super::{Grade, look_ups};
use crate::model::place::CONFIG_LABEL;
use crate::model::record::Kind;

const STASHED: &str = "it passed while changes were stashed; run it again";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stash {
    Push,
    Pop,
}

impl Stash {
    pub fn of(words: &[&str]) -> Option<Self> {
        let ["git" | "/usr/bin/git", arguments @ ..] = words else { return None };
        match look_ups::after_gits_own_options(arguments) {
            ["stash", "pop" | "apply" | "branch", ..] => Some(Self::Pop),
            ["stash"] | ["stash", "push" | "save", ..] => Some(Self::Push),
            ["stash", flag, ..] if flag.starts_with('-') => Some(Self::Push),
            _ => None,
        }
    }
}

/// What is known of one worktree, on the way back in time from its last pop.
#[derive(Default)]
struct History {
    /// The pops whose pushes have not been met yet.
    open_pops: usize,
    /// The numbers of the passes since the last push that was met.
    passes: Vec<usize>,
}

/// The numbers of such passes.
#[derive(Default)]
pub(super) struct Doubts(HashSet<usize>);

impl Doubts {
    pub fn among(runs: &Runs<'_>, find_place: PlaceFinder<'_>) -> Self {
        let mut worktrees: HashMap<String, History> = HashMap::new();
        let mut doubted = HashSet::new();
        runs.each(|number, _, record, run| {
            if run.stash != Some(Stash::Pop) && worktrees.is_empty() {
                return;
            }
            let worktree = find_place(record.cwd.as_deref().unwrap_or_default(), None).path().to_owned();
            if run.stash == Some(Stash::Pop) {
                let history = worktrees.entry(worktree).or_default();
                if history.open_pops == 0 {
                    // These came between one stash and the next.
                    history.passes.clear();
                }
                history.open_pops += 1;
                return;
            }
            let Some(history) = worktrees.get_mut(&worktree) else { return };
            // A service or a step is no test, and is not run again on request.
            let is_of_stack = record.kind != Kind::Task || record.labels.contains_key(CONFIG_LABEL);
            if run.stash == Some(Stash::Push) {
                // A push with no open pop counts too, since a later push may have had nothing to save.
                history.open_pops = history.open_pops.saturating_sub(1);
                doubted.extend(history.passes.drain(..));
            } else if run.grade == Grade::Pass && !run.is_chore && !is_of_stack {
                history.passes.push(number);
            }
        });
        Self(doubted)
    }

    /// Makes the run unknown if it is one of them.
    pub fn apply(&self, number: usize, run: &mut Run) {
        if self.0.contains(&number) {
            (run.grade, run.is_unseen, run.is_notable) = (Grade::Unknown, true, false);
            run.reason = Some(STASHED.into());
        }
    }
}
