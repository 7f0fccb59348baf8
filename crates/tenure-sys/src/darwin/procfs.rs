//! What libproc and `sysctl` say about processes, under the names that `/proc` gives it on Linux.

use std::ffi::{CStr, c_char};
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use super::libproc::{self, Unique, info};
use crate::identity::{Identity, Pid, Realm};
use crate::log::LogFailure;
pub use crate::no_procfs::*;
use crate::process;
use crate::process_terms::Footprint;

/// macOS has no PID namespaces, so every process counts as being in the host's.
pub const HOST_PID_NAMESPACE: u64 = 0;

// From proc_info.h.
const PROC_ALL_PIDS: u32 = 1;
const PROC_PPID_ONLY: u32 = 6;
const PROC_FLAG_INEXIT: u32 = 0x4;
const PROC_FLAG_CONTROLT: u32 = 0x80;

#[derive(Debug, Clone, PartialEq)]
pub struct Stat {
    /// `start` is the kernel's unique id.
    pub identity: Identity,
    pub name: String,
    pub parent: Pid,
    /// 0 for another user's process.
    pub threads: u64,
    pub busy: bool,
    pub dying: bool,
    pub has_terminal: bool,
    pub halted: bool,
    pub zombie: bool,
    /// Where the arguments are in memory. Only [`own_stat`] fills this in.
    pub(crate) arguments: Range<usize>,
}

fn text(characters: &[c_char]) -> String {
    let bytes: Vec<u8> = characters.iter().map(|it| *it as u8).take_while(|byte| *byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let before = identity(pid)?;
    let short: libc::proc_bsdshortinfo = info(pid)?;
    let name = info::<libc::proc_bsdinfo>(pid).map(|long| text(&long.pbi_name)).filter(|name| !name.is_empty());
    let task = info::<libc::proc_taskinfo>(pid);
    let zombie = short.pbsi_status == libc::SZOMB;
    exists(before).then(|| Stat {
        identity: before,
        name: name.unwrap_or_else(|| text(&short.pbsi_comm)),
        parent: short.pbsi_ppid.cast_signed(),
        threads: task.map_or(0, |task| task.pti_threadnum as u64),
        busy: task.is_some_and(|task| task.pti_numrunning > 0),
        dying: zombie || short.pbsi_flags & PROC_FLAG_INEXIT != 0,
        has_terminal: short.pbsi_flags & PROC_FLAG_CONTROLT != 0,
        halted: zombie || short.pbsi_status == libc::SSTOP,
        zombie,
        arguments: 0..0,
    })
}

pub fn own_stat() -> io::Result<Stat> {
    let stat = stat(process::own_pid()).ok_or_else(|| io::Error::other("libproc does not show this process"))?;
    // SAFETY: the C library keeps this many pointers to C strings for the life of the process.
    let words = unsafe { std::slice::from_raw_parts(*libc::_NSGetArgv(), *libc::_NSGetArgc() as usize) };
    let start = words.first().map_or(0, |word| word.expose_provenance());
    // The range covers the arguments as far as they still lie end to end, as the kernel put them.
    let end = words.iter().fold(start, |end, word| {
        // SAFETY: as above.
        if word.addr() == end { end + unsafe { CStr::from_ptr(*word) }.count_bytes() + 1 } else { end }
    });
    let own = Stat { arguments: start..end, ..stat };
    crate::startup::note_arguments(&own);
    Ok(own)
}

/// The kernel's own process is number 0, and nobody's parent but launchd's.
pub fn identity(pid: Pid) -> Option<Identity> {
    let unique: Unique = info(pid)?;
    if pid > 0 { Some(Identity { pid, start: unique.id }) } else { None }
}

/// A zombie still exists: its number is not free yet.
pub fn exists(process: Identity) -> bool {
    identity(process.pid) == Some(process)
}

/// Neither gone nor a zombie.
pub fn is_running(process: Identity) -> bool {
    stat(process.pid).is_some_and(|stat| stat.identity == process && !stat.zombie)
}

pub fn is_dying(process: &Stat) -> bool {
    process.dying
}

/// Whether a killed process needs only a CPU to end.
pub fn is_ending(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| stat.dying && stat.busy)
}

/// The parent, its parent, and so on.
pub fn ancestors() -> Vec<Stat> {
    std::iter::successors(stat(process::parent_pid()), |child| stat(child.parent)).take(4096).collect()
}

/// The list includes zombies, and the kernel makes it under one lock (proc_info.c).
fn pids(kind: u32, which: Pid) -> io::Result<Vec<Pid>> {
    // SAFETY: the pointer and size describe `room`.
    let fill =
        |room: &mut [Pid], size| unsafe { libc::proc_listpids(kind, which as u32, room.as_mut_ptr().cast(), size) };
    libproc::list(0, fill)
}

/// This includes the kernel's own process.
pub(super) fn pids_in_kernel_order() -> io::Result<Vec<Pid>> {
    pids(PROC_ALL_PIDS, 0)
}

pub fn all_pids() -> Vec<Pid> {
    pids_in_kernel_order().log_failure().unwrap_or_default().into_iter().filter(|pid| *pid > 0).collect()
}

pub fn task_count() -> Option<usize> {
    Some(all_pids().len())
}

pub fn children(pid: Pid) -> io::Result<Vec<Pid>> {
    Ok(pids(PROC_PPID_ONLY, pid)?.into_iter().filter(|child| *child > 0).collect())
}

