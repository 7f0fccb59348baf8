//! Work that may block, done beside a guard's loop. Here a helper is a thread, which goes by a
//! negative number where a process would have its PID.

use std::cell::OnceCell;
use std::ffi::CStr;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use super::locked;
use crate::identity::Pid;

/// A helper's number, its thread, and a sender that cancels the helper when it is dropped.
type Helper = (Pid, JoinHandle<()>, Sender<()>);

static HELPERS: Mutex<Vec<Helper>> = Mutex::new(Vec::new());

thread_local!(static CANCELLATION: OnceCell<Receiver<()>> = const { OnceCell::new() });

/// Runs `work` on a thread. [`super::process::end_child`] cancels it.
pub fn start(name: &CStr, work: impl FnOnce() + Send + 'static) -> io::Result<Pid> {
    static NEXT: AtomicI32 = AtomicI32::new(-1);
    let (canceller, cancellation) = mpsc::channel();
    let thread = std::thread::Builder::new().name(name.to_string_lossy().into_owned()).spawn(|| {
        CANCELLATION.with(|own| {
            own.get_or_init(|| cancellation);
        });
        work();
    })?;
    let number = NEXT.fetch_sub(1, Relaxed);
    locked(&HELPERS).push((number, thread, canceller));
    Ok(number)
}

pub(super) fn cancel(helper: Pid) {
    locked(&HELPERS).retain(|(number, ..)| *number != helper);
}

/// Sleeps in a helper. `None` means that the helper has been cancelled, and must return.
pub fn pause(time: Duration) -> Option<()> {
    CANCELLATION.with(|own| match own.get()?.recv_timeout(time) {
        Err(RecvTimeoutError::Timeout) => Some(()),
        _ => None,
    })
}

pub fn is_running(helper: Pid) -> bool {
    locked(&HELPERS).iter().any(|(number, thread, _)| *number == helper && !thread.is_finished())
}

/// Nothing forks here, so threads that `work` leaves behind do no harm.
pub fn run_in_child(_name: &CStr, work: impl FnOnce() -> Vec<u8>) -> io::Result<Vec<u8>> {
    Ok(work())
}

/// On Unix, this shows that a process is a forked helper. There is none here.
pub enum Forked {}

pub fn fork(_name: &CStr, _work: impl FnOnce(&Forked)) -> io::Result<Pid> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "Windows has no fork"))
}
