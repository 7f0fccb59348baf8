//! A pass between `git stash` and `git stash pop` is of other code than what is on disk afterwards.
//!
//! An agent does this to see whether a failure was there before its change, so that pass must not replace the failure.

use std::collections::HashMap;

use super::run::Run;
use super::subject::PlaceFinder;
use super::{Grade, look_ups};
use crate::model::place::CONFIG_LABEL;
use crate::model::record::{Kind, Record};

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
struct History<'a> {
    /// The pops whose pushes have not been met yet.
    open_pops: usize,
    /// The passes since the last push that was met.
    passes: Vec<&'a mut Run>,
}

/// Makes each such pass unknown. `runs` has the latest to start first, each with the index of its record in `records`.
pub(super) fn doubt_passes(runs: &mut [(usize, Run)], records: &[Record], find_place: PlaceFinder<'_>) {
    let mut worktrees: HashMap<String, History<'_>> = HashMap::new();
    for (index, run) in runs {
        if run.stash != Some(Stash::Pop) && worktrees.is_empty() {
            continue;
        }
        let record = &records[*index];
        let worktree = find_place(record.cwd.as_deref().unwrap_or_default(), None).path().to_owned();
        if run.stash == Some(Stash::Pop) {
            let history = worktrees.entry(worktree).or_default();
            if history.open_pops == 0 {
                // These came between one stash and the next.
                history.passes.clear();
            }
            history.open_pops += 1;
            continue;
        }
        let Some(history) = worktrees.get_mut(&worktree) else { continue };
        // A service or a step is no test, and is not run again on request.
        let is_of_stack = record.kind != Kind::Task || record.labels.contains_key(CONFIG_LABEL);
        if run.stash == Some(Stash::Push) {
            // A push with no open pop counts too, since a later push may have had nothing to save.
            history.open_pops = history.open_pops.saturating_sub(1);
            for pass in history.passes.drain(..) {
                (pass.grade, pass.is_unseen, pass.is_notable) = (Grade::Unknown, true, false);
                pass.reason = Some(STASHED.into());
            }
        } else if run.grade == Grade::Pass && !run.is_chore && !is_of_stack {
            history.passes.push(run);
        }
    }
}
