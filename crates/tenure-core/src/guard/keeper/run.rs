//! A keeper's life: the start, the loop, the record, and then any kept programs.

use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::signals::Signals;
use tenure_sys::{clock, fd};

use super::event_loop::Keeper;
use super::front_link::FrontLink;
use super::kept::{self, Kept, shared_panes};
use super::record::Recorder;
use super::tree::Tree;
use super::{port_watcher, start, teardown};
use crate::backend::Backend;
use crate::guard::attachments::Attachments;
use crate::guard::guard_process::GuardProcess;
use crate::guard::link::{Link, ToKeeper};
use crate::model::attribution;
use crate::model::monitoring::{IN_CRASH_LOOP, NOT_RECOVERED};
use crate::model::record::{Exit, Outcome};
use crate::model::status;
use crate::model::time::Timestamp;
use crate::model::verdict::{self, Cause, Ending, Refusal};
use crate::net::allocate;
use crate::plan::Plan;
use crate::stderr::say;

/// Sees the workload through to its record, and returns how Tenure is to exit. `link` is `None` if this process is
/// front too. `on_record` is given that exit as soon as there is one, and whether the keeper stays on for kept programs.
pub(in crate::guard) fn run_keeper(
    plan: &Plan,
    recorder: &mut Recorder,
    process: GuardProcess,
    backend: Box<dyn Backend>,
    link: Option<Link<ToKeeper>>,
    on_record: impl FnOnce(Exit, bool),
) -> Exit {
    if let Some(hold) = &recorder.attachments.port {
        recorder.attachments.port_claim = allocate::claim_while_running(hold.port);
    }
    let mut tree = Tree::new(backend, plan, recorder.state.store().cloned());
    let front = FrontLink::new(process.front, link);
    let started = match check_session(&tree).and_then(|()| start::start(&process, &mut recorder.state, &mut tree)) {
        Ok(started) => started,
        Err(refusal) => {
            end_helpers(&mut tree, &process.signals, true);
            let exit = conclude(recorder, &mut tree, Err(refusal), None);
            on_record(exit, false);
            return exit;
        }
    };

    let mut keeper = Keeper::new(process, recorder, tree, front, started);
    let ended = keeper.run();
    let (recorder, tree, process) = (&mut *keeper.recorder, &mut keeper.tree, &keeper.process);
    let bindings = std::mem::take(&mut recorder.attachments.bindings);
    let has_run = !recorder.state.live.record.attempts.is_empty() || keeper.port_watcher.is_some();
    if let Some(store) = &tree.store
        && has_run
    {
        recorder.state.live.record.attribution =
            port_watcher::attribute(keeper.port_watcher.take(), bindings, store, tree);
    }
    let was_cut_short = match &ended {
        Ok(ending) => ending.between_attempts,
        Err(_) => true,
    };
    end_helpers(tree, &process.signals, was_cut_short);
    kept::publish(&mut keeper.kept, tree, &process.signals);
    let exit = conclude(recorder, tree, ended, keeper.stop_by);
    // A shim (`fail_open`) stands in for a program that leaves its daemon without a word.
    if !tree.plan.spec.quiet && !tree.plan.spec.fail_open {
        let of_panes = shared_panes::notices(tree, &recorder.state.live.record);
        for line in keeper.kept.iter().filter_map(Kept::notice).chain(of_panes) {
            say(line);
        }
    }
    on_record(exit, !keeper.kept.is_empty());

    if !keeper.kept.is_empty() {
        // The caller has gone on, so the keeper lets go of all that it had from it.
        (recorder.state.file, recorder.attachments) = (None, Attachments::default());
        fd::silence_stderr();
        std::env::set_current_dir("/").log_failure();
        keeper.tend_kept_programs();
    }
    exit
}

/// The caller has checked this too, but the session's end may have come before the workload could be seen.
fn check_session(tree: &Tree<'_>) -> Result<(), Refusal> {
    let is_nested = tree.plan.enclosing.iter().any(|live| live.record.session == tree.plan.session);
    match &tree.store {
        Some(store) if !is_nested => Ok(store.check_still_held(&tree.plan.session)?),
        _ => Ok(()),
    }
}

/// With `was_cut_short`, the loop has ended without a teardown, so the tree may still have members.
fn end_helpers(tree: &mut Tree<'_>, signals: &Signals, was_cut_short: bool) {
    for helper in tree.helpers.clone() {
        tree.end_helper(helper);
    }
    if was_cut_short || tree.has_helper_orphans {
        teardown::end_tree(tree, signals, Duration::ZERO);
    }
}

/// Ends the session if the workload owns it, releases the back end, and writes the record.
fn conclude(
    recorder: &mut Recorder,
    tree: &mut Tree<'_>,
    ended: Result<Ending, Refusal>,
    stop_by: Option<Duration>,
) -> Exit {
    let within = match &ended {
        Ok(ending) if ending.cause == Some(Cause::FrontLost) => Some(Duration::ZERO),
        _ => stop_by.map(|by| by.saturating_sub(clock::awake())),
    };
    let session_is_clean = recorder.end_session(within, tree);
    let record = &mut recorder.state.live.record;
    record.retained = tree.retained();
    if ended.is_ok() {
        record.usage = tree.backend.usage();
    }
    let cleanup = tree.close().proven_if(session_is_clean);
    let verdict = match ended {
        Ok(ending) => {
            let ending = Ending { has_only_suspects: tree.has_only_suspects && session_is_clean, ..ending };
            let has_leaked = tree.leftovers.are_of_latest_attempt(&cleanup);
            verdict::judge(&tree.plan.spec, ending, cleanup.state, has_leaked)
        }
        Err(refusal) => refusal.into(),
    };
    let mut verdict = attribution::weigh(verdict, &record.attribution);
    let live = &recorder.state.live;
    if matches!(verdict.outcome, Outcome::Stopped | Outcome::Expired) {
        if status::keeps_failing(&live.record, &live.monitoring, Timestamp::now()) {
            verdict.reason.get_or_insert_default().push_str(IN_CRASH_LOOP);
        } else if live.monitoring.has_not_recovered {
            verdict.reason.get_or_insert_default().push_str(NOT_RECOVERED);
        }
    }
    recorder.conclude(verdict, cleanup, tree.leftovers.listening.as_ref())
}
