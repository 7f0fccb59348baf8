//! A guard's descendants: which are spared, and how the others are ended.

use std::collections::HashSet;
use std::time::Duration;

use super::Plan;
use super::ledger::recordable;
use super::notice::Listening;
use crate::contain::darwin::Tracker;
use crate::contain::vigil::Vigil;
use crate::contain::walk::{self, Member};
use crate::contain::{Container, cgroupfs};
use crate::model::names::Id;
use crate::model::process::{Identity, Pid};
use crate::model::record::{Cleanup, CleanupState, Exit, Kind, Process, Retained};
use crate::model::signal::Signal;
use crate::model::text::clip;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::Request;
use crate::sys::fd::{self, AsFd};
use crate::sys::process::{self, Change};
use crate::sys::signals::Signals;
use crate::sys::{clock, procfs, sockets};

/// Reading a process's command costs more than ending it, so only this many are listed.
pub(super) const MAX_LISTED: usize = 50;
const MAX_COMMAND: usize = 200;
/// Only the first few leftovers are checked for listeners.
const MAX_CHECKED: usize = 12;
/// See [`Tree::ask_crowd`].
const CROWD: usize = 64;
const CROWD_PAUSE: Duration = Duration::from_millis(250);
/// A nested keeper that is told to kill at once has this long to write its record.
const NESTED_RECORD_TIME: Duration = Duration::from_secs(2);
/// An orphan of a deeper process arrives without a SIGCHLD, so teardown also looks on a timer.
pub(super) const TEARDOWN_TICK: Duration = Duration::from_millis(25);

pub(super) struct Tree<'a> {
    pub container: Box<dyn Container>,
    plan: &'a Plan,
    store: Option<Store>,
    /// The command, until it is reaped.
    pub leader: Option<Pid>,
    /// How the latest member ended that was reaped after the command.
    pub last_exit: Option<Exit>,
    /// When an outer teardown needs the workload gone, with its session.
    pub stop_by: Option<Duration>,
    /// How many processes were ended before the latest attempt.
    pub ended_earlier: usize,
    /// The guard's own unreaped children.
    pub helpers: Vec<Pid>,
    /// Processes that outlive the workload, with all that is under them.
    leases: Vec<(Id, Vec<Identity>)>,
    /// Nested tasks, each with whether it has been told of the current step of teardown.
    nested: Vec<(Live, bool)>,
    asked: HashSet<Pid>,
    killed: HashSet<Pid>,
    asking: bool,
    /// When to look under a crowd, and the clock ticks at which it was signalled.
    crowd: Option<(Duration, u64)>,
    /// From the first KILL of an attempt.
    vigil: Option<Vigil>,
    cleanup: Cleanup,
    pub listening: Vec<Listening>,
}

/// `None` for a process that is gone or on its way out, and so is no leftover.
pub(super) fn describe(pid: Pid, omit_arguments: bool) -> Option<(Process, Vec<String>)> {
    let arguments = procfs::arguments(pid);
    let stat = procfs::stat(pid).filter(|stat| !stat.dying)?;
    // A process that has set its title has it all in the first argument.
    let arguments =
        recordable(if arguments.is_empty() || omit_arguments { vec![stat.name] } else { arguments }, omit_arguments);
    let command = clip(&arguments.join(" "), MAX_COMMAND).into_owned();
    Some((Process { pid, start: stat.identity.start.to_string(), command }, arguments))
}

/// A match spares the process, so one that can't be read, for want of a descriptor, counts as a match.
fn is_one_of(pid: Pid, identities: impl IntoIterator<Item = Identity>) -> bool {
    identities.into_iter().any(|known| known.pid == pid && procfs::identity(pid).is_none_or(|found| found == known))
}

impl<'a> Tree<'a> {
    pub fn new(container: Box<dyn Container>, plan: &'a Plan, store: Option<Store>) -> Self {
        let (helpers, leases, nested, asked, killed, cleanup, listening) = Default::default();
        Self {
            container,
            plan,
            store,
            leader: None,
            last_exit: None,
            stop_by: None,
            ended_earlier: 0,
            helpers,
            leases,
            nested,
            asked,
            killed,
            asking: false,
            crowd: None,
            vigil: None,
            cleanup,
            listening,
        }
    }

