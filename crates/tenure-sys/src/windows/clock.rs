//! The three clocks: awake time for timeouts, total time for leases, wall time for display.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use windows_sys::Win32::System::SystemInformation::{GetSystemTimeAsFileTime, GetTickCount64};
use windows_sys::Win32::System::WindowsProgramming::QueryUnbiasedInterruptTime;

use super::fd::{AsFd, BorrowedFd};
use crate::uptime::Uptime;

/// Converts from the system's unit of 100 ns.
pub(super) fn duration(ticks: u64) -> Duration {
    Duration::from_micros(ticks / 10)
}

pub(super) fn in_ticks(time: windows_sys::Win32::Foundation::FILETIME) -> u64 {
    u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)
}

/// Here start times are finer than [`ticks`] can be trusted to be.
pub const STARTS_ARE_TICKS: bool = false;

pub fn awake() -> Duration {
    let mut ticks = 0;
    // SAFETY: `ticks` outlives the call.
    unsafe { QueryUnbiasedInterruptTime(&raw mut ticks) };
    duration(ticks)
}

pub fn uptime() -> Uptime {
    // SAFETY: the call takes nothing.
    Uptime { awake: awake(), total: Duration::from_millis(unsafe { GetTickCount64() }) }
}

/// The current time, in the unit of the start time of a process.
pub fn ticks() -> u64 {
    let mut now = Default::default();
    // SAFETY: `now` outlives the call.
    unsafe { GetSystemTimeAsFileTime(&raw mut now) };
    in_ticks(now)
}

/// Becomes ready at a time on the clock that counts sleep. A relative timer leaves sleep out and
/// an absolute one follows the wall clock, so `fd::wait` reads the clock itself.
pub struct Alarm(Cell<Option<Duration>>);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Cell::new(None)))
    }

    /// Sets the time, and clears an alarm that has already fired. `None` turns the alarm off.
    pub fn set(&self, at: Option<Duration>) -> io::Result<()> {
        self.0.set(at);
        Ok(())
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        BorrowedFd::Time(self.0.get())
    }
}
