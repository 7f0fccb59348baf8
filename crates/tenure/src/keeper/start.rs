//! The keeper's life outside its loop: everything up to the first attempt, and the end.

use std::ffi::{OsStr, OsString};
use std::io;
use std::time::Duration;

use super::front::Post;
use super::ledger::Ledger;
use super::link::{End, Message, Sender};
use super::lookout::{self, Lookout};
use super::queue::Waiter;
use super::service::Service;
#[cfg(unix)]
use super::spawner::Spawner;
use super::tree::Tree;
use super::watch::Keeper;
use super::{Plan, kept, requests};
use crate::contain::Container;
#[cfg(unix)]
use crate::contain::subreaper::Subreaper;
use crate::model::attribution;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Pid;
use crate::model::record::{Backend, Exit, Kind};
use crate::model::signal::Signal;
use crate::model::trace;
use crate::model::verdict::{self, Cause, Ending, Refusal};
#[cfg(unix)]
use crate::sys::fence::Fence;
use crate::sys::process::{self, Alone};
use crate::sys::spawn::{Failure, Gated, Parent, Program};
use crate::sys::{fd, procfs, startup};

/// What it takes to start the command again.
pub(super) struct Starter {
    alone: Alone,
    program: Program,
    #[cfg(unix)]
    spawner: Option<Spawner>,
    /// Instead of a spawner, where a process can't fork a child for its parent: the later attempts, last first.
    #[cfg(unix)]
    standbys: Option<Vec<Gated>>,
    /// The caller's process group, which a task's command starts in.
    pub group: Option<Pid>,
}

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
            lookout::attribute(lookout, ledger, tree);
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
    ledger.live.keeper = procfs::identity(process::own_pid());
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
    #[cfg_attr(windows, expect(unused_mut))]
    let mut starter = Starter {
        alone: post.alone,
        program,
        #[cfg(unix)]
        spawner: None,
        #[cfg(unix)]
        standbys: None,
        group: process::group_of(0),
    };
    let spawned = starter.spawn_here(1, ledger, tree, service.as_mut());
    #[cfg(unix)]
    let spawned = spawned.or_else(|error| starter.spawn_uncontained(error, plan, ledger, tree, service.as_mut()));
    let gated = spawned.map_err(|error| NoStart::Refused(starter.explain(error, plan)))?;
    #[cfg(unix)]
    starter.prepare_attempts(plan, ledger, tree)?;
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
    note_start(gated.pid, ledger, tree);
    if plan.spec.slot.is_none() {
        await_witness(link);
    }
    gated.release();
    fd::close_inherited();
    Ok((starter, service))
}

