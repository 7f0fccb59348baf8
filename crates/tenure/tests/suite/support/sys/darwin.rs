//! What the suite needs `unsafe` for on macOS.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem, ptr, thread};

pub(super) fn become_user(id: u32) -> io::Result<()> {
    // SAFETY: the calls take integers, and a list with one.
    let done = unsafe { libc::setgroups(1, &id) == 0 && libc::setgid(id) == 0 && libc::setuid(id) == 0 };
    if done { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// There is no timer that kills, so a thread does. It passes through neither a fork nor an exec.
pub fn die_after(lifetime: Duration) {
    let mut before = 0;
    // SAFETY: the sets outlive the calls. The thread starts with all signals blocked, and so takes none.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, &!0, &mut before);
        thread::spawn(move || {
            thread::sleep(lifetime);
            libc::kill(libc::getpid(), libc::SIGKILL)
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
}

/// Closes a wildcard listener to the network.
pub fn keep_to_loopback(socket: &impl AsRawFd) {
    // SAFETY: the name is a C string, and the pointer and length describe `index`.
    let is_bound = [(libc::IPPROTO_IP, libc::IP_BOUND_IF), (libc::IPPROTO_IPV6, libc::IPV6_BOUND_IF)].map(
        |(level, option)| unsafe {
            let index = libc::if_nametoindex(c"lo0".as_ptr());
            libc::setsockopt(socket.as_raw_fd(), level, option, (&raw const index).cast(), 4) == 0
        },
    );
    assert!(is_bound.contains(&true), "IP_BOUND_IF: {}", io::Error::last_os_error());
}

/// Whether a FIFO has lost its readers, which `poll` does not tell here.
pub fn is_unread(fifo: &OwnedFd, timeout: Option<&rustix::event::Timespec>) -> bool {
    const F_SETNOSIGPIPE: libc::c_int = 73;
    thread::sleep(timeout.map_or(Duration::from_millis(50), |timeout| (*timeout).try_into().unwrap()));
    // SAFETY: the command takes an integer.
    unsafe { libc::fcntl(fifo.as_raw_fd(), F_SETNOSIGPIPE, 1) };
    rustix::io::write(fifo, &[]) == Err(rustix::io::Errno::PIPE)
}

/// `T` must be plain integers.
fn info<T>(pid: i32, flavor: libc::c_int) -> Option<T> {
    let size = size_of::<T>() as libc::c_int;
    // SAFETY: the pointer and size describe `value`, for which any bytes are valid.
    unsafe {
        let mut value: T = mem::zeroed();
        (libc::proc_pidinfo(pid, flavor, 1, (&raw mut value).cast(), size) == size).then_some(value)
    }
}

fn text(characters: &[libc::c_char]) -> String {
    characters.iter().take_while(|it| **it != 0).map(|it| char::from(*it as u8)).collect()
}

pub fn unique_id(pid: i32) -> Option<u64> {
    const PROC_PIDUNIQIDENTIFIERINFO: libc::c_int = 17;
    info::<[u64; 7]>(pid, PROC_PIDUNIQIDENTIFIERINFO).map(|words| words[2])
}

pub fn name(pid: i32) -> String {
    info::<libc::proc_bsdinfo>(pid, libc::PROC_PIDTBSDINFO).map(|info| text(&info.pbi_name)).unwrap_or_default()
}

pub fn folder(pid: i32) -> String {
    let paths = info::<libc::proc_vnodepathinfo>(pid, libc::PROC_PIDVNODEPATHINFO);
    paths.map(|paths| text(paths.pvi_cdir.vip_path.as_flattened())).unwrap_or_default()
}

/// Readable once the process has ended. The event is never taken, so it stays so.
pub fn watch_exit(pid: i32) -> Option<OwnedFd> {
    // SAFETY: the queue is a new descriptor, and each event outlives its call.
    unsafe {
        let queue = OwnedFd::from_raw_fd(Some(libc::kqueue()).filter(|fd| *fd >= 0)?);
        let add = |filter, fflags| {
            let (ident, flags) = (pid as usize, libc::EV_ADD);
            let event = libc::kevent { ident, filter, flags, fflags, data: 0, udata: ptr::null_mut() };
            libc::kevent(queue.as_raw_fd(), &event, 1, ptr::null_mut(), 0, ptr::null()) == 0
        };
        // A zombie can't be watched, and has ended.
        let ring = || add(libc::EVFILT_USER, 0) && add(libc::EVFILT_USER, libc::NOTE_TRIGGER);
        (add(libc::EVFILT_PROC, libc::NOTE_EXIT) || ring()).then_some(queue)
    }
}
