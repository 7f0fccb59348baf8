//! The suite's only `unsafe`. All but [`isolate`] is for fixtures, which own their process.
#![allow(unsafe_code)]

#[cfg_attr(target_os = "linux", path = "sys/linux.rs")]
#[cfg_attr(target_os = "macos", path = "sys/darwin.rs")]
mod os;

use std::ffi::{CString, OsString};
use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem, ptr};

use rustix::process::{Pid, Signal};

pub use self::os::*;

/// What a child of the harness becomes before it execs.
pub struct Isolation {
    /// The `cgroup.procs` of the cgroup to join.
    pub cgroup: Option<File>,
    /// The user and group to switch to.
    pub id: Option<u32>,
    /// Whether stdin is to be the controlling terminal.
    pub terminal: bool,
}

/// Gives the child an OS session of its own and default signals, however the suite was started.
pub fn isolate(command: &mut Command, isolation: Isolation) {
    let prepare = move || {
        rustix::process::setsid()?;
        if isolation.terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        if let Some(procs) = &isolation.cgroup {
            rustix::io::write(procs, b"0")?;
        }
        if let Some(id) = isolation.id {
            os::become_user(id)?;
        }
        (1..32).for_each(|number| set_disposition(number, libc::SIG_DFL));
        change_mask(libc::SIG_SETMASK, &[]);
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

fn set_disposition(number: i32, disposition: libc::sighandler_t) {
    // SAFETY: callers pass SIG_DFL or SIG_IGN, so no handler can run.
    unsafe { libc::signal(number, disposition) };
}

pub fn ignore(signal: Signal) {
    set_disposition(signal.as_raw(), libc::SIG_IGN);
}

pub fn restore_default(signal: Signal) {
    set_disposition(signal.as_raw(), libc::SIG_DFL);
}

fn set_of(signals: &[Signal]) -> libc::sigset_t {
    // SAFETY: a set is plain data, and `sigemptyset` initialises it before it is added to.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, signal.as_raw());
        }
        set
    }
}

fn change_mask(how: i32, signals: &[Signal]) {
    // SAFETY: the set is valid for the call, and the old mask may be null.
    unsafe { libc::sigprocmask(how, &set_of(signals), ptr::null_mut()) };
}

pub fn block(signals: &[Signal]) {
    change_mask(libc::SIG_BLOCK, signals);
}

/// Waits for one of these signals, which must be blocked.
pub fn next_signal(signals: &[Signal]) -> Signal {
    let mut number = 0;
    // SAFETY: both pointers are valid for the call.
    unsafe { libc::sigwait(&set_of(signals), &mut number) };
    Signal::from_named_raw(number).expect("one of the signals asked for")
}

/// Returns the child's PID in the parent, and `None` in the child.
pub fn fork() -> Option<Pid> {
    // SAFETY: a fixture forks only while it has one thread, or its other thread is parked.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "fork: {}", io::Error::last_os_error());
    Pid::from_raw(pid)
}

/// Unlike `Command::exec`, leaves SIGPIPE as it is.
pub fn exec(command: &[OsString]) -> ! {
    let words: Vec<_> = command.iter().map(|word| CString::new(word.as_bytes()).unwrap()).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    // SAFETY: the array ends with null, and the strings that it points to outlive the call.
    unsafe { libc::execvp(words[0].as_ptr(), pointers.as_ptr()) };
    panic!("exec {command:?}: {}", io::Error::last_os_error())
}

pub fn close_inherited(descriptor: RawFd) {
    // SAFETY: nothing in this process owns the descriptor, and the caller does not use it again.
    unsafe { libc::close(descriptor) };
}

pub fn make_fifo(path: &std::path::Path) {
    let name = CString::new(path.as_os_str().as_bytes()).unwrap();
    // SAFETY: the name outlives the call.
    assert_eq!(unsafe { libc::mkfifo(name.as_ptr(), 0o600) }, 0, "mkfifo: {}", io::Error::last_os_error());
}