    pub fn spare(&mut self, lease: Id, roots: Vec<Identity>) {
        if self.leases.len().is_power_of_two() {
            self.leases.retain(|(_, roots)| roots.iter().any(|root| procfs::exists(*root)));
        }
        self.leases.push((lease, roots));
    }

    pub fn stop_sparing(&mut self, lease: &Id) {
        self.leases.retain(|(id, _)| id != lease);
    }

    /// For a guard that did not grant the leases itself.
    pub fn spare_recorded_leases(&mut self) {
        let services = self.started_inside().into_iter().filter(|live| live.record.kind == Kind::Service);
        self.leases = services.map(|live| (live.record.id.clone(), live.guards().collect())).collect();
    }

    fn started_inside(&self) -> Vec<Live> {
        let entries = self.store.iter().flat_map(|store| store.entries().unwrap_or_default());
        entries
            .filter(|entry| entry.guarded && entry.live.enclosing.contains(&self.plan.id))
            .map(|entry| entry.live)
            .collect()
    }

    fn is_spared(&self, pid: Pid) -> bool {
        let leases = self.leases.iter().flat_map(|(_, roots)| roots.iter().copied());
        self.helpers.contains(&pid) || is_one_of(pid, leases.chain(self.container.helper()))
    }

    fn has_leases(&self) -> bool {
        self.leases.iter().flat_map(|(_, roots)| roots).any(|root| procfs::exists(*root))
    }

    pub fn is_empty(&self) -> bool {
        let spares = !(self.helpers.is_empty() && self.leases.is_empty());
        self.leader.is_none() && self.container.is_empty(spares.then_some(&mut |pid| self.is_spared(pid)))
    }

    pub fn members(&self) -> Vec<Member> {
        self.container.members(&mut |pid| self.is_spared(pid))
    }

    /// The members that no nested workload has a claim on.
    pub fn own_members(&self) -> Vec<Member> {
        let nested = self.started_inside();
        self.container.members(&mut |pid| self.is_spared(pid) || is_one_of(pid, nested.iter().flat_map(Live::guards)))
    }

    /// Reaps what has ended, and returns what happened to `watched` children.
    pub fn reap(&mut self, watched: &[Pid]) -> Vec<(Pid, Change)> {
        let mut changes = Vec::new();
        // Bounded, so that a tree which forks and exits without end can't hold off the timeout.
        for (left, (pid, change)) in (0..4096).rev().zip(std::iter::from_fn(process::next_change)) {
            if left == 0 {
                // No further SIGCHLD comes for those that remain.
                let _ = process::signal_child(process::own_pid(), Signal::CHLD);
            }
            if let Change::Ended(exit) = change {
                let is_lease = self.leases.iter().flat_map(|(_, roots)| roots).any(|root| root.pid == pid);
                if !is_lease && !self.helpers.contains(&pid) {
                    self.last_exit = self.leader.is_none().then_some(exit);
                }
                self.asked.remove(&pid);
                self.killed.remove(&pid);
                self.helpers.retain(|helper| *helper != pid);
                self.leader.take_if(|leader| *leader == pid);
            }
            changes.extend(watched.contains(&pid).then_some((pid, change)));
        }
        changes
    }

    pub fn end_helper(&mut self, helper: Pid) {
        if self.helpers.contains(&helper) {
            self.helpers.retain(|other| *other != helper);
            process::kill_group_of_child(helper);
            process::end_child(helper);
        }
    }

    pub fn begin_attempt(&mut self, leader: Pid) {
        self.ended_earlier = self.cleanup.ended_count;
        (self.leader, self.asking, self.vigil) = (Some(leader), false, None);
        self.asked.clear();
        self.killed.clear();
        self.nested.clear();
    }

