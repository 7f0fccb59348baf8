//! The keeper's life outside its loop: everything up to the first attempt, and the end.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

#[cfg(unix)]
use tenure_sys::fence::Fence;
use tenure_sys::process::{self, Alone};
use tenure_sys::spawn::Program;
use tenure_sys::{fd, procfs, startup};

use super::front::Post;
use super::ledger::Ledger;
use super::link::{End, Message, Sender};
use super::lookout::{self, Lookout};
use super::queue::Waiter;
use super::service::Service;
use super::starter::{Starter, identity_of_younger};
use super::tree::Tree;
use super::watch::Keeper;
use super::{Plan, kept, requests};
use crate::backend::Container;
use crate::model::error::{Cannot, Error, Result};
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::text::fill_port;
use crate::model::verdict::{self, Cause, Ending, Refusal};
use crate::model::{attribution, trace};

enum NoStart {
    Refused(Refusal),
    /// While it waited for its slot.
    Ended(Cause),
}

impl From<Error> for NoStart {
    fn from(error: Error) -> Self {
        Self::Refused(error.into())
    }
}

/// Turns this child of front into the keeper.
#[cfg(unix)]
pub(super) fn keep<'a>(
    plan: &'a Plan,
    ledger: &mut Ledger<'a>,
    post: &Post,
    container: Box<dyn Container>,
    link: End,
    verdict: Sender,
) -> ! {
    process::set_name(c"tenure-keeper");
    startup::set_title(post.alone, &post.front, &["tenure", "keeper", plan.id.as_str()]);
    let mut tree = Tree::new(container, plan, ledger.store().cloned());
    let (exit, kept) = conduct(plan, ledger, post, &mut tree, Some(link));
    verdict.send(Message::Done { exit, staying: !kept.is_empty() });
    if !fd::CAN_CONTINUE {
        let _ = process::signal(post.front.identity, &[Signal::CONT]);
    }
    // Last, so that systemd's tidying holds up nothing. If it is front's child, this does nothing.
    let helper = tree.container.helper().filter(|helper| procfs::exists(*helper));
    helper.into_iter().for_each(|helper| process::end_child(helper.pid));
    if let Some(store) = ledger.store().cloned().filter(|_| !kept.is_empty()) {
        (ledger.file, ledger.attachments) = Default::default();
        kept::tend(&store, kept, tree, &post.signals);
    }
    process::exit_now(0)
}

/// Sees the workload through to its record. Returns how Tenure is to exit, and the programs that are kept.
pub(super) fn conduct<'a>(
    plan: &'a Plan,
    ledger: &mut Ledger<'a>,
    post: &Post,
    tree: &mut Tree<'a>,
    link: Option<End>,
) -> (Exit, Vec<kept::Kept>) {
    let (ended, kept) = match begin(plan, ledger, post, tree, link.as_ref()) {
        Ok((starter, service)) => {
            let lookout = Lookout::post(post.alone, ledger, tree);
            let ended = Keeper::new(plan, ledger, post, tree, link, starter, service).run();
            lookout::attribute(post.alone, lookout, ledger, tree);
            ended
        }
        Err(NoStart::Refused(refusal)) => (Err(refusal), Vec::new()),
        Err(NoStart::Ended(cause)) => {
            (Ok(Ending { cause: Some(cause), between_attempts: true, ..Ending::default() }), Vec::new())
        }
    };
    finish(plan, ledger, post, tree, ended, kept)
}

