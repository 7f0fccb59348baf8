//! Tearing down kept programs, one at a time, and recording their ends.

use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{process, procfs};

use super::Kept;
use crate::guard::keeper::tree::Tree;
use crate::model::record::Outcome;
use crate::model::time::Timestamp;

/// Makes the back end of the program at `index` the tree's. The tree's goes back to its program, or is dropped if it
/// was the task's.
pub(in crate::guard) fn lend_backend(kept: &mut [Kept], index: usize, tree: &mut Tree<'_>) {
    let Some(backend) = kept[index].backend.take() else { return };
    let previous = std::mem::replace(&mut tree.backend, backend);
    let mut others = kept.iter_mut().enumerate().filter(|(other, _)| *other != index);
    if let Some((_, owner)) = others.find(|(_, program)| program.backend.is_none()) {
        owner.backend = Some(previous);
    }
}

/// If a program is to end, leaves only its processes unspared in the tree, and returns its grace period.
pub(in crate::guard) fn begin_next_teardown(kept: &mut [Kept], tree: &mut Tree<'_>) -> Option<Duration> {
    // An orphan could be any program's, so the last lease answers for them all.
    let is_last = kept.len() == 1;
    let has_gone = |program: &Kept| {
        if program.is_rest() {
            tree.is_empty()
        } else {
            !process::may_exist(program.root) && (!is_last || tree.is_empty())
        }
    };
    let index = kept.iter().position(|program| program.ending.is_some() || has_gone(program))?;
    lend_backend(kept, index, tree);

    let listed = tree.backend.listed();
    let mut of_others = Vec::new();
    let is_rest = kept[index].is_rest();
    if is_rest {
        let listed_by_others = kept.iter().filter_map(|program| program.backend.as_ref()?.listed()).flatten();
        of_others.extend(listed_by_others.filter_map(procfs::identity));
    } else if !is_last {
        for orphan in tree.members() {
            if listed.as_ref().is_none_or(|listed| !listed.contains(&orphan.pid())) {
                of_others.extend(procfs::identity(orphan.pid()));
            }
        }
    }
    let program = &mut kept[index];
    // Where the kernel lists no members, an orphan that is spared may be this program's.
    program.is_complete = Some(is_rest || listed.is_some() || of_others.is_empty());
    tree.stop_sparing(program.id());
    tree.spare(program.id().clone(), of_others);
    let within = program.ending.and_then(|(_, within)| within);
    Some(within.unwrap_or(Duration::MAX).min(program.state.live.grace))
}

/// Records the program whose teardown is over, and takes it off the list.
pub(in crate::guard) fn record_end(kept: &mut Vec<Kept>, tree: &mut Tree<'_>) {
    let Some(index) = kept.iter().position(|program| program.is_complete.is_some()) else { return };
    let Kept { mut exit, ending, state, is_complete, .. } = kept.remove(index);
    if state.live.all_but.is_some() {
        exit = tree.last_exit;
    }
    let mut record = state.live.record;
    record.cleanup = Some(tree.close().proven_if(is_complete == Some(true)));
    tree.stop_sparing(&record.id);

    (record.outcome, record.tenure_exit) = match (ending, exit) {
        (Some((outcome, _)), _) => (outcome, Some(0)),
        (None, Some(exit)) if exit.status() == 0 => (Outcome::Succeeded, Some(0)),
        (None, Some(exit)) => (Outcome::Failed, Some(exit.status())),
        (None, None) => (Outcome::Unknown, None),
    };
    (record.exit, record.ended) = (exit, Some(Timestamp::now()));
    for attempt in &mut record.attempts {
        (attempt.exit, attempt.ended) = (exit, record.ended);
    }
    let is_recorded = state.store.is_ok_and(|store| store.append_or_note_loss(&record).log_failure().is_some());
    // With no record of what may be left, the state file must stay for a sweep.
    if let Some(file) = state.file
        && (is_recorded || record.is_clean())
    {
        file.remove();
    }
}
