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

/// Its number, its thread, and a sender that dismisses it when it is dropped.
type Helper = (Pid, JoinHandle<()>, Sender<()>);

static HELPERS: Mutex<Vec<Helper>> = Mutex::new(Vec::new());

thread_local!(static DISMISSAL: OnceCell<Receiver<()>> = const { OnceCell::new() });

/// [`super::process::end_child`] dismisses it.
pub fn start(name: &CStr, work: impl FnOnce() + Send + 'static) -> io::Result<Pid> {
    static NEXT: AtomicI32 = AtomicI32::new(-1);
    let (employment, dismissal) = mpsc::channel();
    let thread = std::thread::Builder::new().name(name.to_string_lossy().into_owned()).spawn(|| {
        DISMISSAL.with(|own| drop(own.set(dismissal)));
        work();
    })?;
    let number = NEXT.fetch_sub(1, Relaxed);
    locked(&HELPERS).push((number, thread, employment));
    Ok(number)
}

pub(super) fn dismiss(helper: Pid) {
    locked(&HELPERS).retain(|(number, ..)| *number != helper);
}

/// For the helper itself. `None` tells it to return.
pub fn pause(time: Duration) -> Option<()> {
    DISMISSAL.with(|own| (own.get()?.recv_timeout(time) == Err(RecvTimeoutError::Timeout)).then_some(()))
}

pub fn is_at_work(helper: Pid) -> bool {
    locked(&HELPERS).iter().any(|(number, thread, _)| *number == helper && !thread.is_finished())
}

/// Nothing forks here, so threads that `work` leaves behind do no harm.
pub fn run_apart(_name: &CStr, work: impl FnOnce() -> Vec<u8>) -> io::Result<Vec<u8>> {
    Ok(work())
}

/// On Unix, this shows that a process is a forked helper. There is none here.
pub enum Forked {}

pub fn fork(_name: &CStr, _work: impl FnOnce(&Forked)) -> io::Result<Pid> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "Windows has no fork"))
}