    pub fn has_begun_teardown(&self) -> bool {
        self.asking || self.vigil.is_some()
    }

    fn find_nested(&mut self) {
        self.nested = self
            .started_inside()
            .into_iter()
            .filter(|live| live.record.kind == Kind::Task)
            .map(|live| (live, false))
            .collect();
    }

    /// The members that are not `done`. A nested task is not entered: its keeper is asked to end
    /// it `within` that time, so that it still writes its record.
    fn collect(&mut self, done: &HashSet<Pid>, within: Duration) -> Vec<Member> {
        let mut met = Vec::new();
        let members = self.container.members(&mut |pid| {
            let nested = self.nested.iter().position(|(live, _)| is_one_of(pid, live.guards()));
            met.extend(nested.map(|index| (index, pid)));
            nested.is_some() || done.contains(&pid) || self.is_spared(pid)
        });
        for (index, guard) in met {
            if !std::mem::replace(&mut self.nested[index].1, true) {
                self.note(guard);
                let line =
                    self.store.as_ref().and_then(|store| store.line_to(&self.nested[index].0.address()).ok().flatten());
                let _ = line.map(|line| line.tell(Request::Stop { within: Some(within) }));
            }
        }
        members
    }

    fn note(&mut self, pid: Pid) {
        if !self.asked.insert(pid) || self.leader == Some(pid) {
            return;
        }
        if self.cleanup.ended.len() < MAX_LISTED {
            let Some((process, arguments)) = describe(pid, self.plan.spec.omit_arguments) else { return };
            if self.cleanup.ended.len() < MAX_CHECKED && self.listening.is_empty() {
                self.listening.extend(listening_port(pid).map(|port| Listening { arguments, port }));
            }
            self.cleanup.ended.push(process);
        }
        self.cleanup.ended_count += 1;
    }

    /// Takes in what a container's init had to end.
    pub fn count_ended(&mut self, inside: Cleanup) {
        self.cleanup.ended.extend(inside.ended);
        self.cleanup.ended.truncate(MAX_LISTED);
        self.cleanup.ended_count += inside.ended_count;
    }

    /// Asks each member once, and the command not at all. Later calls find only new orphans: a
    /// child that a member starts in order to shut down is left to it.
    pub fn ask_rest(&mut self, within: Duration, not_group: Option<Pid>) {
        let now = clock::awake();
        if !std::mem::replace(&mut self.asking, true) {
            self.find_nested();
            self.ask_crowd(now + CROWD_PAUSE.min(within / 4), not_group);
        } else if self.crowd.is_some_and(|(due, _)| now < due) && self.asked.len() > CROWD {
            return;
        }
        let born_by = self.crowd.take_if(|(due, _)| now >= *due).map(|(_, ticks)| ticks);
        let done = if born_by.is_some() { HashSet::new() } else { self.asked.clone() };
        let mut members = self.collect(&done, within * 9 / 10);
        let is_newborn =
            |member: &Member| matches!(member, Member::Deeper(it) if born_by.is_some_and(|by| it.start > by));
        members.retain(|member| !self.asked.contains(&member.pid()) && !is_newborn(member));
        self.ask(members, not_group);
    }

    /// Looking under a process costs about as much as ending it. So very many children are
    /// signalled straight away, and only those that are left at `due` are looked under.
    fn ask_crowd(&mut self, due: Duration, not_group: Option<Pid>) {
        let mut children = walk::own_children().unwrap_or_default();
        self.crowd = (children.len() > CROWD).then(|| (due, clock::ticks()));
        if self.crowd.is_some() {
            children.retain(|child| !self.is_spared(*child) && !self.is_nested(*child) && self.leader != Some(*child));
            self.ask(children.into_iter().map(Member::Child).collect(), not_group);
        }
    }

    fn is_nested(&self, pid: Pid) -> bool {
        is_one_of(pid, self.nested.iter().flat_map(|(live, _)| live.guards()))
    }

