//! Pipes, FIFOs, and waiting on descriptors.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, epoll};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxAttributes, StatxFlags, inotify};
use rustix::io::{Errno, FdFlags};
use rustix::pipe::PipeFlags;

use super::checked;

/// The read end and the write end.
pub(crate) fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    Ok((reader.into(), writer.into()))
}

pub(crate) fn set_nonblocking(file: &File) -> io::Result<()> {
    Ok(rustix::fs::fcntl_setfl(file, OFlags::NONBLOCK)?)
}

/// Makes a FIFO and opens it both ways, so that it never reads as ended when a writer leaves.
pub(crate) fn create_fifo(path: &Path) -> io::Result<File> {
    rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The write end of a FIFO, or `None` if it is gone or nobody reads it. [`wait`] wakes for it
/// when the last reader closes.
pub(crate) fn open_fifo(path: &Path) -> io::Result<Option<File>> {
    match rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
        Ok(fifo) => Ok(Some(fifo.into())),
        Err(Errno::NXIO | Errno::NOENT) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// Waits until a source is readable or its other end has closed, and says which are.
pub(crate) fn wait<const N: usize>(
    sources: [Option<BorrowedFd<'_>>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let present: Vec<_> = sources.iter().flatten().copied().collect();
    let mut ready = wait_many(&present, timeout)?.into_iter();
    Ok(sources.map(|source| source.is_some() && ready.next() == Some(true)))
}

pub(crate) fn wait_many(sources: &[BorrowedFd<'_>], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let mut polled: Vec<_> = sources.iter().map(|source| PollFd::from_borrowed_fd(*source, PollFlags::IN)).collect();
    match rustix::event::poll(&mut polled, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(polled.iter().map(|source| !source.revents().is_empty()).collect()),
        Err(errno) => Err(errno.into()),
    }
}

pub(crate) fn is_ready(source: impl AsFd, within: Duration) -> bool {
    wait([Some(source.as_fd())], Some(within)).is_ok_and(|[ready]| ready)
}

pub(crate) fn is_writable(sink: impl AsFd, within: Duration) -> bool {
    let timeout = within.try_into().ok();
    rustix::event::poll(&mut [PollFd::new(&sink, PollFlags::OUT)], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

/// Has the kernel send this process SIGCONT when the pipe is written to or closed.
pub(crate) fn continue_on_event(reader: &File) -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;
    let fd = reader.as_raw_fd();
    // SAFETY: these commands take an integer and change only the open file behind `fd`.
    unsafe {
        checked(libc::fcntl(fd, libc::F_SETOWN, libc::getpid()))?;
        checked(libc::fcntl(fd, F_SETSIG, libc::SIGCONT))?;
        checked(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC))?;
    }
    Ok(())
}

/// Lets go of every descriptor that came from the caller, but stderr.
pub(crate) fn close_inherited() {
    silence(&[0, 1]);
    for fd in probe_open().unwrap_or_else(super::procfs::own_descriptors).into_iter().filter(|fd| *fd > 2) {
        // SAFETY: everything that this program opens is close-on-exec. A descriptor without the
        // flag came through the exec that started it, so no Rust value owns it.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
}

/// The open descriptors, if all are low. One `poll` is far cheaper than a listing of `/proc/self/fd`,
/// whose size is their count since Linux 6.2.
fn probe_open() -> Option<Vec<RawFd>> {
    const LOW: usize = 256;
    let count = rustix::fs::stat("/proc/self/fd").ok()?.st_size;
    let mut probes: [_; LOW] = std::array::from_fn(|fd| libc::pollfd { fd: fd as RawFd, events: 0, revents: 0 });
    // SAFETY: the pointer and count describe `probes`.
    checked(unsafe { libc::poll(probes.as_mut_ptr(), LOW as _, 0) }).ok()?;
    let open: Vec<_> =
        probes.iter().filter(|probe| probe.revents & libc::POLLNVAL == 0).map(|probe| probe.fd).collect();
    (count.try_into() == Ok(open.len())).then_some(open)
}

/// Whether a folder has anything in it. `read_dir` would grow the heap by 32 kB to find out.
pub(crate) fn has_entries(folder: &Path) -> bool {
    let Ok(folder) = File::open(folder) else { return false };
    let mut buffer = [std::mem::MaybeUninit::uninit(); 512];
    let mut entries = rustix::fs::RawDir::new(folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        if ![c".", c".."].contains(&entry.file_name()) {
            return true;
        }
    }
    false
}

/// Points standard descriptors at nothing. Closing them would let a later `open` take their numbers.
pub(crate) fn silence(standard: &[RawFd]) {
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    let null = rustix::fs::open("/dev/null", flags, Mode::empty())
        .or_else(|_| rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()));
    let Ok(null) = null else { return };
    for &fd in standard {
        // SAFETY: `dup2` keeps the number open, so whatever refers to it stays valid.
        unsafe { libc::dup2(null.as_raw_fd(), fd) };
    }
}

/// A copy of a descriptor that the caller named by number.
pub(crate) fn duplicate_for_writing(fd: RawFd) -> io::Result<File> {
    // SAFETY: the call only reads the number, and on success returns a new descriptor that is ours.
    let copy = unsafe { OwnedFd::from_raw_fd(checked(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3))?) };
    if rustix::fs::fcntl_getfl(&copy)? & OFlags::ACCMODE == OFlags::RDONLY {
        return Err(Errno::BADF.into());
    }
    Ok(copy.into())
}

/// Takes over a descriptor that the parent left open for this process. Works once for each.
pub(crate) fn adopt(fd: RawFd) -> io::Result<File> {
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

/// Whether something is mounted on this very path, so that no rename can replace it.
pub(crate) fn is_mount_point(path: &Path) -> bool {
    match rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty()) {
        Ok(stat) if stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
            stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        }
        _ => super::procfs::mounts().iter().any(|mount| mount.point == path),
    }
}

pub(crate) fn may_execute(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

pub(crate) fn may_write(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

/// Becomes readable when a file, or one in a folder, is written to or made.
pub(crate) fn watch_changes(path: &Path) -> io::Result<File> {
    let watch = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
    inotify::add_watch(&watch, path, inotify::WatchFlags::MODIFY | inotify::WatchFlags::CREATE)?;
    Ok(watch.into())
}

/// Becomes readable when the kernel changes one of a cgroup's `events` files. Such a file signals
/// only with `POLLPRI`, and closing an inotify watch would take milliseconds.
pub(crate) struct Bell {
    file: File,
    epoll: OwnedFd,
}

impl Bell {
    pub fn on(path: &Path) -> io::Result<Self> {
        let (file, epoll) = (File::open(path)?, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        epoll::add(&epoll, &file, epoll::EventData::new_u64(0), epoll::EventFlags::PRI)?;
        Ok(Self { file, epoll })
    }

    /// Fails once the cgroup has been removed.
    pub fn reset(&self) -> io::Result<()> {
        Ok(rustix::io::pread(&self.file, &mut [0; 256], 0).map(drop)?)
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// The soft and hard limit on open files.
pub(crate) fn open_files_limit() -> [Option<u64>; 2] {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    [limit.current, limit.maximum]
}

pub(crate) fn terminal_columns(stream: impl AsFd) -> Option<usize> {
    rustix::termios::tcgetwinsize(stream).ok().map(|size| size.ws_col.into()).filter(|columns| *columns > 0)
}

pub(crate) fn is_pipe(stream: impl AsFd) -> bool {
    use rustix::fs::FileType;
    rustix::fs::fstat(stream)
        .is_ok_and(|stat| matches!(FileType::from_raw_mode(stat.st_mode), FileType::Fifo | FileType::Socket))
}
