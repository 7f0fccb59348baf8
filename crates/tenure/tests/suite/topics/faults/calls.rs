//! The system calls: their names, what each acts on, and how each can fail.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use libc::*;

use super::sys::Held;
use super::table;

/// Calls that give none of the errors, and do nothing to another process that a death would not do too.
pub const EXEMPT: &[c_long] = &[
    SYS_close,
    SYS_getdents64,
    SYS_pread64,
    SYS_getcwd,
    SYS_brk,
    SYS_mmap,
    SYS_munmap,
    SYS_mremap,
    SYS_mprotect,
    SYS_madvise,
    SYS_futex,
    SYS_sched_yield,
    SYS_sched_getaffinity,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_sigaltstack,
    SYS_set_tid_address,
    SYS_set_robust_list,
    SYS_rseq,
    SYS_prlimit64,
    SYS_getpid,
    SYS_gettid,
    SYS_getppid,
    SYS_getuid,
    SYS_geteuid,
    SYS_clock_gettime,
    SYS_lseek,
    #[cfg(target_arch = "x86_64")]
    SYS_arch_prctl,
];

/// Which argument says what a call acts on.
#[derive(Clone, Copy)]
enum Object {
    Path(usize),
    Descriptor,
    Nothing,
}
use Object::{Descriptor, Nothing, Path};

/// `EPERM` and `ENOSYS` are what sandboxes and old kernels answer.
const CALLS: &[(c_long, &str, Object, &[c_int])] = &[
    (SYS_openat, "open", Path(1), &[EMFILE, ENOSPC, EPERM]),
    (SYS_read, "read", Descriptor, &[EINTR, EAGAIN]),
    (SYS_write, "write", Descriptor, &[ENOSPC, EPERM, EINTR, EAGAIN]),
    (SYS_pwrite64, "pwrite", Descriptor, &[ENOSPC]),
    (SYS_fsync, "fsync", Descriptor, &[ENOSPC]),
    (SYS_ftruncate, "ftruncate", Descriptor, &[ENOSPC]),
    (SYS_fcntl, "fcntl", Descriptor, &[EINTR, EMFILE]),
    (SYS_statx, "statx", Path(1), &[EPERM, ENOSYS]),
    (SYS_newfstatat, "fstatat", Path(1), &[EPERM]),
    (SYS_readlinkat, "readlink", Path(1), &[EPERM]),
    (SYS_faccessat, "access", Path(1), &[EPERM]),
    (SYS_mkdirat, "mkdir", Path(1), &[ENOSPC, EPERM, EAGAIN]),
    (SYS_mknodat, "mkfifo", Path(1), &[ENOSPC, EPERM]),
    (SYS_unlinkat, "unlink", Path(1), &[EPERM]),
    (SYS_renameat2, "rename", Path(3), &[ENOSPC, EPERM]),
    (SYS_linkat, "link", Path(3), &[ENOSPC, EPERM]),
    (SYS_symlinkat, "symlink", Path(2), &[ENOSPC, EPERM]),
    (SYS_pipe2, "pipe", Nothing, &[EMFILE]),
    (SYS_signalfd4, "signalfd", Nothing, &[EMFILE, ENOSYS]),
    (SYS_timerfd_create, "timerfd_create", Nothing, &[EMFILE, ENOSYS]),
    (SYS_timerfd_settime, "timerfd_settime", Nothing, &[EPERM]),
    (SYS_socket, "socket", Nothing, &[EMFILE, EPERM]),
    (SYS_socketpair, "socketpair", Nothing, &[EMFILE, EPERM]),
    (SYS_bind, "bind", Nothing, &[EPERM]),
    (SYS_sendto, "send", Nothing, &[EPERM, EINTR]),
    (SYS_recvfrom, "receive", Nothing, &[EINTR]),
    (SYS_listen, "listen", Nothing, &[EPERM]),
    (SYS_accept4, "accept", Nothing, &[EMFILE, EINTR]),
    (SYS_connect, "connect", Nothing, &[EPERM, EINTR]),
    (SYS_sendmsg, "sendmsg", Nothing, &[EPERM, EINTR]),
    (SYS_recvmsg, "recvmsg", Nothing, &[EINTR]),
    (SYS_unshare, "unshare", Nothing, &[EPERM, ENOSPC]),
    (SYS_setns, "setns", Nothing, &[EPERM]),
    (SYS_capset, "capset", Nothing, &[EPERM]),
    (SYS_mount, "mount", Nothing, &[EPERM]),
    (SYS_umount2, "unmount", Nothing, &[EPERM]),
    (SYS_getrandom, "getrandom", Nothing, &[ENOSYS]),
    (SYS_clone, "clone", Nothing, &[EAGAIN]),
    (SYS_clone3, "clone3", Nothing, &[EAGAIN, EPERM, ENOSYS]),
    (SYS_execve, "exec", Nothing, &[EAGAIN, EPERM]),
    (SYS_prctl, "prctl", Nothing, &[EPERM]),
    (SYS_setsid, "setsid", Nothing, &[EPERM]),
    (SYS_getpgid, "getpgid", Nothing, &[EPERM]),
    (SYS_kill, "kill", Nothing, &[EPERM]),
    (SYS_pidfd_open, "pidfd_open", Nothing, &[EMFILE, EPERM, ENOSYS]),
    (SYS_pidfd_send_signal, "pidfd_send_signal", Nothing, &[EPERM, ENOSYS]),
    (SYS_wait4, "wait", Nothing, &[EINTR]),
    (SYS_waitid, "waitid", Nothing, &[EINTR, ENOSYS]),
    (SYS_ppoll, "poll", Nothing, &[EINTR, EAGAIN]),
    (SYS_clock_nanosleep, "sleep", Nothing, &[]),
    (SYS_exit_group, "exit", Nothing, &[]),
];

