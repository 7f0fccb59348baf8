//! What the suite needs `unsafe` for on Linux.

use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, UnshareFlags};

pub(super) fn become_user(id: u32) -> io::Result<()> {
    thread::set_thread_groups(&[])?;
    thread::set_thread_gid(Gid::from_raw(id))?;
    Ok(thread::set_thread_uid(Uid::from_raw(id))?)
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

/// Ends this thread alone. Done by the main thread, it leaves a live process that looks a zombie.
pub fn exit_thread() -> ! {
    // SAFETY: the thread's stack stays mapped and nothing on it is dropped.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
    unreachable!("the thread has exited")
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

/// Whether a FIFO has lost its readers, after waiting for that for at most `timeout`.
pub fn is_unread(fifo: &OwnedFd, timeout: Option<&Timespec>) -> bool {
    // With no event asked for, only the error of a FIFO without a reader is reported.
    poll(&mut [PollFd::new(fifo, PollFlags::empty())], timeout) == Ok(1)
}
