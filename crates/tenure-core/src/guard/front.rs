//! Front: the process that the caller waits for, and the one that cleans up if the keeper is killed.

use tenure_sys::process::{self, Alone};
use tenure_sys::procfs::{self, Stat};
use tenure_sys::signals::{self, Inheritance, Signals};
use tenure_sys::{fd, startup};

use super::ledger::Ledger;
#[cfg(unix)]
use super::link::{self, End, Forked, Message};
#[cfg(unix)]
use super::relay::Relay;
#[cfg(windows)]
use super::solo::stand;
use super::tree::Tree;
use super::{Attachments, Plan, start};
use crate::backend::{self, cgroupfs};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::SessionName;
use crate::model::record::{Exit, Kind};
use crate::model::verdict::Verdict;
use crate::store::Store;

/// What front sets up and the keeper inherits.
pub(super) struct Post {
    pub alone: Alone,
    /// The process that the caller waits for.
    pub front: Stat,
    pub inheritance: Inheritance,
    pub signals: Signals,
    /// Readable once the caller has died, with `--die-with-parent`.
    pub caller: Option<process::Handle>,
}

/// Turns this process into the workload's front, and exits as the command did.
pub(crate) fn run(plan: &Plan, store: Result<Store>, attachments: Attachments) -> ! {
    let detached = plan.spec.kind() == Kind::Service;
    let inheritance = if detached { Inheritance::start_afresh() } else { Inheritance::take_over() };
    let mut ledger = Ledger::new(plan, store, attachments);
    if let Some(refusal) = ledger.attachments.refusal.take() {
        signals::exit_as(ledger.refuse(refusal))
    }
    let exit = take_post(plan, inheritance).and_then(|post| stand(plan, &mut ledger, &post));
    signals::exit_as(exit.unwrap_or_else(|error| ledger.refuse(error.into())))
}

fn take_post(plan: &Plan, inheritance: Inheritance) -> Result<Post> {
    let front = procfs::own_stat().cannot("watch processes")?;
    let alone = Alone::check(&front).cannot("start a keeper")?;
    #[cfg(unix)]
    let verb = if plan.spec.kind() == Kind::Service { "serve" } else { "run" };
    #[cfg(unix)]
    startup::set_title(alone, &front, &["tenure", verb, plan.id.as_str()]);
    // Nested runs look for an ancestor of this name, whatever the executable is called.
    process::set_name(c"tenure");
    if plan.spec.kind() == Kind::Service {
        process::start_os_session().cannot("detach the service")?;
        fd::close_inherited();
    }
    let caller = plan.spec.die_with_parent.then(|| watch_caller(&front)).transpose()?;
    Ok(Post { alone, front, inheritance, signals: Signals::open().cannot("receive signals")?, caller })
}

/// A pidfd, because `PR_SET_PDEATHSIG` fires when the parent's thread exits.
fn watch_caller(front: &Stat) -> Result<process::Handle> {
    let handle = process::open_handle(front.parent).cannot("watch the parent for --die-with-parent")?;
    if process::parent_pid() == front.parent {
        Ok(handle)
    } else {
        Err(Error::system("the parent has already died, and --die-with-parent was given"))
    }
}

#[cfg(unix)]
fn stand<'a>(plan: &'a Plan, ledger: &mut Ledger<'a>, post: &Post) -> Result<Exit> {
    // Listed once for both guards, while few others are open.
    fd::inherited();
    let (near, far) = link::pair().cannot("make a pipe")?;
    let mut relay = Relay::new(near, post.alone);
    // A service's front is a new process, so it has no children even where it can't ask.
    if post.front.identity.pid == 1 || plan.spec.kind() == Kind::Service || !process::has_children() {
        return back_up(plan, ledger, post, Some(relay), far);
    }
    // After `helper & exec tenure run …` a subreaper here would adopt the helper's orphans, so a
    // new process takes that role.
    match link::fork_deputy(post.alone).cannot("start a keeper")? {
        Forked::Child(verdict) => {
            drop(relay);
            let exit = back_up(plan, ledger, post, None, far).unwrap_or_else(|error| ledger.refuse(error.into()));
            verdict.send(Message::Done { exit, staying: false });
            process::exit_now(0)
        }
        Forked::Parent(deputy) => {
            drop(far);
            relay.serve(&post.signals, &deputy, false);
            Ok(deputy.outcome().unwrap_or(Exit::with_code(2)))
        }
    }
}

