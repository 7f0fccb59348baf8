//! Waiting until this process has one thread, as it must to become a front or to enter a network.

use std::io;
use std::time::Duration;

use tenure_sys::{clock, process};

use crate::model::error::{Cannot, Result};

const FRONT_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// The kernel counts a thread for a moment after it has been joined, as those of a scan of sources are.
pub(super) fn await_single(timeout: Duration) -> io::Result<()> {
    let deadline = clock::awake() + timeout;
    loop {
        match process::check_single_threaded() {
            Err(_) if clock::awake() < deadline => std::thread::sleep(POLL_INTERVAL),
            checked => return checked,
        }
    }
}

pub(super) fn await_single_for_front() -> Result<()> {
    await_single(FRONT_TIMEOUT).cannot("start a keeper")
}
