//! The three clocks: awake time for timeouts, total time for leases, wall time for display.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::time::{ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime};

use crate::uptime::Uptime;

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// Whether processes that start within one reading of [`ticks`] all have that as their start time.
pub const STARTS_ARE_TICKS: bool = true;

pub fn awake() -> Duration {
    read(ClockId::Monotonic)
}

pub fn uptime() -> Uptime {
    Uptime { awake: awake(), total: read(ClockId::Boottime) }
}

/// The current time, in the unit of the start time of a process.
pub fn ticks() -> u64 {
    read(ClockId::Boottime).as_millis() as u64 * rustix::param::clock_ticks_per_second() / 1000
}

/// Becomes readable at a time on the clock that counts sleep, which a `poll` timeout does not.
pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::time::timerfd_create(
            TimerfdClockId::Boottime,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?))
    }

    /// Sets the time, and clears an alarm that has already fired. `None` turns the alarm off.
    pub fn set(&self, at: Option<Duration>) -> io::Result<()> {
        let it_value = at.unwrap_or_default().try_into().map_err(io::Error::other)?;
        rustix::time::timerfd_settime(
            &self.0,
            TimerfdTimerFlags::ABSTIME,
            &Itimerspec { it_interval: Timespec::default(), it_value },
        )?;
        Ok(())
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
