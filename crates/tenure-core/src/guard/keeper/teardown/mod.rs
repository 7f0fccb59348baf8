//! Carrying out the steps of a teardown on a guard's own tree: asking each member once, and then killing in rounds.

mod nested;
mod pipe_readers;
mod shells;
#[cfg(test)]
mod tests;
mod whole_tree;

use std::collections::HashSet;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{clock, debug, process, procfs, shell};

use self::nested::NestedTasks;
use self::pipe_readers::PipeReader;
use self::shells::Shells;
pub(in crate::guard) use self::whole_tree::end_tree;
use super::tree::{Tree, is_one_of};
use crate::backend::terminate;
use crate::backend::walk::Member;
use crate::guard::sandboxed::Part;
use crate::model::process::{Identity, Pid};
use crate::model::signal::Signal;
use crate::model::teardown::{KillDeadline, Time};
use crate::plan::Plan;

/// An orphan of a deeper process arrives without a SIGCHLD, so a teardown also looks on a timer.
pub(super) const TEARDOWN_TICK: Duration = Duration::from_millis(25);
/// With more children than this, they are signalled before any is looked under. See [`Stopper::ask_many_children`].
const MANY_CHILDREN: usize = 64;
const MANY_CHILDREN_PAUSE: Duration = Duration::from_millis(250);
/// A nested keeper that is told to kill at once has this long to write its record.
const NESTED_RECORD_TIME: Duration = Duration::from_secs(2);
/// After the first KILL, the programs that make a sandbox have this long to exit by themselves.
const SANDBOX_EXIT_TIME: Duration = Duration::from_secs(1);
/// How many of the newest children each round of KILL takes straight from the list.
const NEWEST_CHILDREN: usize = 4;

/// What one teardown has done so far.
#[derive(Default)]
pub(super) struct Stopper {
    has_asked: bool,
    has_asked_leader: bool,
    /// The command was an interactive shell, waiting for a line, when it was first asked to stop.
    pub was_idle_shell: bool,
    pub shells: Shells,
    nested: NestedTasks,
    /// When to look under very many children, and the clock ticks at which they were signalled.
    look_deeper: Option<(Time, u64)>,
    /// Leftovers that may finish by themselves.
    readers: Vec<PipeReader>,
    /// What the command's shell was running when both were told to stop, and until when they are left to themselves.
    under_shell: Vec<(Identity, Time)>,
    /// `None` before the first KILL.
    kill_deadline: Option<KillDeadline>,
}

/// How the members are to be asked to stop.
#[derive(Clone, Copy)]
pub(super) struct Asking<'a> {
    /// KILL follows after this long.
    pub within: Duration,
    /// A process group that has had the signal already.
    pub asked_group: Option<Pid>,
    /// `Some` lets the readers of the workload's own pipes finish. It lists the pipes that came from outside.
    pub foreign_pipes: Option<&'a [u64]>,
}

impl Stopper {
    pub fn has_begun(&self) -> bool {
        self.has_asked || self.kill_deadline.is_some()
    }

    /// Sends a signal to the command.
    ///
    /// A command that `tenure.toml` gives as a string runs under a shell, and dash stays as its parent. That shell would
    /// die of the signal and pass nothing on. So what it runs gets the signal too, and has the same time to stop its
    /// own workers as the command would have had. So do the jobs of an idle interactive shell.
    pub fn signal_leader(&mut self, tree: &mut Tree<'_>, signal: Signal, is_stopping: bool) {
        let Some(leader) = tree.leader else { return };
        debug!("sends {signal} to the command, pid {leader}");
        if is_stopping && !self.has_asked_leader {
            self.has_asked_leader = true;
            self.was_idle_shell = self.shells.note(leader) && shells::is_idle(leader);
        }
        let runs_others = || self.was_idle_shell || is_plain_shell(tree.plan, leader);
        if is_stopping && self.under_shell.is_empty() && signal != Signal::CONT && runs_others() {
            let until = clock::awake() + tree.plan.spec.grace / 2;
            self.under_shell.extend(shells::live_children(leader).into_iter().map(|child| (child, until)));
            // The shell goes first, or it could go on to its next command.
            tree.backend.signal(Member::Child(leader), &[signal]).log_failure();
            for (child, _) in &self.under_shell {
                tree.backend.signal(Member::Deeper(*child), &[signal, Signal::CONT]).log_failure();
            }
        } else {
            tree.backend.signal(Member::Child(leader), &[signal]).log_failure();
        }
    }