pub(super) fn with_port(command: &[OsString], port: Option<u16>) -> Vec<OsString> {
    let Some(port) = port else { return command.to_vec() };
    let fill = |word: &OsString| {
        word.to_str().map_or_else(|| word.clone(), |word| word.replace("{port}", &port.to_string()).into())
    };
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

pub(super) fn set_attempt(alone: Alone, attempt: u32) {
    alone.set_variable("TENURE_ATTEMPT", Some(attempt.to_string().as_ref()));
}

fn note_start(leader: Pid, ledger: &mut Ledger<'_>, tree: &mut Tree<'_>) {
    tree.begin_attempt(leader);
    ledger.live.leader = procfs::identity(leader);
    ledger.begin_attempt();
    ledger.save();
}

#[cfg(unix)]
impl Starter {
    /// After `error`, tries the first attempt again with the container that needs nothing, if that is allowed.
    fn spawn_uncontained(
        &self,
        error: Error,
        plan: &Plan,
        ledger: &mut Ledger<'_>,
        tree: &mut Tree<'_>,
        service: Option<&mut Service>,
    ) -> Result<Gated> {
        if plan.spec.fail_open && tree.container.tracker().is_none() {
            tree.container.release();
            tree.container = ledger.go_without_placement();
            return self.spawn_here(1, ledger, tree, service);
        }
        // Nothing has run yet, so a cgroup that was only our own choice can still be given up.
        if plan.spec.backend.is_some()
            || tree.container.caps().is_some()
            || tree.container.backend() != Backend::Cgroup
            || !tree.container.release()
        {
            return Err(error);
        }
        tree.container = Box::new(Subreaper);
        (ledger.live.cgroup, ledger.live.record.containment.backend) = (None, Backend::Subreaper);
        self.spawn_here(1, ledger, tree, service)
    }

    /// A task's later attempts belong in the caller's OS session, which the keeper is about to leave.
    fn prepare_attempts(&mut self, plan: &Plan, ledger: &mut Ledger<'_>, tree: &mut Tree<'_>) -> Result<()> {
        if plan.spec.kind() == Kind::Task && tree.container.tracker().is_some() {
            let later = (2..=plan.spec.attempts).rev().map(|attempt| self.spawn_here(attempt, ledger, tree, None));
            let standbys = later.collect::<Result<Vec<_>>>()?;
            tree.helpers.extend(standbys.iter().map(|standby| standby.pid));
            self.standbys = Some(standbys);
        } else if plan.spec.kind() == Kind::Task && plan.spec.attempts > 1 {
            let spawner = Spawner::start(self.alone, tree.container.as_ref(), &self.program)
                .cannot("prepare for further attempts")?;
            tree.helpers.push(spawner.pid);
            self.spawner = Some(spawner);
        }
        Ok(())
    }

    /// `false` if nothing was prepared for it.
    fn start_prepared(
        &mut self,
        attempt: u32,
        is_last: bool,
        ledger: &mut Ledger<'_>,
        tree: &mut Tree<'_>,
    ) -> Result<bool> {
        if let Some(standbys) = &mut self.standbys {
            let next = standbys.pop().filter(|standby| tree.helpers.contains(&standby.pid));
            let next = next.ok_or("its process was killed").cannot("start the next attempt")?;
            tree.helpers.retain(|helper| *helper != next.pid);
            note_start(next.pid, ledger, tree);
            next.release_afresh();
            return Ok(true);
        }
        let Some(spawner) = &mut self.spawner else { return Ok(false) };
        let alive = tree.helpers.contains(&spawner.pid);
        let leader = if alive { spawner.spawn(attempt) } else { Err(io::Error::other("its helper was killed")) };
        note_start(leader.cannot("start the next attempt")?, ledger, tree);
        if is_last {
            // It holds the caller's descriptors, and exits once it has released this attempt.
            self.spawner = None;
        }
        Ok(true)
    }
}

impl Starter {
    fn spawn_here(
        &self,
        attempt: u32,
        ledger: &mut Ledger<'_>,
        tree: &mut Tree<'_>,
        service: Option<&mut Service>,
    ) -> Result<Gated> {
        set_attempt(self.alone, attempt);
        service.map_or(Ok(()), |service| service.begin_generation(self.alone, &mut ledger.live))?;
        if let Some(successor) =
            tree.container.successor(&self.program, self.alone, &mut ledger.live.record.containment)
        {
            tree.container = successor?;
            (ledger.live.cgroup, ledger.live.record.containment.backend) =
                (tree.container.cgroup(), tree.container.backend());
        }
        tree.container.spawn(&self.program, self.alone, Parent::ThisProcess).cannot("start the command")
    }

    pub fn start_again(
        &mut self,
        attempt: u32,
        #[cfg_attr(windows, expect(unused_variables))] is_last: bool,
        ledger: &mut Ledger<'_>,
        tree: &mut Tree<'_>,
        service: Option<&mut Service>,
    ) -> Result<()> {
        #[cfg(unix)]
        if self.start_prepared(attempt, is_last, ledger, tree)? {
            return Ok(());
        }
        let gated = self.spawn_here(attempt, ledger, tree, service)?;
        note_start(gated.pid, ledger, tree);
        gated.release();
        Ok(())
    }

    /// Where no fork comes first, it is the spawn that finds a command to be missing.
    pub fn explain(&self, error: Error, plan: &Plan) -> Refusal {
        self.refusal(&plan.spec.program()).unwrap_or_else(|| error.into())
    }

    /// Why the process that has just exited never became the command, if it did not.
    pub fn refusal(&self, program: &str) -> Option<Refusal> {
        Some(refusal(self.program.failure()?, program))
    }
}

pub(super) fn refusal(failure: Failure, program: &str) -> Refusal {
    match failure {
        Failure::SetUp(cause) => Error::system(format!("cannot prepare the command's process: {cause}")).into(),
        Failure::Exec(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let why = if program.contains(std::path::is_separator) {
                "no such file, or no such interpreter for it"
            } else {
                "not found on PATH"
            };
            Refusal { code: 127, reason: format!("cannot run '{program}': {why}") }
        }
        Failure::Exec(cause) => Refusal { code: 126, reason: format!("cannot run '{program}': {cause}") },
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
    let left = tree.stop_by.map(|by| by.saturating_sub(crate::sys::clock::awake()));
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
