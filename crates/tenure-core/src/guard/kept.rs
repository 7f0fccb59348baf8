//! Programs that a keep rule leases at the end of a task. The task's keeper stays on for them.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tenure_sys::process::{self, Change};
use tenure_sys::signals::Signals;
use tenure_sys::{clock, fd, procfs};

use super::lease_clock::LeaseClock;
use super::ledger::Ledger;
use super::tree::{self, Tree};
use super::{Plan, leftovers, requests};
use crate::backend::cgroup::Cgroup;
use crate::backend::darwin::Tracker;
use crate::backend::subreaper::Subreaper;
use crate::backend::walk::{self, Member};
use crate::backend::{Container, cgroupfs, controllers};
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Result};
use crate::model::keep::{Keep, Running};
use crate::model::lease::marker;
use crate::model::names::{Id, SessionName};
use crate::model::process::{Identity, Pid};
use crate::model::record::{Attempt, Backend, Containment, Exit, Kind, Lease, Outcome, Record};
use crate::model::signal::Signal;
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::live::{Live, LiveFile, Tracking};
use crate::store::mailbox::{Letter, Reply, Request};

const MAX_KEPT: usize = 16;
/// After `program &` the shell can exit before its child has become that program.
const SETTLE: Duration = Duration::from_millis(250);

pub(super) struct Kept {
    root: Identity,
    ttl: Option<Duration>,
    live: Live,
    cgroup: Option<Cgroup>,
    /// The cgroup to move the keeper into, out of the tasks around this one.
    refuge: Option<PathBuf>,
    held: Option<(LiveFile, LeaseClock)>,
    exit: Option<Exit>,
    ending: Option<(Outcome, Option<Duration>)>,
}

/// Spares the members that a rule names, each with its descendants.
pub(super) fn select(plan: &Plan, ledger: &Ledger<'_>, tree: &mut Tree<'_>, group: Option<Pid>, kept: &mut Vec<Kept>) {
    let Some(store) = ledger.store().filter(|_| ledger.file.is_some()) else { return };
    let deadline = clock::awake() + SETTLE;
    let mut refused = Vec::new();
    while kept.len() < MAX_KEPT {
        let candidates = tree
            .own_members()
            .into_iter()
            .map(Member::pid)
            .filter(|pid| tree.leader != Some(*pid) && !refused.contains(pid));
        let stats: Vec<_> = candidates.filter_map(procfs::stat).filter(|stat| !stat.dying).collect();
        // Parents come first, so a daemon is matched before its workers.
        let matched = stats.iter().find_map(|stat| {
            let pid = stat.identity.pid;
            let executable = procfs::executable(pid).unwrap_or_default();
            let running = Running {
                short_name: stat.name.clone(),
                executable,
                arguments: procfs::arguments(pid),
                detached: process::group_of(pid) != group,
            };
            Some((stat, plan.spec.keep.iter().find_map(|rule| rule.apply(&running))?))
        });
        let unsettled = tree.leader.is_none() && clock::awake() < deadline;
        match matched {
            // A daemon that is still forking would leave the lease with its parent.
            Some((stat, _)) if stat.busy && unsettled => std::thread::sleep(Duration::from_millis(2)),
            Some((stat, keep)) => match Kept::grant(plan, store, &ledger.live, stat.identity, keep) {
                Some(lease) => {
                    tree.spare(lease.live.record.id.clone(), vec![lease.root]);
                    kept.push(lease);
                }
                None => refused.push(stat.identity.pid),
            },
            None if unsettled && stats.iter().any(|stat| stat.busy) => std::thread::sleep(Duration::from_millis(2)),
            None => return,
        }
    }
}

