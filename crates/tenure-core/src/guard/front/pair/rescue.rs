//! What front does when the keeper has been killed, and the keeper's children have become its own.

use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;
use tenure_sys::signals::Signals;

use crate::backend::Backend;
use crate::guard::keeper::record::Recorder;
use crate::guard::keeper::teardown;
use crate::guard::keeper::tree::Tree;
use crate::model::record::{Exit, Record};
use crate::model::verdict::Verdict;
use crate::plan::Plan;

/// Kills the tree at once, writes the record unless the keeper had, and returns how Tenure is to exit.
pub(super) fn rescue(plan: &Plan, recorder: &mut Recorder, backend: Box<dyn Backend>, signals: &Signals) -> Exit {
    let store = recorder.state.store().cloned();
    if let Some(Ok(Some(entry))) = store.as_ref().map(|store| store.entry(&plan.id))
        && !entry.damaged
    {
        // The keeper may have died before it wrote down who it was.
        let keeper = entry.live.keeper.or(recorder.state.live.keeper);
        recorder.state.live = entry.live;
        recorder.state.live.keeper = keeper;
    }
    let mut tree = Tree::new(backend, plan, store.clone());
    tree.backend.take_charge(&mut recorder.state.live).log_failure();
    // The keeper granted the leases, so front knows them only from the state folder.
    for service in tree.started_inside() {
        if service.is_detached() {
            tree.spare(service.record.id.clone(), service.guards().collect());
        }
    }
    // The keeper's helpers are on their way out, and are no leftovers of the service.
    for helper in recorder.state.live.monitoring.helpers.iter().filter(|helper| procfs::exists(**helper)) {
        if tree.backend.children().contains(&helper.pid) {
            tree.helpers.push(helper.pid);
            tree.end_helper(helper.pid);
        }
    }
    teardown::end_tree(&mut tree, signals, Duration::ZERO);

    if let Some(Ok(Some(record))) = store.map(|store| store.find_record(&plan.id)) {
        let exit = finish_for_keeper(record, recorder);
        tree.close();
        return exit;
    }
    let session_is_clean = recorder.end_session(Some(Duration::ZERO), &mut tree);
    recorder.state.live.record.retained = tree.retained();
    let cleanup = tree.close().proven_if(session_is_clean);
    recorder.conclude(Verdict::unknown("its keeper was killed, so the command's end was not observed"), cleanup, None)
}

/// Does what the keeper had left to do after it had written `record`.
fn finish_for_keeper(record: Record, recorder: &mut Recorder) -> Exit {
    if let Some(file) = &recorder.state.file {
        file.remove();
    }
    let exit = match record.exit {
        // This keeps a death by a signal apart from an exit with the same status.
        Some(exit) if Some(exit.status()) == record.tenure_exit => exit,
        _ => Exit::with_code(record.tenure_exit.unwrap_or(2)),
    };
    recorder.state.live.record = record;
    recorder.report();
    exit
}
