//! The three clocks: awake time for timeouts, total time for leases, wall time for display.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use super::{kqueue, procfs};
use crate::uptime::Uptime;

fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` outlives the call.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Here every process has a start value of its own.
pub const STARTS_ARE_TICKS: bool = false;

/// Reads `mach_absolute_time`, because the clocks that macOS calls monotonic count sleep.
pub fn awake() -> Duration {
    read(libc::CLOCK_UPTIME_RAW)
}

pub fn uptime() -> Uptime {
    Uptime { awake: awake(), total: read(libc::CLOCK_MONOTONIC_RAW) }
}

/// Converts from the units of `mach_absolute_time`. The agents' sandboxes deny `hw.tbfrequency`, which also gives them.
pub(super) fn from_mach_time(units: u64) -> Option<Duration> {
    unsafe extern "C" {
        fn mach_timebase_info(fraction: *mut [u32; 2]) -> libc::c_int;
    }
    let mut fraction = [0; 2];
    // SAFETY: the call writes a numerator and a denominator of 32 bits each.
    unsafe { mach_timebase_info(&raw mut fraction) };
    let nanoseconds = (u128::from(units) * u128::from(fraction[0])).checked_div(fraction[1].into())?;
    Some(Duration::from_nanos(nanoseconds.try_into().ok()?))
}

/// The current time, in the unit of the start time of a process. Here that is the unique id of the newest process.
pub fn ticks() -> u64 {
    procfs::all_pids().into_iter().filter_map(procfs::identity).map(|process| process.start).max().unwrap_or(0)
}

/// Becomes readable at a time on the clock that counts sleep, which a `select` timeout does not.
pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        kqueue::open().map(Self)
    }

    /// Sets the time, and clears an alarm that has already fired. `None` turns the alarm off.
    pub fn set(&self, at: Option<Duration>) -> io::Result<()> {
        // With this flag an interval goes on through sleep (event.h).
        let timer = kqueue::event(libc::EVFILT_TIMER, 0, libc::NOTE_USECONDS | libc::NOTE_MACH_CONTINUOUS_TIME);
        // This fails if no timer is set, which is expected.
        kqueue::change(self.as_fd(), libc::kevent { flags: libc::EV_DELETE, ..timer }).ok();
        let Some(left) = at.map(|at| at.saturating_sub(uptime().total)) else { return Ok(()) };
        let data = (left.as_micros() + 1).try_into().map_err(io::Error::other)?;
        kqueue::change(self.as_fd(), libc::kevent { flags: libc::EV_ADD | libc::EV_ONESHOT, data, ..timer })
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