impl Kept {
    fn grant(plan: &Plan, store: &Store, task: &Live, root: Identity, keep: Keep) -> Option<Self> {
        let session = match (keep.shared, plan.owns_session) {
            (true, _) => SessionName::shared(),
            // Its own session ends with this task, and would take the lease along.
            (false, true) => {
                store.session(&plan.session).and_then(|session| session.parent).unwrap_or_else(SessionName::shared)
            }
            (false, false) => plan.session.clone(),
        };
        let id = Id::from_random(tenure_sys::random());
        requests::obtain_lease(store, &id, &session, &plan.enclosing, task.keeper.into_iter().collect()).ok()?;
        let refuge = cgroupfs::lease_parent(&plan.enclosing, session == SessionName::shared());
        let refuge = refuge.filter(|_| task.tracking.is_none());
        let beside = refuge.clone().or_else(|| Some(cgroupfs::locate(task)?.parent()?.to_path_buf()));
        // A shared daemon works for every session, so one task's caps are not its own.
        let limits = task.record.containment.limits.only(|_| !keep.shared);
        let cgroup = beside.and_then(|parent| move_out(store, &plan.id, &id, root, &parent, limits));

        let (_, command) = leftovers::describe(root.pid, plan.spec.omit_arguments)?;
        let uncontained = if task.tracking.is_some() { Backend::Darwin } else { Backend::Subreaper };
        let backend = if cgroup.is_some() { Backend::Cgroup } else { uncontained };
        let held = cgroup.as_ref().and_then(Container::caps).unwrap_or_default();
        let now = Timestamp::now();
        let record = Record {
            parent: Some(plan.id.clone()),
            kind: Kind::Service,
            name: Some(keep.name),
            command,
            arguments_omitted: plan.spec.omit_arguments,
            outcome: Outcome::Running,
            attempts: vec![Attempt { started: now, ended: None, exit: None }],
            containment: Containment {
                backend,
                fence: task.record.containment.fence,
                slice: task.record.containment.slice.clone(),
                limits: held,
                unenforced: limits.caps().filter(|cap| !held.has(*cap)).map(|cap| cap.name().into()).collect(),
                ..Containment::default()
            },
            ..Record::blank(id, session, now)
        };
        let live = Live {
            keeper: task.keeper,
            leader: Some(root),
            cgroup: cgroup.as_ref().and_then(Container::cgroup),
            tracking: task.tracking.as_ref().map(|tracking| Tracking { known: Vec::new(), ..*tracking }),
            enclosing: task.enclosing.clone(),
            kept: true,
            kept_from: Some(plan.session.clone()),
            ready: true,
            grace: task.grace,
            ..Live::new(record)
        };
        Some(Self { root, ttl: keep.ttl, live, cgroup, refuge, held: None, exit: None, ending: None })
    }

    fn publish(&mut self, store: &Store) -> Result<()> {
        let record = &mut self.live.record;
        let name = record.name.clone().ok_or("it has no name").cannot("keep a program")?;
        store.register_session(&record.session, None).cannot("record a lease")?;
        let generation =
            store.service_folder(&record.session, &name, None).next_generation().cannot("record a lease")?;
        let mut clock = LeaseClock::new()?;
        let marker = marker(&record.session, name.as_str(), generation, tenure_sys::random());
        record.lease = Some(Lease { generation, marker, expires: clock.start(self.ttl)?, ..Lease::default() });
        self.held = Some((LiveFile::publish(store, &self.live).cannot("record a lease")?, clock));
        Ok(())
    }
}

