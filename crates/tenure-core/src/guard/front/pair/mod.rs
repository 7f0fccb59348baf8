//! Front and keeper as two processes, each of which cleans up if the other is killed.

mod child;
mod relay;
mod rescue;

use std::io;

use tenure_sys::fd::{self, AsFd};
use tenure_sys::log::LogFailure;
use tenure_sys::signals::Signals;
use tenure_sys::{process, procfs};

use self::child::{ChildGuard, Done, Forked};
use self::relay::Relay;
use crate::backend::{self, Remaining};
use crate::guard::guard_process::{GuardProcess, identity_of_younger};
use crate::guard::keeper::record::Recorder;
use crate::guard::keeper::run::run_keeper;
use crate::guard::link::{Link, ToFront, ToKeeper};
use crate::model::error::{Cannot, Result};
use crate::model::record::{Cleanup, Exit};
use crate::model::signal::Signal;
use crate::plan::Plan;
use crate::role::Role;
use crate::wire::Inbox;

/// Runs the workload, and returns how Tenure is to exit.
pub(super) fn run_guards(plan: &Plan, recorder: &mut Recorder, mut process: GuardProcess) -> Result<Exit> {
    // The caller's descriptors are listed once for both guards, while few others are open.
    fd::inherited();
    let (to_keeper, to_front) = make_link().cannot("make a pipe")?;
    let mut relay = Relay::new(to_keeper);
    // A detached service's front is a new process, so it has no children even where it can't ask.
    if process.front.pid == 1 || plan.spec.is_detached() || !process::has_children() {
        recorder.state.live.front = Some(process.front);
        return spawn_keeper(plan, recorder, process, Some(relay), to_front);
    }
    // After `helper & exec tenure run …`, a subreaper here would adopt the helper's orphans. So a second front becomes
    // the subreaper, and this one only passes signals on.
    match child::fork_guard().cannot("start a keeper")? {
        Forked::Child(parent) => {
            drop(relay);
            process.signals.reopen_after_fork();
            recorder.state.live.front = procfs::identity(process::own_pid());
            let exit = spawn_keeper(plan, recorder, process, None, to_front);
            let exit = exit.unwrap_or_else(|error| recorder.refuse(error.into()));
            child::tell_parent(&parent, &Done { exit, is_staying: false });
            process::exit_now(0)
        }
        Forked::Parent(mut second_front) => {
            drop(to_front);
            (recorder.attachments.port, recorder.attachments.start_lock) = (None, None);
            relay.serve(&process.signals, &mut second_front, true);
            Ok(second_front.outcome().unwrap_or(Exit::with_code(2)))
        }
    }
}

/// Front's end of the link, and the keeper's.
fn make_link() -> io::Result<(Link<ToFront>, Link<ToKeeper>)> {
    let (keeper_reads, front_writes) = fd::pipe()?;
    let (front_reads, keeper_writes) = fd::pipe()?;
    fd::set_nonblocking(&front_writes)?;
    fd::set_nonblocking(&keeper_writes)?;
    Ok((
        Link { outgoing: front_writes, incoming: Inbox::new(front_reads) },
        Link { outgoing: keeper_writes, incoming: Inbox::new(keeper_reads) },
    ))
}

/// Sets up the back end, forks the keeper, and waits for it. `relay` is `None` in a second front.
fn spawn_keeper(
    plan: &Plan,
    recorder: &mut Recorder,
    mut process: GuardProcess,
    mut relay: Option<Relay>,
    to_front: Link<ToKeeper>,
) -> Result<Exit> {
    let mut backend = backend::create(plan, &mut recorder.state)?;
    recorder.attachments.start_lock = None;
    let mut keeper = match child::fork_guard() {
        Ok(Forked::Parent(keeper)) => keeper,
        Ok(Forked::Child(parent)) => {
            drop(relay);
            Role::Keeper.assume(&["keeper", plan.id.as_str()]);
            process.signals.reopen_after_fork();
            let front = process.front;
            run_keeper(plan, recorder, process, backend, Some(to_front), |exit, is_staying| {
                child::tell_parent(&parent, &Done { exit, is_staying });
                if !fd::CAN_CONTINUE {
                    process::signal(front, &[Signal::CONT]).log_failure();
                }
            });
            process::exit_now(0)
        }
        Err(error) => {
            backend.release(Remaining::Nothing, &mut Cleanup::default()).log_failure();
            return Err(error).cannot("start a keeper");
        }
    };
    recorder.state.live.keeper = identity_of_younger(process.front, keeper.pid);
    drop(to_front);
    recorder.attachments.port = None;
    // The relay must live until the keeper is done, because the keeper takes the end of the link for front's death.
    match &mut relay {
        Some(relay) => relay.serve(&process.signals, &mut keeper, !plan.spec.is_detached()),
        None => wait_for(&mut keeper, &process.signals),
    }
    match keeper.outcome() {
        Some(exit) => Ok(exit),
        None => Ok(rescue::rescue(plan, recorder, backend, &process.signals)),
    }
}

/// For a second front, whose signals are the first one's to pass on.
fn wait_for(keeper: &mut ChildGuard, signals: &Signals) {
    fd::close_inherited();
    let mut timeout = None;
    while let Ok([false, _]) = fd::wait([Some(keeper.as_fd()), Some(signals.as_fd())], timeout) {
        signals.take();
        timeout = keeper.continue_if_stopped();
    }
}