/// Starts the keeper, and stands behind it as the next subreaper.
#[cfg(unix)]
fn back_up<'a>(plan: &'a Plan, ledger: &mut Ledger<'a>, post: &Post, relay: Option<Relay>, link: End) -> Result<Exit> {
    let detached = plan.spec.kind() == Kind::Service;
    let beside =
        detached.then(|| cgroupfs::lease_parent(&plan.enclosing, plan.session == SessionName::shared())).flatten();
    let choice = backend::choose(&plan.spec, &plan.id, beside.clone())?;
    if choice.adopts_orphans() {
        process::become_subreaper().cannot("become a subreaper")?;
    }
    ledger.live.front = if relay.is_some() { Some(post.front.identity) } else { procfs::identity(process::own_pid()) };
    ledger.live.cgroup = choice.planned_cgroup();
    ledger.publish()?;
    if let Some((store, parent)) = ledger.store().zip(beside.or_else(|| choice.to_vacate())) {
        // Where this fails the service stays in the task's cgroup, which is then spared the stroke.
        let _ = cgroupfs::move_guard(store, &plan.id, &parent);
    }
    let container = match plan.spec.container {
        Some(_) => Box::new(backend::docker::Docker::create(ledger.file.as_ref().and(ledger.store()), &plan.id)?),
        None => match choice.create(post.alone, &mut ledger.live.record.containment) {
            Err(_) if plan.spec.fail_open => ledger.go_without_placement(),
            created => created?,
        },
    };
    ledger.live.cgroup = container.cgroup();
    ledger.live.record.containment.backend = container.backend();

    let keeper =
        match link::fork_deputy(post.alone).cannot("start a keeper").inspect_err(|_| _ = container.release())? {
            Forked::Parent(keeper) => keeper,
            Forked::Child(verdict) => {
                drop(relay);
                start::keep(plan, ledger, post, container, link, verdict)
            }
        };
    let tracked_keeper = container.tracker().and_then(|_| procfs::identity(keeper.pid));
    drop(link);
    ledger.attachments.port = None;
    // It must live until the keeper is done: its end of the link closing means that front is dead.
    let mut relay = relay;
    match &mut relay {
        Some(relay) => relay.serve(&post.signals, &keeper, detached),
        None => fd::close_inherited(),
    }
    let exit = keeper.outcome();
    if let Some(tracker) = container.tracker().filter(|_| exit.is_none()) {
        let published = ledger.store().and_then(|store| store.entry(&plan.id).ok()?);
        tracker.succeed(tracked_keeper, published.as_ref().map(|entry| &entry.live));
    }
    Ok(exit.unwrap_or_else(|| rescue(ledger, Tree::new(container, plan, ledger.store().cloned()), &post.signals)))
}

/// The keeper was killed, and its children are now ours.
#[cfg(unix)]
fn rescue(ledger: &mut Ledger<'_>, mut tree: Tree<'_>, signals: &Signals) -> Exit {
    tree.spare_recorded_leases();
    tree.drain(signals, None);
    if let Some(exit) = ledger.catch_up() {
        tree.close();
        return exit;
    }
    let settled = ledger.end_session(Some(std::time::Duration::ZERO), &mut tree);
    ledger.live.record.retained = tree.retained();
    let cleanup = tree.close().proven_if(settled);
    ledger.conclude(Verdict::unknown("its keeper was killed, so the command's end was not observed"), cleanup, &[])
}