/// Gives a program a cgroup that the task's end does not touch.
fn move_out(store: &Store, task: &Id, id: &Id, root: Identity, parent: &Path, limits: Limits) -> Option<Cgroup> {
    let vacant = (!limits.is_empty()).then(|| controllers::vacant_parent(parent)).flatten();
    let path = vacant.as_deref().unwrap_or(parent).join(cgroupfs::name_for(id));
    // Until the lease is published, only this leads a sweep of the task to the program.
    cgroupfs::note(store, task, &path).ok()?;
    let cgroup =
        if vacant.is_some() { Cgroup::create_capped(path.clone(), limits) } else { Cgroup::create(path.clone()) };
    let cgroup = cgroup.ok()?;
    // A workload under it keeps its own cgroup, and with that its caps.
    let guarded = store.entries().unwrap_or_default().into_iter().filter(|entry| entry.guarded);
    let guards: Vec<Pid> = guarded.flat_map(|entry| entry.live.guards()).map(|guard| guard.pid).collect();
    let is_there = |member: &Member| member.identity().is_some_and(procfs::exists);
    // Again until nothing is new: a member may fork before it has been moved.
    for _ in 0..8 {
        let inside = cgroupfs::processes(&path);
        let outside = walk::from_root(root, &mut |pid| guards.contains(&pid))
            .into_iter()
            .filter(|member| !inside.contains(&member.pid()));
        let moved: Vec<Member> = outside
            .filter(|member| is_there(member) && cgroupfs::move_into(&cgroup.leaf(), member.pid()).is_ok())
            .collect();
        // Only a number can be moved. If that changed hands just then, this cgroup must never be killed.
        if moved.iter().any(|member| !is_there(member) && cgroupfs::processes(&path).contains(&member.pid())) {
            return None;
        }
        if moved.is_empty() {
            break;
        }
    }
    if cgroupfs::processes(&path).is_empty() {
        return (!cgroupfs::remove_when_empty(&path, Duration::ZERO)).then_some(cgroup);
    }
    Some(cgroup)
}

/// Makes each lease real. A program whose lease can't be recorded is a leftover after all.
pub(super) fn publish(kept: &mut Vec<Kept>, ledger: &Ledger<'_>, tree: &mut Tree<'_>, signals: &Signals) {
    let Some(store) = ledger.store() else { return };
    let failed: Vec<Kept> =
        kept.extract_if(.., |lease| !process::may_exist(lease.root) || lease.publish(store).is_err()).collect();
    for lease in &failed {
        tree.stop_sparing(&lease.live.record.id);
        tree.drain(signals, Some(lease.live.grace));
        lease.cgroup.iter().for_each(|cgroup| _ = cgroup.release());
    }
    if let Some((lease, refuge)) = kept
        .iter()
        .filter_map(|lease| Some((lease, lease.refuge.as_ref()?)))
        .min_by_key(|(_, refuge)| refuge.as_os_str().len())
    {
        let _ = cgroupfs::move_guard(store, &lease.live.record.id, refuge);
    }
}

/// Watches the kept programs until the last has ended.
pub(super) fn tend(store: &Store, mut kept: Vec<Kept>, mut tree: Tree<'_>, signals: &Signals) {
    fd::silence(&[2]);
    let _ = std::env::set_current_dir("/");
    while !kept.is_empty() {
        let roots: Vec<Pid> = kept.iter().map(|lease| lease.root.pid).collect();
        for (pid, change) in tree.reap(&roots) {
            if let Change::Ended(exit) = change {
                kept.iter_mut().filter(|lease| lease.root.pid == pid).for_each(|lease| lease.exit = Some(exit));
            }
        }
        // An orphan could be any program's, so the last lease answers for them all.
        let is_last = kept.len() == 1;
        let is_over =
            |lease: &Kept| lease.ending.is_some() || (!process::may_exist(lease.root) && (!is_last || tree.is_empty()));
        if let Some(index) = kept.iter().position(is_over) {
            end(store, kept.remove(index), is_last, &mut tree, signals);
            continue;
        }
        let held = kept
            .iter()
            .flat_map(|lease| &lease.held)
            .flat_map(|(file, clock)| [file.mailbox.inbox.as_fd(), clock.as_fd()]);
        let tracker = tree.container.tracker();
        let sources: Vec<_> = held.chain([signals.as_fd()]).chain(tracker.and_then(Tracker::source)).collect();
        let timeout = tracker.and_then(Tracker::next_look).map(|due| due.saturating_sub(clock::awake()));
        if fd::wait_many(&sources, timeout).is_err() {
            std::thread::sleep(tree::TEARDOWN_TICK);
        }
        tracker.into_iter().for_each(Tracker::attend);
        let terminated = signals.take().iter().any(|received| received.signal == Signal::TERM);
        for lease in &mut kept {
            lease.ending = terminated.then_some((Outcome::Interrupted, None));
            lease.attend(store, &mut tree);
        }
    }
}