    /// Asks each member once, and the command not at all. Later calls find only new orphans, because a child that a
    /// member starts in order to shut down is left to that member.
    pub fn ask_rest(&mut self, tree: &mut Tree<'_>, asking: Asking<'_>) {
        let now = clock::awake();
        if !self.has_asked {
            self.has_asked = true;
            self.nested = NestedTasks::find(tree);
            self.begin_asking(tree, asking, now);
        } else if self.look_deeper.is_some_and(|(due, _)| now < due) && tree.asked.len() > MANY_CHILDREN {
            return;
        }
        // A reader that has still not finished gets the last tenth of the grace period to stop in.
        match asking.foreign_pipes {
            Some(foreign_pipes) if asking.within > tree.plan.spec.grace / 10 => {
                self.readers.retain_mut(|reader| reader.may_finish(foreign_pipes, now));
            }
            _ => self.readers.clear(),
        }

        let signalled_at = self.look_deeper.take_if(|(due, _)| now >= *due).map(|(_, ticks)| ticks);
        let mut done = if signalled_at.is_some() { HashSet::new() } else { tree.asked.clone() };
        let waited_for = self.under_shell.iter().filter(|(_, until)| now < *until).map(|(child, _)| *child);
        let left_alone = waited_for.chain(self.readers.iter().map(|reader| reader.process));
        done.extend(left_alone.filter(|process| procfs::exists(*process)).map(|process| process.pid));

        let mut members = self.nested.members_outside(tree, &done, asking.within * 9 / 10);
        members.retain(|member| {
            let is_born_since = member.identity().zip(signalled_at).is_some_and(|(it, ticks)| it.start > ticks);
            let has_had_it = self.was_under_shell(member.pid());
            !tree.asked.contains(&member.pid()) && !is_born_since && !has_had_it
        });
        // Reading the arguments of very many would slow their teardown down.
        if members.len() <= MANY_CHILDREN {
            for member in members.iter().filter(|member| tree.leader != Some(member.pid())) {
                self.shells.note(member.pid());
            }
        }
        ask(tree, members, asking.asked_group);
    }

    fn begin_asking(&mut self, tree: &mut Tree<'_>, asking: Asking<'_>, now: Time) {
        let children = tree.backend.children();
        let are_many = children.len() > MANY_CHILDREN;
        let is_leftover =
            |child: &Pid| !tree.is_spared(*child) && !self.nested.has_guard(*child) && tree.leader != Some(*child);
        let orphans: Vec<Pid> = children.into_iter().filter(is_leftover).collect();
        if are_many {
            self.ask_many_children(tree, orphans, asking, now);
        } else if let Some(foreign_pipes) = asking.foreign_pipes {
            self.readers.extend(orphans.into_iter().filter_map(|it| PipeReader::recognise(it, foreign_pipes, now)));
        }
    }

    /// Looking under a process costs about as much as ending it. So very many children are signalled straight away,
    /// and only those that are left after a pause are looked under.
    fn ask_many_children(&mut self, tree: &mut Tree<'_>, mut children: Vec<Pid>, asking: Asking<'_>, now: Time) {
        self.look_deeper = Some((now + MANY_CHILDREN_PAUSE.min(asking.within / 4), clock::ticks()));
        children.retain(|child| !self.was_under_shell(*child));
        ask(tree, children.into_iter().map(Member::Child).collect(), asking.asked_group);
    }

