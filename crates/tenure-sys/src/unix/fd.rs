//! Pipes, FIFOs, and waiting on descriptors.

use std::fs::File;
use std::io;
pub use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags};

use super::checked;
pub use super::native::fd::*;

/// One end of a pipe or a FIFO.
pub type Pipe = File;

/// A pipe whose read end is for another program.
pub fn input_pipe() -> io::Result<(File, File)> {
    pipe()
}

pub fn set_nonblocking(file: &File) -> io::Result<()> {
    Ok(rustix::fs::fcntl_setfl(file, OFlags::NONBLOCK)?)
}

pub fn set_blocking(file: &File) -> io::Result<()> {
    Ok(rustix::fs::fcntl_setfl(file, OFlags::empty())?)
}

/// The read end of a FIFO, which does not block. [`wait`] does not wake for it until it has had a writer.
pub fn open_fifo_to_read(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The write end of a FIFO, or `None` if it is gone or nobody reads it. [`wait`] wakes for it
/// when the last reader closes.
pub fn open_fifo(path: &Path) -> io::Result<Option<File>> {
    match rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::empty())
    {
        Ok(fifo) => Ok(Some(fifo.into())),
        Err(Errno::NXIO | Errno::NOENT) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// Waits until a source is readable or its other end has closed, and says which are.
pub fn wait<const N: usize>(sources: [Option<BorrowedFd<'_>>; N], timeout: Option<Duration>) -> io::Result<[bool; N]> {
    let present: Vec<_> = sources.iter().flatten().copied().collect();
    let mut ready = wait_many(&present, timeout)?.into_iter();
    Ok(sources.map(|source| source.is_some() && ready.next() == Some(true)))
}

pub fn is_ready(source: impl AsFd, within: Duration) -> bool {
    wait([Some(source.as_fd())], Some(within)).is_ok_and(|[ready]| ready)
}

/// The descriptors above stderr that came from the caller. A fork inherits the list, once it is made.
pub fn inherited() -> &'static [RawFd] {
    static FOUND: std::sync::OnceLock<Vec<RawFd>> = std::sync::OnceLock::new();
    FOUND.get_or_init(|| open_descriptors().into_iter().filter(|fd| *fd > 2 && survives_exec(*fd)).collect())
}

fn survives_exec(fd: RawFd) -> bool {
    // SAFETY: the call only reads the flags of a number.
    unsafe { libc::fcntl(fd, libc::F_GETFD) == 0 }
}

/// Lets go of every descriptor that came from the caller, but stderr.
pub fn close_inherited() {
    point_at_nothing(&[0, 1]);
    for &fd in inherited().iter().filter(|fd| survives_exec(**fd)) {
        // SAFETY: everything that this program opens is close-on-exec. A descriptor without the
        // flag came through the exec that started it, so no Rust value owns it.
        unsafe { libc::close(fd) };
    }
}

/// Points stderr at nothing. A process that outlives its caller does this, since the caller may be waiting for the
/// stream to end.
pub fn silence_stderr() {
    point_at_nothing(&[2]);
}

/// Points the descriptors at `/dev/null`. Closing them instead would let a later `open` take their numbers.
///
/// This is not public, because it changes the file behind a descriptor that some Rust value may own. The standard
/// streams have no owner, and in a forked helper the owners never run again.
pub(crate) fn point_at_nothing(descriptors: &[RawFd]) {
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    let null = rustix::fs::open("/dev/null", flags, Mode::empty())
        .or_else(|_| rustix::fs::open("/", NO_ACCESS | OFlags::CLOEXEC, Mode::empty()));
    let Ok(null) = null else { return };
    for &fd in descriptors {
        // SAFETY: `dup2` keeps the number open, so whatever refers to it stays valid.
        unsafe { libc::dup2(null.as_raw_fd(), fd) };
    }
}

/// A copy of a descriptor that the caller named by number.
pub fn duplicate_for_writing(fd: RawFd) -> io::Result<File> {
    // SAFETY: the call only reads the number, and on success returns a new descriptor that is ours.
    let copy = unsafe { OwnedFd::from_raw_fd(checked(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3))?) };
    if rustix::fs::fcntl_getfl(&copy)? & OFlags::ACCMODE == OFlags::RDONLY {
        return Err(Errno::BADF.into());
    }
    Ok(copy.into())
}

/// [`duplicate_for_writing`], and no child inherits the descriptor any more, unless it is a standard stream.
pub fn take_for_writing(fd: RawFd) -> io::Result<File> {
    let copy = duplicate_for_writing(fd)?;
    if fd > 2 {
        drop(adopt(fd)?);
    }
    Ok(copy)
}

/// Takes over a descriptor that the parent left open for this process. Works once for each.
pub fn adopt(fd: RawFd) -> io::Result<File> {
    // SAFETY: an open descriptor without close-on-exec has no owner here (see `close_inherited`).
    let owned = unsafe {
        if fd <= 2 || libc::fcntl(fd, libc::F_GETFD) != 0 {
            return Err(Errno::BADF.into());
        }
        OwnedFd::from_raw_fd(fd)
    };
    rustix::io::fcntl_setfd(&owned, FdFlags::CLOEXEC)?;
    Ok(owned.into())
}

pub fn may_execute(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

pub fn may_write(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

/// The soft and hard limit on open files.
pub fn open_files_limit() -> [Option<u64>; 2] {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    [limit.current, limit.maximum]
}

pub fn terminal_columns(stream: impl AsFd) -> Option<usize> {
    rustix::termios::tcgetwinsize(stream).ok().map(|size| size.ws_col.into()).filter(|columns| *columns > 0)
}

pub fn is_pipe(stream: impl AsFd) -> bool {
    use rustix::fs::FileType;
    rustix::fs::fstat(stream)
        .is_ok_and(|stat| matches!(FileType::from_raw_mode(stat.st_mode), FileType::Fifo | FileType::Socket))
}

/// Whether [`wait`] wakes for it only once its reader has gone. A socket, such as systemd's for stdout, may also be
/// readable while it is in use.
pub fn is_write_end_of_pipe(stream: impl AsFd) -> bool {
    use rustix::fs::FileType;
    rustix::fs::fstat(&stream).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
        && rustix::fs::fcntl_getfl(&stream).is_ok_and(|flags| flags & OFlags::ACCMODE == OFlags::WRONLY)
}

/// Writes to a pipe or a FIFO. If nobody reads it any more, that is an error and never a SIGPIPE.
pub fn write_to_pipe(mut pipe: &Pipe, bytes: &[u8]) -> io::Result<()> {
    use std::io::Write;
    super::signals::without_pipe_signal(|| pipe.write_all(bytes))
}

/// The inodes behind standard input and the other descriptors that came from the caller. Ask before [`close_inherited`].
pub fn inherited_inodes() -> Vec<u64> {
    let mut inodes = Vec::new();
    for &fd in [0].iter().chain(inherited()) {
        // SAFETY: all zeroes is a valid `stat`, which outlives the call. The call only reads the number.
        let found = unsafe {
            let mut stat: libc::stat = std::mem::zeroed();
            checked(libc::fstat(fd, &raw mut stat)).map(|_| stat.st_ino)
        };
        if let Ok(inode) = found {
            inodes.push(inode);
        }
    }
    inodes
}

pub fn inode_of(file: &File) -> Option<u64> {
    Some(rustix::fs::fstat(file).ok()?.st_ino)
}