impl Kept {
    fn attend(&mut self, store: &Store, tree: &mut Tree<'_>) {
        let Some((file, clock)) = &mut self.held else { return };
        if fd::is_ready(&*clock, Duration::ZERO) && clock.has_expired(&mut self.live) {
            self.ending = Some((Outcome::Expired, None));
        }
        for Letter { request, reply_to } in file.mailbox.letters() {
            let reply = match request {
                Request::Stop { within } => {
                    self.ending.get_or_insert((Outcome::Stopped, within));
                    continue;
                }
                Request::Lease { .. } | Request::Renew { .. } if self.ending.is_some() => Reply::Ending,
                Request::Lease { id, guards, .. } => requests::grant(tree, id, guards),
                Request::Renew { ttl } => {
                    let reply = clock.renew(ttl, &mut self.live);
                    let _ = file.update(&self.live);
                    reply
                }
                Request::Restart => {
                    Reply::Refused("it was kept from a task, and Tenure does not know how to start it".into())
                }
                Request::AwaitReady => Reply::Done,
                Request::Holders { inodes } => requests::holders(&walk::from_root(self.root, &mut |_| false), &inodes),
                Request::Signal { targets, signals } => {
                    requests::signal(&walk::from_root(self.root, &mut |_| false), &targets, &signals)
                }
            };
            store.reply(reply_to.as_ref(), &reply);
        }
    }
}

fn end(store: &Store, mut lease: Kept, is_last: bool, tree: &mut Tree<'_>, signals: &Signals) {
    let id = lease.live.record.id.clone();
    let own = lease.cgroup.as_ref().map(|cgroup| cgroupfs::processes(&cgroup.leaf()));
    let orphans = if is_last { Vec::new() } else { tree.members() }.into_iter().map(Member::pid);
    let strays: Vec<Identity> =
        orphans.filter(|pid| own.as_ref().is_none_or(|own| !own.contains(pid))).filter_map(procfs::identity).collect();
    // Without a cgroup, an orphan that is spared may be this program's.
    let proven = own.is_some() || strays.is_empty();
    tree.stop_sparing(&id);
    tree.spare(id.clone(), strays);
    if tree.container.tracker().is_none() {
        tree.container = lease.cgroup.take().map_or(Box::new(Subreaper), |cgroup| Box::new(cgroup));
    }
    let (outcome, within) = lease.ending.unzip();
    let grace = within.flatten().map_or(lease.live.grace, |within| within.min(lease.live.grace));
    let exit = tree.drain_watching(signals, Some(grace), &[lease.root.pid]).or(lease.exit);
    let cleanup = tree.close().proven_if(proven);
    tree.stop_sparing(&id);

    let by_itself =
        exit.map_or(Outcome::Unknown, |exit| if exit.status() == 0 { Outcome::Succeeded } else { Outcome::Failed });
    let ended = Some(Timestamp::now());
    let mut record =
        Record { outcome: outcome.unwrap_or(by_itself), exit, ended, cleanup: Some(cleanup), ..lease.live.record };
    record.tenure_exit = if outcome.is_some() { Some(0) } else { exit.map(Exit::status) };
    record.attempts.iter_mut().for_each(|attempt| (attempt.ended, attempt.exit) = (ended, exit));
    // With no record of what may be left, the file must stay for a sweep.
    if store.append_or_note_loss(&record).is_ok() || record.is_clean() {
        lease.held.iter().for_each(|(file, _)| file.remove());
    }
}
