//! Front: the process that the caller waits for, and the one that cleans up if the keeper is killed.

#[cfg_attr(unix, path = "pair/mod.rs")]
#[cfg_attr(windows, path = "solo.rs")]
mod guards;

use tenure_sys::signals::{self, Inheritance, Signals};
use tenure_sys::{fd, process, procfs};

use super::attachments::Attachments;
use super::guard_process::{GuardProcess, Parent};
use super::keeper::record::Recorder;
use super::panic;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Pid;
use crate::model::record::Kind;
use crate::plan::Plan;
use crate::role::Role;
use crate::store::Store;

/// Turns this process into the workload's front, and exits as the command did.
pub(crate) fn run_front(plan: &Plan, store: Result<Store>, attachments: Attachments) -> ! {
    if let Some(policy) = &plan.policy {
        crate::policy::adopt(policy);
    }
    let inheritance = if plan.spec.is_detached() { Inheritance::start_afresh() } else { Inheritance::take_over() };
    panic::keep_for_record(store.as_ref().ok().cloned(), plan.id.clone());
    let mut recorder = Recorder::new(plan, store, attachments);
    if let Some(refusal) = recorder.attachments.refusal.take() {
        signals::exit_as(recorder.refuse(refusal))
    }
    let exit = set_up(plan, inheritance).and_then(|process| guards::run_guards(plan, &mut recorder, process));
    signals::exit_as(exit.unwrap_or_else(|error| recorder.refuse(error.into())))
}

fn set_up(plan: &Plan, inheritance: Inheritance) -> Result<GuardProcess> {
    plan.check_policy()?;
    let own = procfs::own_stat().cannot("watch processes")?;
    let is_service = plan.spec.kind() == Kind::Service;
    Role::Front.assume(&[if is_service { "serve" } else { "run" }, plan.id.as_str()]);
    if plan.spec.is_detached() {
        process::start_os_session().cannot("detach the service")?;
        fd::close_inherited();
    }
    let parent = if plan.spec.die_with_parent { Some(watch_parent(own.parent)?) } else { None };
    Ok(GuardProcess { front: own.identity, inheritance, signals: Signals::open().cannot("receive signals")?, parent })
}

/// It takes a pidfd, because `PR_SET_PDEATHSIG` fires as soon as the parent's thread exits.
fn watch_parent(parent: Pid) -> Result<Parent> {
    let handle = process::open_handle(parent).cannot("watch the parent for --die-with-parent")?;
    // If the number is still the parent's after the open, so is the handle.
    if process::parent_pid() == parent {
        Ok(Parent { pid: parent, handle })
    } else {
        Err(Error::system("the parent has already died, and --die-with-parent was given"))
    }
}
