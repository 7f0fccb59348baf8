//! Ending a set of processes, for a caller that has nothing else to attend to.

use std::io;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{clock, procfs};

use super::leftovers;
use super::walk::{self, Member};
use crate::model::process::{Identity, Pid};
use crate::model::record::Cleanup;
use crate::model::signal::Signal;
use crate::model::teardown::{KillDeadline, Teardown, Time};

const LOOK_EVERY: Duration = Duration::from_millis(2);
/// How often a tree that is being stopped is searched for processes that were forked in the meantime.
const MAX_SEARCHES: usize = 8;

/// Some processes that are to end.
pub(crate) trait Targets {
    fn are_gone(&mut self) -> bool;

    fn remaining(&mut self) -> Vec<Pid>;

    /// Asks those that have not been asked yet to stop. KILL follows after `within`.
    fn ask(&mut self, _within: Duration) -> io::Result<()> {
        Ok(())
    }

    /// One round of KILL. An error means that this caller may not end them.
    fn kill(&mut self) -> io::Result<()>;

    /// Waits a moment, since nothing tells of the end of a process that is not a child.
    fn pause(&mut self) {
        std::thread::sleep(LOOK_EVERY);
    }

    fn now(&self) -> Time {
        clock::awake()
    }
}

/// Asks the targets to stop, and after `grace` kills them in rounds. Returns whether they are gone.
pub(crate) fn end_all(targets: &mut impl Targets, grace: Duration) -> io::Result<bool> {
    let mut teardown = Teardown::asking_all(targets.now() + grace, targets.now());
    let mut deadline = None;
    loop {
        // The clock is read first, so that giving up never rests on a look from before this process was held up.
        let now = targets.now();
        if targets.are_gone() {
            return Ok(true);
        }
        if let Some(deadline) = &mut deadline {
            count_remaining(deadline, now, || targets.remaining());
            teardown.wait_until(deadline.until);
        }
        if now >= teardown.deadline() {
            let Some(next) = teardown.next(now) else { return Ok(false) };
            teardown = next;
        }
        if let Teardown::Killing { .. } = teardown {
            deadline.get_or_insert(KillDeadline::new(now));
            targets.kill()?;
        } else {
            targets.ask(teardown.deadline() - now)?;
        }
        targets.pause();
    }
}

/// Moves the deadline later if the killed processes are still ending.
pub(crate) fn count_remaining(deadline: &mut KillDeadline, now: Time, remaining: impl FnOnce() -> Vec<Pid>) {
    if deadline.is_count_due(now) {
        let remaining = remaining();
        deadline.note_count(now, remaining.len(), remaining.iter().any(|pid| procfs::is_ending(*pid)));
    }
}

/// A fixed list of processes.
pub(crate) struct Known<F> {
    processes: Vec<Identity>,
    /// Sends signals to some of them.
    send: F,
    were_asked: bool,
}

impl<F: FnMut(&[Identity], &[Signal]) -> io::Result<()>> Known<F> {
    pub fn new(processes: Vec<Identity>, send: F) -> Self {
        Self { processes, send, were_asked: false }
    }
}

impl<F: FnMut(&[Identity], &[Signal]) -> io::Result<()>> Targets for Known<F> {
    fn are_gone(&mut self) -> bool {
        self.processes.retain(|process| procfs::is_running(*process));
        self.processes.is_empty()
    }

    fn remaining(&mut self) -> Vec<Pid> {
        self.processes.iter().map(|process| process.pid).collect()
    }

    fn ask(&mut self, _within: Duration) -> io::Result<()> {
        if !self.were_asked {
            self.were_asked = true;
            (self.send)(&self.processes, &[Signal::TERM, Signal::CONT])?;
        }
        Ok(())
    }

    fn kill(&mut self) -> io::Result<()> {
        (self.send)(&self.processes, &[Signal::KILL])
    }
}

/// Kills `root` and what is still under it. Orphans have gone to another parent, so the result proves nothing.
/// It fails where `root` may not be signalled, as from inside a fence.
pub(super) fn kill_tree(root: Identity, spared: &[Pid], omit_arguments: bool) -> io::Result<Cleanup> {
    // A command that sweeps its own workload would stop itself here, for good.
    if root.pid == tenure_sys::process::own_pid() {
        return Err(io::Error::other("it is this very process"));
    }
    // All are stopped first, so that none forks out of sight once its parent is dead.
    Member::Deeper(root).signal(&[Signal::STOP])?;
    let mut members: Vec<Member> = Vec::new();
    for _ in 0..MAX_SEARCHES {
        let mut found = walk::from_root(root, &mut |pid| spared.contains(&pid));
        found.retain(|new| members.iter().all(|known| known.pid() != new.pid()));
        if found.is_empty() {
            break;
        }
        for member in found {
            member.signal(&[Signal::STOP]).log_failure();
            members.push(member);
        }
    }
    let cleanup = leftovers::listing(members.iter().map(|member| member.pid()), omit_arguments);
    members.retain(|member| member.signal(&[Signal::KILL]).is_ok());
    // A search that could not read the root has missed it, and it must not stay stopped for good.
    Member::Deeper(root).signal(&[Signal::KILL])?;
    let killed = members.into_iter().filter_map(Member::identity).collect();
    // Each has had its KILL, so this only waits for them.
    end_all(&mut Known::new(killed, |_, _| Ok(())), Duration::ZERO)?;
    Ok(cleanup)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Processes that end on the signal which they obey, under a clock that moves one second with each pause.
    #[derive(Default)]
    struct Fake {
        obeys: Option<Signal>,
        refuses_kill: bool,
        sent: Vec<(u64, Signal)>,
        seconds: u64,
    }

    impl Targets for Fake {
        fn are_gone(&mut self) -> bool {
            self.sent.iter().any(|(_, signal)| Some(*signal) == self.obeys)
        }

        fn remaining(&mut self) -> Vec<Pid> {
            vec![Pid::MAX]
        }

        fn ask(&mut self, _: Duration) -> io::Result<()> {
            self.sent.push((self.seconds, Signal::TERM));
            Ok(())
        }

        fn kill(&mut self) -> io::Result<()> {
            self.sent.push((self.seconds, Signal::KILL));
            if self.refuses_kill { Err(io::ErrorKind::PermissionDenied.into()) } else { Ok(()) }
        }

        fn pause(&mut self) {
            self.seconds += 1;
        }

        fn now(&self) -> Time {
            Duration::from_secs(self.seconds)
        }
    }

    const GRACE: Duration = Duration::from_secs(2);

    #[test]
    fn kill_comes_only_after_the_grace_period() {
        let mut polite = Fake { obeys: Some(Signal::TERM), ..Fake::default() };
        assert!(end_all(&mut polite, GRACE).unwrap());
        assert_eq!(polite.sent, [(0, Signal::TERM)]);
        let mut stubborn = Fake { obeys: Some(Signal::KILL), ..Fake::default() };
        assert!(end_all(&mut stubborn, GRACE).unwrap());
        assert_eq!(stubborn.sent, [(0, Signal::TERM), (1, Signal::TERM), (2, Signal::KILL)]);
    }

    #[test]
    fn what_outlives_kill_is_never_called_gone() {
        let mut immortal = Fake::default();
        assert!(!end_all(&mut immortal, GRACE).unwrap());
        assert_eq!(immortal.seconds, 2 + 5);
        assert!(end_all(&mut Fake { refuses_kill: true, ..Fake::default() }, Duration::ZERO).is_err());
    }
}