#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(c_long, &str, Object, &[c_int])] = &[];
#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(c_long, &str, Object, &[c_int])] = &[
    (SYS_open, "open", Path(0), &[EMFILE, ENOSPC, EPERM]),
    (SYS_stat, "stat", Path(0), &[EPERM]),
    (SYS_readlink, "readlink", Path(0), &[EPERM]),
    (SYS_access, "access", Path(0), &[EPERM]),
    (SYS_mkdir, "mkdir", Path(0), &[ENOSPC, EPERM, EAGAIN]),
    (SYS_rmdir, "rmdir", Path(0), &[EPERM]),
    (SYS_unlink, "unlink", Path(0), &[EPERM]),
    (SYS_rename, "rename", Path(1), &[ENOSPC, EPERM]),
    (SYS_symlink, "symlink", Path(1), &[ENOSPC, EPERM]),
    (SYS_poll, "poll", Nothing, &[EINTR, EAGAIN]),
];

impl Held {
    fn entry(&self) -> Option<&'static (c_long, &'static str, Object, &'static [c_int])> {
        CALLS.iter().chain(OLDER_CALLS).find(|(number, ..)| *number == self.number)
    }

    pub fn name(&self) -> String {
        self.entry().map_or_else(|| format!("call-{}", self.number), |(_, name, ..)| (*name).into())
    }

    /// As much as can be read of what an argument points to.
    pub fn memory(&self, argument: usize, most: usize) -> Vec<u8> {
        let mut bytes = vec![0; most];
        let memory = File::open(format!("/proc/{}/mem", self.pid));
        let length = memory.and_then(|memory| memory.read_at(&mut bytes, self.arguments[argument]));
        bytes.truncate(length.unwrap_or(0));
        bytes
    }

    /// The path that it acts on, if any.
    pub fn object(&self) -> String {
        match self.entry().map_or(Nothing, |entry| entry.2) {
            Path(argument) => {
                String::from_utf8_lossy(self.memory(argument, 512).split(|byte| *byte == 0).next().unwrap()).into()
            }
            Descriptor => {
                let link = fs::read_link(format!("/proc/{}/fd/{}", self.pid, self.arguments[0] as i32));
                link.unwrap_or_default().to_string_lossy().into()
            }
            Nothing => String::new(),
        }
    }

    fn open_flags(&self) -> c_int {
        self.arguments[if self.number == SYS_openat { 2 } else { 1 }] as c_int
    }

    /// Nobody else can tell a death before such a call from one after it.
    pub fn only_looks(&self, object: &str) -> bool {
        match &*self.name() {
            "open" => self.open_flags() & O_CREAT == 0 && !is_pipe(object),
            "read" => !is_pipe(object),
            "fcntl" => ![F_OFD_SETLK, F_OFD_SETLKW, F_SETFL].contains(&(self.arguments[1] as c_int)),
            "stat" | "statx" | "fstatat" | "readlink" | "access" | "getrandom" | "getpgid" | "waitid" => true,
            "pipe" | "socket" | "send" | "receive" => true,
            _ => false,
        }
    }

    /// Whether it finds or signals a process by its number, or reads where such numbers are kept.
    pub fn uses_a_pid(&self, object: &str) -> bool {
        match &*self.name() {
            "open" => {
                object.strip_prefix("/proc/").is_some_and(|rest| rest.starts_with(char::is_numeric))
                    || object.contains("/live")
            }
            "write" => object.ends_with("/cgroup.procs"),
            name => ["kill", "pidfd_open", "pidfd_send_signal"].contains(&name),
        }
    }

    /// The errors that a kernel could give for this very call.
    pub fn errors(&self, object: &str) -> Vec<c_int> {
        let name = self.name();
        let is_pipe = is_pipe(object);
        let is_cgroup = object.starts_with("/sys/fs/cgroup");
        let is_on_disk = !is_pipe && !["/proc", "/sys", "/dev"].iter().any(|root| object.starts_with(root));
        let blocks = || {
            let info = table::read(self.pid, &format!("fdinfo/{}", self.arguments[0])).unwrap_or_default();
            let flags = info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
            flags.unwrap_or(0) & O_NONBLOCK == 0
        };
        let can_happen = |errno: &c_int| match (&*name, *errno) {
            ("open", ENOSPC) => self.open_flags() & O_CREAT != 0,
            ("open", EPERM) => self.open_flags() & O_ACCMODE != O_RDONLY,
            ("statx" | "fstatat", _) => !object.is_empty(),
            ("mkdir", EAGAIN) | ("write", EPERM) => is_cgroup,
            ("write", ENOSPC) => is_on_disk,
            ("read" | "write", EINTR) => is_pipe && blocks(),
            // A pipe without a name is never empty after `poll`, nor full with a few words in it.
            ("read" | "write", EAGAIN) => is_pipe && !object.starts_with("pipe:") && !blocks(),
            ("fcntl", EINTR) => self.arguments[1] as c_int == F_OFD_SETLKW,
            ("fcntl", EMFILE) => self.arguments[1] as c_int == F_DUPFD_CLOEXEC,
            _ => true,
        };
        self.entry().map_or(&[][..], |entry| entry.3).iter().copied().filter(can_happen).collect()
    }
}

fn is_pipe(object: &str) -> bool {
    object.starts_with("pipe:") || object.ends_with(".fifo") || object.ends_with(".reply")
}

pub fn errno_name(errno: c_int) -> String {
    let names = [
        (EMFILE, "EMFILE"),
        (ENOSPC, "ENOSPC"),
        (EPERM, "EPERM"),
        (ENOSYS, "ENOSYS"),
        (EAGAIN, "EAGAIN"),
        (EINTR, "EINTR"),
    ];
    names.iter().find(|(number, _)| *number == errno).map_or_else(|| errno.to_string(), |(_, name)| (*name).into())
}
