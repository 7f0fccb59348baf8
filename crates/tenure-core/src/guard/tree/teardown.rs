//! Ending a tree's members: asking each once, then killing in rounds.

use std::collections::HashSet;
use std::time::Duration;

use tenure_sys::fd::{self, AsFd};
use tenure_sys::process::{self, Change};
use tenure_sys::signals::Signals;
use tenure_sys::{clock, procfs, sockets};

use super::{TEARDOWN_TICK, Tree, is_one_of};
use crate::backend::vigil::Vigil;
use crate::backend::walk::{self, Member};
use crate::guard::leftovers::{MAX_LISTED, describe};
use crate::guard::notice::Listening;
use crate::model::process::Pid;
use crate::model::record::{Cleanup, Exit, Kind};
use crate::model::signal::Signal;
use crate::store::mailbox::Request;

/// Only the first few leftovers are checked for listeners.
const MAX_CHECKED: usize = 12;
/// See [`Tree::ask_crowd`].
const CROWD: usize = 64;
const CROWD_PAUSE: Duration = Duration::from_millis(250);
/// A nested keeper that is told to kill at once has this long to write its record.
const NESTED_RECORD_TIME: Duration = Duration::from_secs(2);

impl Tree<'_> {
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