    fn ask(&mut self, members: Vec<Member>, not_group: Option<Pid>) {
        // All are described before any is signalled, while each is still what it was.
        members.iter().for_each(|member| self.note(member.pid()));
        for member in members.into_iter().filter(|member| self.leader != Some(member.pid())) {
            let has_had_it = not_group.is_some() && process::group_of(member.pid()) == not_group;
            let _ = member.signal(&[self.plan.spec.signal, Signal::CONT][usize::from(has_had_it)..]);
        }
    }

    /// One round of KILL. `for_good`: nothing will be spawned in the container again.
    pub fn kill(&mut self, for_good: bool) {
        let now = clock::awake();
        match self.vigil.as_ref().map(|vigil| vigil.since) {
            None => self.find_nested(),
            Some(since) if now >= since + NESTED_RECORD_TIME => self.nested.clear(),
            Some(_) => self.nested.retain(|(live, _)| live.guards().any(procfs::exists)),
        }
        self.vigil.get_or_insert_with(Vigil::begin);
        let done = std::mem::take(&mut self.killed);
        let members = self.collect(&done, Duration::ZERO);
        self.killed = done;
        members.iter().for_each(|member| self.note(member.pid()));
        if for_good && self.nested.is_empty() && !self.has_leases() {
            self.container.kill_all();
        }
        for member in members {
            // Only a child's number is known to be the same process in the next round.
            if member.signal(&[Signal::KILL]).is_ok() && matches!(member, Member::Child(_)) {
                self.killed.insert(member.pid());
            }
        }
        // This one is known even to a guard that can't open `/proc`.
        let _ = self.leader.map(|leader| process::signal_child(leader, Signal::KILL));
        // A process that forks and exits in a loop has moved on by the end of a walk. The newest
        // child, signalled straight from the list, often has not.
        for child in walk::own_children().unwrap_or_default().into_iter().rev().take(4) {
            if !self.killed.contains(&child) && !self.is_spared(child) && !self.is_nested(child) {
                let _ = process::signal_child(child, Signal::KILL);
            }
        }
    }

    /// When to give up on what has been killed. `None` before the first KILL.
    pub fn kill_deadline(&mut self) -> Option<Duration> {
        let mut vigil = self.vigil.take()?;
        let deadline = vigil.deadline(|| self.members().into_iter().map(Member::pid).collect());
        self.vigil = Some(vigil);
        Some(deadline)
    }

    /// A whole teardown, for a guard that has nothing else to attend to. Without `grace` it starts
    /// with KILL. Returns how `watched` ended, if it is a child.
    pub fn drain_watching(&mut self, signals: &Signals, grace: Option<Duration>, watched: &[Pid]) -> Option<Exit> {
        let kill_at = clock::awake() + grace.unwrap_or_default();
        let mut exit = None;
        loop {
            signals.take();
            for (_, change) in self.reap(watched) {
                exit = if let Change::Ended(ended) = change { Some(ended) } else { exit };
            }
            let now = clock::awake();
            if self.is_empty() || self.kill_deadline().is_some_and(|deadline| now >= deadline) {
                return exit;
            }
            if now < kill_at {
                self.ask_rest(kill_at - now, None)
            } else {
                self.kill(true)
            }
            fd::is_ready(signals.as_fd(), TEARDOWN_TICK);
        }
    }

    pub fn drain(&mut self, signals: &Signals, grace: Option<Duration>) {
        self.drain_watching(signals, grace, &[]);
    }

    /// The leases that were granted here and are still live.
    pub fn retained(&self) -> Vec<Retained> {
        let live = self.leases.iter().filter_map(|(id, _)| self.store.as_ref()?.entry(id).ok()?);
        live.filter(|entry| entry.guarded).filter_map(|entry| entry.live.record.as_retained()).collect()
    }

