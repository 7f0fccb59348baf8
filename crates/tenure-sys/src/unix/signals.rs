//! Signals as events. Front and keeper block them all and install no handler.

use std::mem::zeroed;
use std::ptr::null;

pub use super::native::signals::*;
use super::{process, startup};
use crate::exit::Exit;
use crate::identity::Pid;
use crate::log::LogFailure;
use crate::signal::Signal;

pub(crate) fn set_of(signals: &[Signal]) -> libc::sigset_t {
    // SAFETY: all zeroes is a valid set, and each call writes only inside it.
    unsafe {
        let mut set = zeroed();
        libc::sigemptyset(&raw mut set);
        for signal in signals {
            libc::sigaddset(&raw mut set, signal.number());
        }
        set
    }
}

pub(crate) fn full_set() -> libc::sigset_t {
    let mut set = set_of(&[]);
    // SAFETY: the call writes only inside `set`.
    unsafe { libc::sigfillset(&raw mut set) };
    set
}

/// Returns the mask as it was.
pub(crate) fn change_mask(how: libc::c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = set_of(&[]);
    // SAFETY: both sets outlive the call.
    unsafe { libc::pthread_sigmask(how, set, &raw mut before) };
    before
}

/// Bit 0 is signal 1, as in the kernel's own masks.
pub(crate) fn from_bits(bits: u64) -> Vec<Signal> {
    (1..=64).filter(|number| bits >> (number - 1) & 1 == 1).map(Signal::from_number).collect()
}

/// The signals that have been sent to this process and are still blocked.
pub(crate) fn pending() -> Vec<Signal> {
    let mut set = set_of(&[]);
    // SAFETY: the call writes only inside `set`.
    unsafe { libc::sigpending(&raw mut set) };
    // SAFETY: the call only reads the set.
    let is_pending = |number: &i32| unsafe { libc::sigismember(&raw const set, *number) == 1 };
    (1..=LAST_SIGNAL).filter(is_pending).map(Signal::from_number).collect()
}

/// Runs `write` so that a closed pipe is an error, even in a program that lets SIGPIPE kill it.
pub(crate) fn without_pipe_signal<T>(write: impl FnOnce() -> std::io::Result<T>) -> std::io::Result<T> {
    let before = change_mask(libc::SIG_BLOCK, &set_of(&[Signal::PIPE]));
    let result = write();
    // SAFETY: the call only reads the set.
    let was_blocked = unsafe { libc::sigismember(&raw const before, libc::SIGPIPE) == 1 };
    if !was_blocked {
        if result.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            discard(Signal::PIPE);
        }
        change_mask(libc::SIG_SETMASK, &before);
    }
    result
}

pub(super) fn set_ignored(signal: Signal, ignored: bool) {
    // SAFETY: neither disposition runs any code of ours.
    unsafe { libc::signal(signal.number(), if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

pub(super) fn is_ignored_now(signal: Signal) -> bool {
    // SAFETY: with a null action the call only fills in `action`, for which zeroes are valid.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal.number(), null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Drops the pending signals, as ignoring each for a moment does. There must be no handlers.
pub(super) fn discard_all() {
    for signal in (1..=64).map(Signal::from_number) {
        let was_ignored = is_ignored_now(signal);
        set_ignored(signal, true);
        set_ignored(signal, was_ignored);
    }
}

/// Whether the caller had it ignored, as `nohup` does with HUP.
pub fn was_ignored(signal: Signal) -> bool {
    if signal == Signal::PIPE { startup::pipe_was_ignored() } else { is_ignored_now(signal) }
}

/// The signal state that the command is to start with.
#[derive(Clone, Copy)]
pub struct Inheritance {
    pub(crate) mask: libc::sigset_t,
    pub(crate) ignore_child: bool,
    pub(crate) ignore_pipe: bool,
}

impl Inheritance {
    /// Blocks every signal, and remembers what the caller had set up.
    pub fn take_over() -> Self {
        let mask = change_mask(libc::SIG_SETMASK, &full_set());
        let ignore_child = is_ignored_now(Signal::CHLD);
        if ignore_child {
            // An ignored SIGCHLD would have the kernel discard the exit status of every child.
            set_ignored(Signal::CHLD, false);
        }
        Self { mask, ignore_child, ignore_pipe: startup::pipe_was_ignored() }
    }

    /// Blocks every signal, and forgets the caller's set-up: a service outlives the reasons for it.
    pub fn start_afresh() -> Self {
        change_mask(libc::SIG_SETMASK, &full_set());
        for number in 1..=64 {
            set_ignored(Signal::from_number(number), false);
        }
        Self { mask: set_of(&[]), ignore_child: false, ignore_pipe: false }
    }

    pub fn restore(&self) {
        set_ignored(Signal::PIPE, self.ignore_pipe);
        if self.ignore_child {
            set_ignored(Signal::CHLD, true);
        }
        change_mask(libc::SIG_SETMASK, &self.mask);
    }
}

impl Signals {
    /// Does nothing here. On Windows this waits for a Ctrl-C that the console has sent to the command long before its
    /// keeper.
    pub fn await_cause(&self, _exit: Exit) {}
}

/// Whether a signal that the kernel has raised in a keeper has reached the command too. Here the keeper has left the
/// terminal, so it has not.
pub const KEEPER_SHARES_TERMINAL: bool = false;

#[derive(Debug, Clone, Copy)]
pub struct Received {
    pub signal: Signal,
    /// 0 from the kernel or from outside this PID namespace.
    pub sender: Pid,
    /// Raised by a terminal.
    pub by_kernel: bool,
    /// Raised by [`super::fd::continue_on_event`].
    pub by_pipe: bool,
}

/// Stops this process with a job-control signal, unless `overtaken` says that it should go on.
///
/// The signal is first made pending. A SIGCONT from then on cancels it, and `overtaken` can see
/// the cause of any earlier one, so none is missed.
pub fn stop_self(signal: Signal, overtaken: impl FnOnce() -> bool) {
    let set = set_of(&[signal]);
    expect_own(signal);
    process::signal_child(process::own_pid(), signal).log_failure();
    if overtaken() {
        discard(signal);
    } else {
        change_mask(libc::SIG_UNBLOCK, &set);
        change_mask(libc::SIG_BLOCK, &set);
    }
}

/// Ends this process with the command's exit code or signal, so that a shell treats it as it would the command.
pub fn exit_as(exit: Exit) -> ! {
    if let Some(signal) = exit.signal {
        // A core of Tenure would overwrite the command's.
        process::forbid_core_dump();
        set_ignored(signal, false);
        change_mask(libc::SIG_UNBLOCK, &set_of(&[signal]));
        process::signal_child(process::own_pid(), signal).log_failure();
    }
    // PID 1 is immune to its own signal, and gets here too.
    process::exit_now(exit.status() as u8)
}
