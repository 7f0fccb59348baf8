//! The parts of [`crate::fd`] that are macOS's own.
//!
//! `poll` is built on kqueue here, and knows neither a terminal nor the end of a FIFO (vfs_vnops.c).
//! So all waits use `select`.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{FdSetElement, FdSetIter, fd_set_insert, fd_set_num_elements};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::{clock, lacks};
use crate::checked;

pub(crate) const NO_ACCESS: OFlags = OFlags::RDONLY;
/// [`continue_on_event`] does not work here, because a pipe can only raise SIGIO (sys_pipe.c).
pub const CAN_CONTINUE: bool = false;
/// How often the write end of a FIFO is tried.
const SINK_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// `select` refuses a timeout of more than some years.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

/// The read end and the write end.
pub fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = io::pipe()?;
    Ok((OwnedFd::from(reader).into(), OwnedFd::from(writer).into()))
}

/// Makes a FIFO and opens it both ways, so that it never reads as ended when a writer leaves.
pub fn create_fifo(path: &Path) -> io::Result<File> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the name outlives the call.
    checked(unsafe { libc::mkfifo(name.as_ptr(), 0o600) })?;
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Those of the first that are ready to be read, and those of the second that are ready to be written to.
fn select(sources: &[RawFd], sinks: &[RawFd], timeout: Option<Duration>) -> io::Result<Vec<RawFd>> {
    let bound = sources.iter().chain(sinks).max().map_or(0, |highest| highest + 1);
    let [mut read, mut write] = [sources, sinks].map(|descriptors| {
        let mut set = vec![FdSetElement::default(); fd_set_num_elements(descriptors.len(), bound)];
        for fd in descriptors {
            fd_set_insert(&mut set, *fd);
        }
        set
    });
    let timeout = timeout.and_then(|timeout| timeout.min(LONGEST_WAIT).try_into().ok());
    // SAFETY: the callers hold each descriptor open, and each set has room for the highest.
    match unsafe { rustix::event::select(bound, Some(&mut read), Some(&mut write), None, timeout.as_ref()) } {
        Ok(_) => Ok(FdSetIter::new(&read).chain(FdSetIter::new(&write)).collect()),
        Err(Errno::INTR) => Ok(Vec::new()),
        Err(errno) => Err(errno.into()),
    }
}

/// Nothing wakes for the write end of a FIFO when its last reader closes, and `select` would report
/// the reader's data for it. A write of no bytes does fail then (fifo_vnops.c).
fn has_lost_its_readers(sink: BorrowedFd<'_>) -> bool {
    const F_SETNOSIGPIPE: libc::c_int = 73;
    let fd = sink.as_raw_fd();
    // SAFETY: the command takes an integer, and changes only the open file behind `fd`.
    let silence = |on: libc::c_int| unsafe { libc::fcntl(fd, F_SETNOSIGPIPE, on) };
    silence(1);
    let result = rustix::io::write(sink, &[]);
    silence(0);
    result == Err(Errno::PIPE)
}

pub fn wait_many(sources: &[BorrowedFd<'_>], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let is_sink = |fd: &&BorrowedFd<'_>| rustix::fs::fcntl_getfl(fd).is_ok_and(|it| it.contains(OFlags::WRONLY));
    let (sinks, readable): (Vec<_>, Vec<_>) = sources.iter().partition(is_sink);
    let readable: Vec<_> = readable.into_iter().map(AsRawFd::as_raw_fd).collect();
    let deadline = timeout.map(|timeout| clock::awake().saturating_add(timeout));
    loop {
        let mut ready: Vec<_> =
            sinks.iter().filter(|sink| has_lost_its_readers(***sink)).map(|sink| sink.as_raw_fd()).collect();
        let left = deadline.map(|deadline| deadline.saturating_sub(clock::awake()));
        let mut limit = left;
        if !ready.is_empty() {
            limit = Some(Duration::ZERO);
        } else if !sinks.is_empty() {
            limit = Some(left.map_or(SINK_POLL_INTERVAL, |left| left.min(SINK_POLL_INTERVAL)));
        }
        ready.extend(select(&readable, &[], limit)?);
        if !ready.is_empty() || left == Some(Duration::ZERO) {
            return Ok(sources.iter().map(|source| ready.contains(&source.as_raw_fd())).collect());
        }
    }
}

/// Waits until one of the first can be read, or one of the second written to.
pub fn wait_for_any(sources: &[BorrowedFd<'_>], sinks: &[BorrowedFd<'_>], timeout: Duration) -> io::Result<()> {
    let [sources, sinks] = [sources, sinks].map(|list| Vec::from_iter(list.iter().map(AsRawFd::as_raw_fd)));
    select(&sources, &sinks, Some(timeout)).map(drop)
}

/// A pipe that can be written to has room for this many bytes, and keeps them apart from another writer's.
pub const PIPE_ROOM: usize = libc::PIPE_BUF;

pub fn is_writable(sink: impl AsFd, within: Duration) -> bool {
    select(&[], &[sink.as_fd().as_raw_fd()], Some(within)).is_ok_and(|ready| !ready.is_empty())
}

pub fn continue_on_event(_: &File) -> io::Result<()> {
    Err(lacks("F_SETSIG"))
}

pub(crate) fn open_descriptors() -> Vec<RawFd> {
    super::procfs::own_descriptors()
}

/// A mask in which bits 0 to 2 say which standard descriptors are closed.
pub(crate) fn closed_standard() -> u8 {
    // SAFETY: the call only reads the number.
    (0..3).filter(|fd| unsafe { libc::fcntl(*fd, libc::F_GETFD) } == -1).map(|fd| 1 << fd).sum()
}

pub fn has_entries(folder: &Path) -> bool {
    std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

/// Nothing can be mounted on a file here.
pub fn is_mount_point(_: &Path) -> bool {
    false
}

/// kqueue would need a descriptor for each file. The caller looks on a timer instead.
pub fn watch_changes(_: &Path) -> io::Result<File> {
    watch_nothing()
}

pub fn watch_nothing() -> io::Result<File> {
    Err(lacks("inotify"))
}

pub fn watch_also(_watch: &File, _: &Path) -> io::Result<()> {
    Err(lacks("inotify"))
}

/// The kernel enlarges a pipe by itself, to 64 KiB at most, and takes no request for more.
pub fn enlarge_pipe(_pipe: &File, _size: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// There are no cgroups to listen to.
pub enum ChangeNotifier {}

impl ChangeNotifier {
    pub fn on(_: &Path) -> io::Result<Self> {
        Err(lacks("cgroups"))
    }

    pub fn reset(&self) -> io::Result<()> {
        match *self {}
    }
}

impl AsFd for ChangeNotifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}