    /// The guards of a lease that has just ended are still on their way out. Left unreaped, they
    /// would pass to the caller.
    pub fn reap_ended_leases(&mut self) {
        let ended = self
            .leases
            .iter()
            .filter(|(id, _)| self.store.as_ref().is_some_and(|store| matches!(store.entry(id), Ok(None))));
        let guards: Vec<Identity> = ended.flat_map(|(_, guards)| guards.iter().copied()).collect();
        let deadline = clock::awake() + cgroupfs::EXITING;
        while guards.iter().any(|guard| procfs::exists(*guard)) && clock::awake() < deadline {
            std::thread::sleep(Duration::from_micros(200));
            self.reap(&[]);
        }
    }

    /// Gives the container back, and says what became of the tree.
    pub fn close(&mut self) -> Cleanup {
        let mut cleanup = std::mem::take(&mut self.cleanup);
        (self.asking, self.vigil) = (false, None);
        self.asked.clear();
        if !self.is_empty() {
            let survivors = self.members().into_iter().take(MAX_LISTED).map(|member| {
                let described = describe(member.pid(), self.plan.spec.omit_arguments).map(|(process, _)| process);
                described.unwrap_or(Process {
                    pid: member.pid(),
                    start: String::new(),
                    command: "(killed, and not yet gone)".into(),
                })
            });
            cleanup.survivors = survivors.collect();
            let listed = cleanup.ended.len();
            cleanup.ended.retain(|ended| cleanup.survivors.iter().all(|survivor| survivor.pid != ended.pid));
            cleanup.ended_count -= listed - cleanup.ended.len();
            cleanup.state = if cleanup.survivors.is_empty() { CleanupState::Unknown } else { CleanupState::Survivors };
            self.leave_container_for_later();
        } else if self.container.release() {
            cleanup.state = CleanupState::Clean;
        } else if self.has_leases() {
            // A lease that could not move out is what occupies it.
            cleanup.state = CleanupState::Clean;
            self.leave_container_for_later();
        } else {
            // A process that is no descendant was put inside.
            self.container.kill_all();
            cleanup.state = if self.container.release() { CleanupState::Clean } else { CleanupState::Unknown };
            if cleanup.state != CleanupState::Clean {
                self.leave_container_for_later();
            }
        }
        match self.container.tracker() {
            Some(tracker) => cleanup.with_suspects(tracker, self.store.as_ref(), self.plan.spec.omit_arguments),
            None => cleanup,
        }
    }

    fn leave_container_for_later(&self) {
        if let Some((store, cgroup)) = self.store.as_ref().zip(self.container.cgroup()) {
            let _ = cgroupfs::note(store, &self.plan.id, cgroup.path.as_ref());
        }
    }
}

impl Cleanup {
    /// Lists the orphans that may be descendants, but not those that another workload has as its own.
    pub(super) fn with_suspects(mut self, tracker: &Tracker, store: Option<&Store>, omit_arguments: bool) -> Self {
        let mut suspects = tracker.suspects();
        for entry in store.filter(|_| !suspects.is_empty()).and_then(|store| store.entries().ok()).unwrap_or_default() {
            let known = entry.live.tracking.iter().flat_map(|tracking| &tracking.known).map(|member| member.process);
            let known: Vec<_> = known.chain(entry.live.leader).collect();
            suspects.retain(|suspect| !(entry.guarded && known.contains(suspect)));
        }
        let described = suspects.iter().filter_map(|suspect| describe(suspect.pid, omit_arguments));
        self.suspects = Some(described.map(|(process, _)| process).take(MAX_LISTED).collect());
        // Also if it has just gone: it may have forked.
        self.proven_if(suspects.is_empty())
    }

    /// Takes back a claim of `clean` that rests on something else which is not `proven`.
    pub(super) fn proven_if(mut self, proven: bool) -> Self {
        if !proven && self.state == CleanupState::Clean {
            self.state = CleanupState::Unknown;
        }
        self
    }
}

fn listening_port(pid: Pid) -> Option<u16> {
    let inodes = procfs::socket_inodes(pid).ok().filter(|inodes| !inodes.is_empty())?;
    sockets::listeners(None)
        .ok()?
        .iter()
        .filter(|listener| inodes.contains(&listener.inode))
        .map(|listener| listener.address.port())
        .min()
}
