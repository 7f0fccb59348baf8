//! A process as seen from outside. It is held by a handle, so a signal can't reach a stranger.

#[cfg_attr(target_os = "linux", path = "process/linux.rs")]
#[cfg_attr(target_os = "macos", path = "process/darwin.rs")]
mod os;

use std::fs;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::time::{deadline, eventually, millis};

#[derive(Debug)]
pub struct Process {
    pub pid: i32,
    handle: OwnedFd,
}

/// The fields of `/proc/PID/stat` that tests look at.
#[derive(Debug)]
pub struct Stat {
    pub state: char,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub start: u64,
}

impl Process {
    /// `pid` must be that of a process which the test started, and which can't have ended yet.
    #[track_caller]
    pub fn open(pid: i32) -> Self {
        Self::try_open(pid).unwrap_or_else(|| panic!("process {pid} is gone"))
    }

    fn try_open(pid: i32) -> Option<Self> {
        let handle = os::hold(pid)?;
        Some(Self { pid, handle })
    }

    #[track_caller]
    pub fn stat(&self) -> Stat {
        os::stat(self.pid).unwrap_or_else(|| panic!("process {} is gone", self.pid))
    }

    /// A file of its folder in `/proc`.
    #[track_caller]
    pub fn read(&self, file: &str) -> String {
        os::read(self.pid, file)
    }

    #[track_caller]
    pub fn parent(&self) -> Self {
        Self::open(self.stat().parent)
    }

    /// Its children, zombies included. Each is opened only when it is reached.
    pub fn children(&self) -> impl Iterator<Item = Self> {
        let is_child = |pid| os::stat(pid).is_some_and(|stat| stat.parent == self.pid);
        let pids = os::children(self.pid);
        // Checked again once held: either number may have changed hands since the scan.
        let held = pids.into_iter().filter_map(Self::try_open);
        held.filter(move |child| is_child(child.pid) && self.is_alive())
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert!(self.is_alive(), "process {} ended before it was sent {signal:?}", self.pid);
        os::send(self, signal).expect("send a signal");
    }

    #[cfg(target_os = "linux")]
    pub fn signal_if_alive(&self, signal: Signal) {
        let _ = os::send(self, signal);
    }

    /// Sends STOP and waits until it has taken effect.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        self.wait_until_stopped();
    }

    /// Freezes a keeper for as long as the test needs. A front that runs would continue it after a second.
    pub fn freeze_with_front(&self) {
        self.parent().freeze();
        self.freeze();
    }

    pub fn continue_with_front(&self) {
        let front = self.parent();
        front.signal(Signal::CONT);
        self.signal(Signal::CONT);
    }

    /// Kills it with the descendants that it has now. This is for tidying up: it proves nothing.
    pub fn kill_tree(&self) {
        let _ = os::send(self, Signal::STOP);
        self.children().for_each(|child| child.kill_tree());
        let _ = os::send(self, Signal::KILL);
    }

    pub fn is_alive(&self) -> bool {
        !self.ends_within(Duration::ZERO)
    }

    pub fn is_stopped(&self) -> bool {
        self.stat().state == 'T'
    }

    #[track_caller]
    pub fn wait_until_stopped(&self) {
        eventually("the process has stopped", || self.is_stopped());
    }

    /// Waits for a stretch of time in which none of its threads is woken. Only Linux counts that.
    #[track_caller]
    pub fn wait_until_asleep(&self) {
        let switches = || {
            let mut counts = String::new();
            for thread in fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap() {
                let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
                counts.extend(status.lines().filter(|line| line.contains("ctxt_switches")));
            }
            assert!(!counts.is_empty(), "this kernel does not count context switches");
            counts
        };
        eventually("the process stays asleep", || {
            let before = switches();
            assert!(!self.ends_within(millis(600)), "process {} has ended", self.pid);
            before == switches()
        });
    }

    #[track_caller]
    pub fn wait_until_gone(&self) {
        assert!(self.ends_within(deadline()), "process {} did not end", self.pid);
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        let timeout = Timespec::try_from(time).unwrap();
        let mut ended = [PollFd::new(&self.handle, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut ended, Some(&timeout))).expect("poll") == 1
    }
}

/// Kills a workload's keeper and front so that neither acts on the other's death, and waits until
/// both are gone. Front goes first: freezing it would not hold, as the keeper's death continues it.
#[track_caller]
pub fn kill_pair(keeper: &Process, front: &Process) {
    // The witness shares front's descriptors, and so holds its lock until it has died too. It has front's name until
    // it first gets a CPU, and for good in a sandbox that lets no process rename itself.
    let is_witness = |child: &Process| ["tenure\n", "tenure-witness\n"].contains(&child.read("comm").as_str());
    let witness =
        front.children().find(|child| cfg!(target_os = "linux") && child.pid != keeper.pid && is_witness(child));
    keeper.freeze();
    for guard in [front, keeper] {
        guard.signal(Signal::KILL);
        guard.wait_until_gone();
    }
    witness.iter().for_each(Process::wait_until_gone);
}
