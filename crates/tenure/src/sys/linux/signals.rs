//! Signals as events. Front and keeper block them all and install no handler.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use super::{checked, process, startup};
use crate::model::process::Pid;
use crate::model::record::Exit;
use crate::model::signal::Signal;

fn set_of(signals: &[Signal]) -> libc::sigset_t {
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

fn full_set() -> libc::sigset_t {
    let mut set = set_of(&[]);
    // SAFETY: the call writes only inside `set`.
    unsafe { libc::sigfillset(&raw mut set) };
    set
}

/// Returns the mask as it was.
fn change_mask(how: libc::c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = set_of(&[]);
    // SAFETY: both sets outlive the call.
    unsafe { libc::sigprocmask(how, set, &raw mut before) };
    before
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

/// Whether the caller had it ignored, as `nohup` does with HUP.
pub(crate) fn was_ignored(signal: Signal) -> bool {
    if signal == Signal::PIPE { startup::pipe_was_ignored() } else { is_ignored_now(signal) }
}

/// The signal state that the command is to start with.
#[derive(Clone, Copy)]
pub(crate) struct Inheritance {
    mask: libc::sigset_t,
    ignore_child: bool,
    ignore_pipe: bool,
}

impl Inheritance {
    /// Blocks every signal, and remembers what the caller had set up.
    pub fn take_over() -> Self {
        let mask = change_mask(libc::SIG_SETMASK, &full_set());
        let ignore_child = is_ignored_now(Signal::CHLD);
        if ignore_child {
            // Ignored, it would have the kernel discard the exit status of every child.
            set_ignored(Signal::CHLD, false);
        }
        Self { mask, ignore_child, ignore_pipe: startup::pipe_was_ignored() }
    }

    /// Blocks every signal, and forgets the caller's set-up: a service outlives the reasons for it.
    pub fn start_afresh() -> Self {
        change_mask(libc::SIG_SETMASK, &full_set());
        (1..=64).for_each(|number| set_ignored(Signal::from_number(number), false));
        Self { mask: set_of(&[]), ignore_child: false, ignore_pipe: false }
    }

    pub(super) fn restore(&self) {
        set_ignored(Signal::PIPE, self.ignore_pipe);
        if self.ignore_child {
            set_ignored(Signal::CHLD, true);
        }
        change_mask(libc::SIG_SETMASK, &self.mask);
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Received {
    pub signal: Signal,
    /// 0 from the kernel or from outside this PID namespace.
    pub sender: Pid,
    /// Raised by a terminal.
    pub by_kernel: bool,
    /// Raised by [`super::fd::continue_on_event`].
    pub by_pipe: bool,
}

/// Readable while a signal is pending. After a fork it reads the child's signals.
pub(crate) struct Signals(OwnedFd);

impl Signals {
    pub fn open() -> io::Result<Self> {
        // SAFETY: the set outlives the call, and the result is a new descriptor.
        unsafe {
            Ok(Self(OwnedFd::from_raw_fd(checked(libc::signalfd(
                -1,
                &full_set(),
                libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
            ))?)))
        }
    }

    /// The pending signals, up to 32: a flood of real-time signals can't hold the caller here.
    pub fn take(&self) -> Vec<Received> {
        const SIZE: usize = size_of::<libc::signalfd_siginfo>();
        let mut buffer = [std::mem::MaybeUninit::uninit(); 32 * SIZE];
        let Ok((filled, _)) = rustix::io::read(&self.0, &mut buffer) else { return Vec::new() };
        let received = filled.chunks_exact(SIZE).map(|bytes| {
            // SAFETY: the chunk has the struct's size, and any bytes are valid for its integers.
            let info: libc::signalfd_siginfo = unsafe { std::ptr::read_unaligned(bytes.as_ptr().cast()) };
            let (signal, by_kernel) =
                (Signal::from_number(info.ssi_signo.cast_signed()), info.ssi_code == libc::SI_KERNEL);
            Received {
                signal,
                sender: info.ssi_pid.cast_signed(),
                by_kernel,
                by_pipe: signal == Signal::CONT && info.ssi_code > 0 && !by_kernel,
            }
        });
        received.collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Stops this process with a job-control signal, unless `overtaken` says that it should go on.
///
/// The signal is first made pending. A SIGCONT from then on cancels it, and `overtaken` can see
/// the cause of any earlier one, so none is missed.
pub(crate) fn stop_self(signal: Signal, overtaken: impl FnOnce() -> bool) {
    let set = set_of(&[signal]);
    let _ = process::signal_child(process::own_pid(), signal);
    if overtaken() {
        // SAFETY: all zeroes is a valid timeout; it and the set outlive the call.
        unsafe { libc::sigtimedwait(&raw const set, null_mut(), &zeroed()) };
    } else {
        change_mask(libc::SIG_UNBLOCK, &set);
        change_mask(libc::SIG_BLOCK, &set);
    }
}

/// Ends this process in the same way, so that a shell treats it as it would the command.
pub(crate) fn exit_as(exit: Exit) -> ! {
    if let Some(signal) = exit.signal {
        // A core of Tenure would overwrite the command's.
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        set_ignored(signal, false);
        change_mask(libc::SIG_UNBLOCK, &set_of(&[signal]));
        let _ = process::signal_child(process::own_pid(), signal);
    }
    // PID 1 is immune to its own signal, and gets here too.
    process::exit_now(exit.status() as u8)
}