/// The arguments and the environment. The first come after their count and the program's padded path.
/// The second is left out for a restricted program, as many of Apple's own are (kern_sysctl.c).
fn strings(pid: Pid) -> Option<(Vec<String>, Vec<String>)> {
    let area = libproc::sysctl(&mut [libc::CTL_KERN, libc::KERN_PROCARGS2, pid]).ok()?;
    let (count, rest) = area.split_first_chunk()?;
    let words = rest.split(|byte| *byte == 0).skip(1).skip_while(|word| word.is_empty());
    let mut words = words.map(|word| String::from_utf8_lossy(word).into_owned());
    let mut arguments: Vec<_> = words.by_ref().take(u32::from_ne_bytes(*count) as usize).collect();
    // A process that has overwritten its command line leaves empty words at the end.
    while arguments.pop_if(|word| word.is_empty()).is_some() {}
    Some((arguments, words.filter(|word| word.contains('=')).collect()))
}

pub fn arguments(pid: Pid) -> Vec<String> {
    strings(pid).unwrap_or_default().0
}

/// The `NAME=VALUE` pairs that it was started with.
pub fn environment(pid: Pid) -> Vec<String> {
    strings(pid).unwrap_or_default().1
}

/// A variable as it was when the process last called `exec`.
pub fn variable(pid: Pid, name: &str) -> Option<String> {
    environment(pid).iter().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(String::from)
}

pub fn real_user(pid: Pid) -> Option<u32> {
    info::<libc::proc_bsdshortinfo>(pid).map(|short| short.pbsi_ruid)
}

/// The CPU time that a process has used itself, and its resident size in bytes.
pub fn consumption(pid: Pid) -> Option<(Duration, u64)> {
    let task: libc::proc_taskinfo = info(pid)?;
    Some((super::clock::from_mach_time(task.pti_total_user + task.pti_total_system)?, task.pti_resident_size))
}

pub fn executable(pid: Pid) -> Option<String> {
    let mut path = [0; libc::PROC_PIDPATHINFO_MAXSIZE as usize];
    // SAFETY: the pointer and size describe `path`.
    (unsafe { libc::proc_pidpath(pid, path.as_mut_ptr().cast(), path.len() as u32) } > 0).then(|| text(&path))
}

fn descriptors(pid: Pid) -> io::Result<Vec<libc::proc_fdinfo>> {
    // SAFETY: the pointer and size describe `room`.
    libproc::list(libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 }, |room, size| unsafe {
        libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, room.as_mut_ptr().cast(), size)
    })
}

pub(crate) fn own_descriptors() -> Vec<RawFd> {
    descriptors(process::own_pid()).unwrap_or_default().iter().map(|open| open.proc_fd).collect()
}

/// The TCP sockets that `pid` has open, as [`super::sockets`] numbers them. An error means that they are hidden.
pub fn socket_inodes(pid: Pid) -> io::Result<Vec<u64>> {
    Ok(socket_descriptors(pid)?.into_iter().filter_map(|socket| super::sockets::number_of(pid, socket)).collect())
}

pub(super) fn socket_descriptors(pid: Pid) -> io::Result<Vec<RawFd>> {
    let open = match descriptors(pid) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Vec::new(),
        open => open?,
    };
    let sockets = open.iter().filter(|open| open.proc_fdtype == libc::PROX_FDTYPE_SOCKET as u32);
    Ok(sockets.map(|socket| socket.proc_fd).collect())
}

/// The memory is what Activity Monitor shows: the process's own pages, compressed or not.
pub fn footprint(pid: Pid) -> Option<Footprint> {
    Some(Footprint { threads: info::<libc::proc_taskinfo>(pid)?.pti_threadnum as u64, memory: memory_share(pid)? })
}

pub fn memory_share(pid: Pid) -> Option<u64> {
    // SAFETY: zeroes are valid for the structure, which is the one that this flavor fills in.
    unsafe {
        let mut usage: libc::rusage_info_v0 = std::mem::zeroed();
        (libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V0, (&raw mut usage).cast()) == 0)
            .then_some(usage.ri_phys_footprint)
    }
}

pub fn realm() -> &'static Realm {
    static REALM: OnceLock<Realm> = OnceLock::new();
    REALM.get_or_init(|| {
        let boot = libproc::sysctl_named(c"kern.bootsessionuuid").log_failure().unwrap_or_default();
        let boot = String::from_utf8_lossy(&boot).trim_end_matches('\0').to_owned();
        Realm { boot, init_start: init_start(), ..Realm::default() }
    })
}

/// When launchd started, in microseconds. The kernel notes that once, whatever later happens to the clock. libproc
/// would refuse it to another user, but the agents' sandboxes allow `kern.proc.pid`, whose answer starts with it.
fn init_start() -> Option<u64> {
    let process = libproc::sysctl(&mut [libc::CTL_KERN, libc::KERN_PROC, libc::KERN_PROC_PID, 1]).log_failure()?;
    let (seconds, microseconds) = (libproc::bytes(&process, 0)?, libproc::bytes(&process, 8)?);
    u64::from_ne_bytes(seconds).checked_mul(1_000_000)?.checked_add(u32::from_ne_bytes(microseconds).into())
}

// There are no cgroups, so the code that looks for one finds none.

pub struct Mount {
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
}

pub fn mounts() -> Vec<Mount> {
    Vec::new()
}

pub fn own_cgroup() -> Option<String> {
    None
}

pub fn cgroup_of(_: Pid) -> Option<String> {
    None
}

pub fn read_short(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    std::fs::read(path)
}
