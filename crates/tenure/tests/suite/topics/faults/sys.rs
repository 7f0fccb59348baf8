//! The `unsafe` of these tests: seccomp's user notification, and processes with a chosen PID.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{io, mem, ptr};

/// A system call that waits for an answer.
pub struct Held {
    id: u64,
    pub pid: i32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub struct Listener(OwnedFd);

impl Listener {
    /// From now on, every system call but those `exempt` waits for an answer, in this thread and all that it starts.
    pub fn install(exempt: &[libc::c_long]) -> Self {
        use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
        let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
        for &call in exempt {
            steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1));
            steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0));
        }
        // A debug build asks this before every `close`.
        let command = mem::offset_of!(libc::seccomp_data, args) as u32 + 8;
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_fcntl as u32, 3));
        steps.push(step(BPF_LD | BPF_W | BPF_ABS, command, 0));
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, libc::F_GETFD as u32, 1));
        steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0));
        steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0));
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        rustix::thread::set_no_new_privs(true).expect("no_new_privs");
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        // SAFETY: the kernel copies the program, and returns a new descriptor.
        unsafe {
            let listener = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program);
            assert!(listener >= 0, "seccomp: {}", io::Error::last_os_error());
            Self(OwnedFd::from_raw_fd(listener as i32))
        }
    }

    /// Has the kernel switch straight between caller and listener (Linux 6.6). It only saves time.
    pub fn prefer_direct_switches(&self) {
        const SET_FLAGS: u32 = 0x4008_2104;
        // SAFETY: the request takes an integer.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SET_FLAGS as _, 1u64) };
    }

    /// `None` if the caller was interrupted first.
    pub fn next(&self) -> Option<Held> {
        // SAFETY: the request fills in this structure, which it wants zeroed.
        let notice = unsafe {
            let mut notice: libc::seccomp_notif = mem::zeroed();
            (libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) == 0).then_some(notice)?
        };
        Some(Held { id: notice.id, pid: notice.pid as i32, number: notice.data.nr.into(), arguments: notice.data.args })
    }

    /// Without an error the call goes ahead. The caller may have died meanwhile.
    pub fn answer(&self, call: &Held, errno: Option<i32>) {
        let flags = if errno.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: -errno.unwrap_or(0), flags };
        // SAFETY: the request only reads the structure.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
    }
}

/// Returns the mask as it was.
fn set_mask(mask: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: the kernel's mask has 8 bytes, and both outlive the call.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, &raw mut before, 8) };
    before
}

/// Idles with every signal blocked, so that `/proc` shows each one that was ever sent.
pub fn stand_by() -> ! {
    set_mask(u64::MAX);
    rustix::thread::set_name(c"bystander").ok();
    loop {
        // SAFETY: with no descriptors and no timeout the call reads no memory.
        unsafe { libc::poll(ptr::null_mut(), 0, -1) };
    }
}

/// Forks a process that will [`stand_by`]. With a `pid`, it has that number and leads a group of
/// that number, or the number is not free.
pub fn start_bystander(pid: Option<i32>) -> Option<i32> {
    // The fields of `clone_args` up to `set_tid_size`.
    let mut arguments = [0u64; 10];
    arguments[4] = libc::SIGCHLD as u64;
    if let Some(pid) = &pid {
        (arguments[8], arguments[9]) = (ptr::from_ref(pid) as u64, 1);
    }
    let mask = set_mask(u64::MAX);
    // SAFETY: a fork, whose child makes only plain system calls.
    let child = unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) };
    let error = io::Error::last_os_error();
    if child == 0 {
        stand_by()
    }
    set_mask(mask);
    assert!(child > 0 || error.kind() == io::ErrorKind::AlreadyExists, "clone3: {error}");
    if child > 0 && pid.is_some() {
        let child = rustix::process::Pid::from_raw(child as i32);
        rustix::process::setpgid(child, child).expect("setpgid");
    }
    (child > 0).then_some(child as i32)
}