    /// One round of KILL. With `for_good`, nothing will be spawned in the back end again.
    pub fn kill(&mut self, tree: &mut Tree<'_>, for_good: bool) {
        let now = clock::awake();
        match &self.kill_deadline {
            None => {
                debug!("kills what is left");
                self.nested = NestedTasks::find(tree);
                self.kill_deadline = Some(KillDeadline::new(now));
            }
            Some(deadline) if now >= deadline.first_kill + NESTED_RECORD_TIME => self.nested = NestedTasks::default(),
            Some(_) => self.nested.forget_ended(),
        }
        let done = std::mem::take(&mut tree.killed);
        let members = self.nested.members_outside(tree, &done, Duration::ZERO);
        tree.killed = done;
        for member in &members {
            tree.note_leftover(member.pid());
        }
        // Codex removes the folders that it has made to mount over only if it is left to exit.
        let is_early = self.kill_deadline.as_ref().is_some_and(|it| now < it.first_kill + SANDBOX_EXIT_TIME);
        if tree.plan.policy.is_some() && is_early {
            return kill_inside_sandbox(tree, members);
        }
        if for_good && self.nested.is_empty() && !tree.has_leases() {
            tree.backend.kill_all();
        }
        for member in members {
            // Only a child's number is known to be the same process in the next round.
            if tree.backend.signal(member, &[Signal::KILL]).is_ok() && matches!(member, Member::Child(_)) {
                tree.killed.insert(member.pid());
            }
        }
        // The command is known even to a guard that can't open `/proc`.
        if let Some(leader) = tree.leader {
            tree.backend.signal(Member::Child(leader), &[Signal::KILL]).log_failure();
        }
        // A process that forks and exits in a loop has moved on by the end of a walk. The newest child, signalled
        // straight from the list, often has not.
        for child in tree.backend.children().into_iter().rev().take(NEWEST_CHILDREN) {
            if !tree.killed.contains(&child) && !tree.is_spared(child) && !self.nested.has_guard(child) {
                tree.backend.signal(Member::Child(child), &[Signal::KILL]).log_failure();
            }
        }
    }

    /// When to give up on what has been killed. `None` before the first KILL.
    pub fn kill_deadline(&mut self, tree: &Tree<'_>) -> Option<Time> {
        let deadline = self.kill_deadline.as_mut()?;
        terminate::count_remaining(deadline, clock::awake(), || tree.member_pids());
        Some(deadline.until)
    }

    /// Whether this process had its signal together with the command's shell.
    fn was_under_shell(&self, pid: Pid) -> bool {
        is_one_of(pid, self.under_shell.iter().map(|(child, _)| *child))
    }
}

/// Whether the command is a shell that runs a line of a service or a step, and has set up nothing for signals itself.
fn is_plain_shell(plan: &Plan, leader: Pid) -> bool {
    let Some((line, words)) = plan.spec.command.split_last() else { return false };
    let is_line = plan.place.is_some() && words == shell::WORDS && plan.spec.container.is_none();
    // bash, and some builds of dash, replace themselves with the line's last command.
    is_line && !line.to_string_lossy().contains("trap") && procfs::stat(leader).is_some_and(|stat| stat.name == "sh")
}

fn ask(tree: &mut Tree<'_>, members: Vec<Member>, asked_group: Option<Pid>) {
    // All are described before any is signalled, while each is still what it was.
    for member in &members {
        tree.note_leftover(member.pid());
    }
    for member in members {
        if tree.part_of(member.pid()) != Part::Descendant {
            continue;
        }
        debug!("asks pid {} to stop", member.pid());
        // CONT lets a stopped process act on the signal.
        let has_had_it = asked_group.is_some() && process::group_of(member.pid()) == asked_group;
        let signals: &[Signal] = if has_had_it { &[Signal::CONT] } else { &[tree.plan.spec.signal, Signal::CONT] };
        tree.backend.signal(member, signals).log_failure();
    }
}

fn kill_inside_sandbox(tree: &mut Tree<'_>, mut members: Vec<Member>) {
    members.retain(|member| tree.part_of(member.pid()) != Part::Sandbox);
    for member in members {
        tree.backend.signal(member, &[Signal::KILL]).log_failure();
    }
}