fn begin<'a>(
    plan: &'a Plan,
    ledger: &mut Ledger<'a>,
    post: &Post,
    tree: &mut Tree<'_>,
    link: Option<&End>,
) -> Result<(Starter, Option<Service>), NoStart> {
    ledger.live.keeper = identity_of_younger(post.front.identity, process::own_pid());
    #[cfg(unix)]
    match tree.container.tracker() {
        Some(tracker) => {
            tracker.begin(post.alone, ledger.live.keeper.ok_or("it can't be seen").cannot("identify the keeper")?);
            ledger.live.tracking = Some(tracker.to_publish());
        }
        None => process::become_subreaper().cannot("become a subreaper")?,
    }
    if let Some(file) = &mut ledger.file {
        file.take_as_keeper().cannot("lock the workload's state")?;
    }
    let command_line = match tree.container.pilot() {
        #[cfg(unix)]
        Some((notes, _)) => super::container::pilot_command(plan, notes, post.alone)?,
        _ => with_port(&plan.spec.command, plan.spec.service.as_ref().and_then(|service| service.port)),
    };
    let mut program = Program::new(&command_line, post.inheritance).cannot("prepare the command")?;
    #[cfg(unix)]
    {
        program.fence = fence(plan, ledger)?;
        program.may_borrow_memory = tree.container.caps().is_none() && tree.container.tracker().is_none();
    }
    export(plan, ledger, post.alone);

    let mut service = None;
    if let Some((spec, store)) = plan.spec.service.as_ref().zip(ledger.store()) {
        // Not `guards()`, which is empty where a sandbox hides the boot's id.
        let guards: Option<Vec<_>> = [ledger.live.front, ledger.live.keeper].into_iter().collect();
        let guards = guards.ok_or("they can't be read").cannot("identify the service's guards")?;
        requests::obtain_lease(store, &plan.id, &plan.session, &plan.enclosing, guards)?;
        service = Some(Service::new(spec, ledger, &mut program)?);
    }
    let mut starter = Starter::new(post, program);
    let gated = starter.spawn_first(plan, ledger, tree, service.as_mut()).map_err(NoStart::Refused)?;
    // From here on a kill of the caller's group misses the keeper, so the command may run.
    process::start_os_session().cannot("leave the caller's process group")?;
    if let Some(slot) = &plan.spec.slot {
        // First, because the wait reads front's messages.
        await_witness(link);
        if let Some(cause) = (Waiter { plan, ledger, post, link, gated: gated.pid }).await_place(slot)? {
            process::end_child(gated.pid);
            return Err(NoStart::Ended(cause));
        }
        if let Some((service, spec)) = service.as_mut().zip(plan.spec.service.as_ref()) {
            // The lease, like the timeout, starts after the wait.
            service.renew(spec.ttl, ledger);
        }
    }
    starter.note_start(gated.pid, ledger, tree)?;
    if plan.spec.slot.is_none() {
        await_witness(link);
    }
    gated.release();
    fd::close_inherited();
    Ok((starter, service))
}

pub(super) fn with_port(command: &[OsString], port: Option<u16>) -> Vec<OsString> {
    let Some(port) = port else { return command.to_vec() };
    let fill =
        |word: &OsString| word.to_str().map_or_else(|| word.clone(), |word| fill_port(word, &port.to_string()).into());
    command.iter().map(fill).collect()
}

/// Front has nearly always said by now that it stands. Without it a signal could arrive twice.
fn await_witness(link: Option<&End>) {
    link.map(|link| fd::is_ready(&link.from_other, Duration::from_secs(1)));
}

#[cfg(unix)]
fn fence(plan: &Plan, ledger: &mut Ledger<'_>) -> Result<Option<Fence>> {
    let containment = &mut ledger.live.record.containment;
    match plan.spec.fence.then(Fence::new).transpose() {
        Ok(fence) => {
            containment.fence = fence.is_some();
            Ok(fence)
        }
        Err(_) if plan.spec.best_effort => {
            containment.unenforced.push("fence".into());
            Ok(None)
        }
        Err(cause) => Err(Error::system(format!(
            "cannot set up --fence: {cause}; it needs Landlock signal scoping (Linux 6.12), and --best-effort runs without it"
        ))),
    }
}

fn export(plan: &Plan, ledger: &Ledger<'_>, alone: Alone) {
    if let Some(store) = ledger.store() {
        alone.set_variable("TENURE_HOME", Some(store.home().as_os_str()));
    }
    alone.set_variable("TENURE_SESSION", Some(OsStr::new(plan.session.as_str())));
    alone.set_variable("TENURE_WORKLOAD", Some(OsStr::new(plan.id.as_str())));
    if let Some(joined) = &ledger.live.record.trace {
        alone.set_variable(trace::VARIABLE, Some(OsStr::new(&joined.traceparent())));
    }
}

fn finish(
    plan: &Plan,
    ledger: &mut Ledger<'_>,
    post: &Post,
    tree: &mut Tree<'_>,
    ended: Result<Ending, Refusal>,
    #[cfg_attr(windows, expect(unused_mut))] mut kept: Vec<kept::Kept>,
) -> (Exit, Vec<kept::Kept>) {
    tree.helpers.clone().into_iter().for_each(|helper| tree.end_helper(helper));
    if ended.is_err() {
        // A process may be waiting at the gate.
        tree.drain(&post.signals, None);
    }
    #[cfg(unix)]
    kept::publish(&mut kept, ledger, tree, &post.signals);
    let hurry = ended.as_ref().is_ok_and(|ending| ending.cause == Some(Cause::FrontLost)).then_some(Duration::ZERO);
    let left = tree.stop_by.map(|by| by.saturating_sub(tenure_sys::clock::awake()));
    let settled = ledger.end_session(hurry.or(left), tree);
    let record = &mut ledger.live.record;
    record.retained = tree.retained();
    if ended.is_ok() {
        record.usage = tree.container.usage();
    }
    let cleanup = tree.close().proven_if(settled);
    let verdict = ended.map_or_else(Into::into, |ending| {
        verdict::judge(&plan.spec, ending, cleanup.state, cleanup.ended_count > tree.ended_earlier)
    });
    let verdict = attribution::weigh(verdict, &ledger.live.record.attribution);
    (ledger.conclude(verdict, cleanup, &tree.listening), kept)
}
