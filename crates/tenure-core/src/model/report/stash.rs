//! A pass between `git stash` and `git stash pop` is of other code than what is on disk afterwards.
//!
//! An agent does this to see whether a failure was there before its change, so that pass must not replace the failure.

use std::collections::HashMap;

use super::Grade;
use super::run::Run;
use super::subject::PlaceFinder;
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
        match words {
            ["git", "stash", "pop" | "apply", ..] => Some(Self::Pop),
            ["git", "stash"] | ["git", "stash", "push" | "save", ..] => Some(Self::Push),
            ["git", "stash", flag, ..] if flag.starts_with('-') => Some(Self::Push),
            _ => None,
        }
    }
}

/// Makes each such pass unknown. `runs` has the latest to start first, each with the index of its record in `records`.
pub(super) fn doubt_passes(runs: &mut [(usize, Run)], records: &[Record], find_place: PlaceFinder<'_>) {
    // For each worktree with a pop whose push has not been met yet, the passes that came before that pop.
    let mut before_pop: HashMap<String, Vec<&mut Run>> = HashMap::new();
    for (index, run) in runs {
        if run.stash.is_none() && before_pop.is_empty() {
            continue;
        }
        let record = &records[*index];
        let worktree = find_place(record.cwd.as_deref().unwrap_or_default(), None).path().to_owned();
        match run.stash {
            Some(Stash::Pop) => {
                before_pop.entry(worktree).or_default();
            }
            Some(Stash::Push) => {
                for pass in before_pop.remove(&worktree).unwrap_or_default() {
                    (pass.grade, pass.is_unseen, pass.is_notable) = (Grade::Unknown, true, false);
                    pass.reason = Some(STASHED.into());
                }
            }
            None => {
                // A service or a step is no test, and is not run again on request.
                let is_of_stack = record.kind != Kind::Task || record.labels.contains_key(CONFIG_LABEL);
                if let Some(passes) = before_pop.get_mut(&worktree)
                    && run.grade == Grade::Pass
                    && !run.is_chore
                    && !is_of_stack
                {
                    passes.push(run);
                }
            }
        }
    }
}
