//! The suite's only `unsafe`. All but [`isolate`] is for fixtures, which own their process.
#![allow(unsafe_code)]

use std::ffi::{CString, OsString};
use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::process::{Gid, Pid, Signal, Uid};
use rustix::thread::{self, UnshareFlags};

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
            thread::set_thread_groups(&[])?;
            thread::set_thread_gid(Gid::from_raw(id))?;
            thread::set_thread_uid(Uid::from_raw(id))?;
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

/// Has the kernel KILL this process later. Unlike an alarm, that also ends a stopped one.
/// The timer passes through neither a fork nor an exec.
pub fn die_after(lifetime: Duration) {
    // SAFETY: both structures are plain data for which zero is valid, and outlive the calls.
    let armed = unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = libc::SIGKILL;
        let mut when: libc::itimerspec = mem::zeroed();
        when.it_value.tv_sec = lifetime.as_secs() as _;
        let mut timer = mem::zeroed();
        libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
            && libc::timer_settime(timer, 0, &when, ptr::null_mut()) == 0
    };
    assert!(armed, "no timer: {}", io::Error::last_os_error());
}

/// Returns the child's PID in the parent, and `None` in the child.
pub fn fork() -> Option<Pid> {
    // SAFETY: a fixture forks only while it has one thread, or its other thread is parked.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "fork: {}", io::Error::last_os_error());
    Pid::from_raw(pid)
}

/// Ends this thread alone. Done by the main thread, it leaves a live process that looks a zombie.
pub fn exit_thread() -> ! {
    // SAFETY: the thread's stack stays mapped and nothing on it is dropped.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
    unreachable!("the thread has exited")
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
    // SAFETY: nothing in this process owns the descriptor, and the caller execs next.
    unsafe { libc::close(descriptor) };
}

pub fn unshare(namespaces: UnshareFlags) {
    // SAFETY: only unsharing the descriptor table is unsound, and that flag is taken out.
    unsafe { thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }.expect("unshare");
}

/// Makes these system calls fail with `errno`, here and in every descendant.
pub fn deny_system_calls(calls: &[libc::c_long], errno: i32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1));
        steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0));
    }
    steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    thread::set_no_new_privs(true).expect("no_new_privs");
    let mode = libc::SECCOMP_MODE_FILTER as libc::c_ulong;
    // SAFETY: the program and its steps outlive the call, and the kernel copies them.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    assert_eq!(result, 0, "seccomp: {}", io::Error::last_os_error());
}

/// Negative where the kernel has no Landlock.
pub fn landlock_version() -> libc::c_long {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0, ASK_VERSION) }
}

/// Closes a wildcard listener to the network.
pub fn keep_to_loopback(socket: &impl std::os::fd::AsRawFd) {
    let (level, option) = (libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
    // SAFETY: the pointer and length describe the string.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, c"lo".as_ptr().cast(), 3) };
    assert_eq!(result, 0, "SO_BINDTODEVICE: {}", std::io::Error::last_os_error());
}
