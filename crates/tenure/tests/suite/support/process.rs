//! A process as seen from outside. It is held by a pidfd, so a signal can't reach a stranger.

use std::fs;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::time::{deadline, eventually};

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

impl Stat {
    fn of(pid: i32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // The name comes before these fields, and may itself hold brackets.
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        Some(Self {
            state: fields[0].parse().ok()?,
            parent: fields[1].parse().ok()?,
            group: fields[2].parse().ok()?,
            session: fields[3].parse().ok()?,
            start: fields[19].parse().ok()?,
        })
    }
}

impl Process {
    /// `pid` must be that of a process which the test started, and which can't have ended yet.
    #[track_caller]
    pub fn open(pid: i32) -> Self {
        Self::try_open(pid).unwrap_or_else(|| panic!("process {pid} is gone"))
    }

    fn try_open(pid: i32) -> Option<Self> {
        let handle = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        Some(Self { pid, handle })
    }

    #[track_caller]
    pub fn stat(&self) -> Stat {
        Stat::of(self.pid).unwrap_or_else(|| panic!("process {} is gone", self.pid))
    }

    /// A file of its folder in `/proc`.
    #[track_caller]
    pub fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(format!("/proc/{}/{file}", self.pid)).unwrap()).into()
    }

    #[track_caller]
    pub fn parent(&self) -> Self {
        Self::open(self.stat().parent)
    }

    /// Its children, zombies included. Each is opened only when it is reached.
    pub fn children(&self) -> impl Iterator<Item = Self> {
        let is_child = |pid| Stat::of(pid).is_some_and(|stat| stat.parent == self.pid);
        let entries = fs::read_dir("/proc").expect("/proc").flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let pids: Vec<_> = pids.filter(|&pid| is_child(pid)).collect();
        // Checked again once held: either number may have changed hands since the scan.
        let held = pids.into_iter().filter_map(Self::try_open);
        held.filter(move |child| is_child(child.pid) && self.is_alive())
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert!(self.is_alive(), "process {} ended before it was sent {signal:?}", self.pid);
        pidfd_send_signal(&self.handle, signal).expect("send a signal");
    }

    #[cfg(target_os = "linux")]
    pub fn signal_if_alive(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.handle, signal);
    }

    /// Sends STOP and waits until it has taken effect.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        self.wait_until_stopped();
    }

    /// Kills it with the descendants that it has now. This is for tidying up: it proves nothing.
    pub fn kill_tree(&self) {
        let _ = pidfd_send_signal(&self.handle, Signal::STOP);
        self.children().for_each(|child| child.kill_tree());
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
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
    keeper.freeze();
    for guard in [front, keeper] {
        guard.signal(Signal::KILL);
        guard.wait_until_gone();
    }
}
