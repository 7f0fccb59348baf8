//! The parts of [`crate::fd`] that are Linux's own.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, epoll};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxAttributes, StatxFlags, inotify};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustix::pipe::{PipeFlags, SpliceFlags};

use crate::checked;

/// Opens a folder that may not be read.
pub(crate) const NO_ACCESS: OFlags = OFlags::PATH;

/// The read end and the write end.
pub fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    Ok((reader.into(), writer.into()))
}

/// Makes a FIFO and opens it both ways, so that it never reads as ended when a writer leaves.
pub fn create_fifo(path: &Path) -> io::Result<File> {
    rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

pub fn wait_many(sources: &[BorrowedFd<'_>], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let mut polled: Vec<_> = sources.iter().map(|source| PollFd::from_borrowed_fd(*source, PollFlags::IN)).collect();
    match rustix::event::poll(&mut polled, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(polled.iter().map(|source| !source.revents().is_empty()).collect()),
        Err(errno) => Err(errno.into()),
    }
}

/// Waits until one of the first can be read, or one of the second written to.
pub fn wait_for_any(sources: &[BorrowedFd<'_>], sinks: &[BorrowedFd<'_>], timeout: Duration) -> io::Result<()> {
    let mut polled: Vec<_> = sources.iter().map(|source| PollFd::from_borrowed_fd(*source, PollFlags::IN)).collect();
    polled.extend(sinks.iter().map(|sink| PollFd::from_borrowed_fd(*sink, PollFlags::OUT)));
    match rustix::event::poll(&mut polled, timeout.try_into().ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// A pipe that can be written to has room for this many bytes, and keeps them apart from another writer's.
pub const PIPE_ROOM: usize = libc::PIPE_BUF;

pub fn is_writable(sink: impl AsFd, within: Duration) -> bool {
    let timeout = within.try_into().ok();
    rustix::event::poll(&mut [PollFd::new(&sink, PollFlags::OUT)], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

/// What a pipe holds after [`shrink_pipe`], on a machine with the smallest pages.
pub const SMALLEST_PIPE: usize = 4096;

/// Leaves a pipe one buffer, so that it counts as full as soon as anything is in it.
pub fn shrink_pipe(pipe: &File) -> io::Result<()> {
    rustix::pipe::fcntl_setpipe_size(pipe, SMALLEST_PIPE)?;
    Ok(())
}

pub fn unread_bytes(pipe: &File) -> io::Result<usize> {
    Ok(rustix::io::ioctl_fionread(pipe)? as usize)
}

/// Copies the next bytes of a pipe, a file or a socket to an empty pipe, and leaves them to be read again. `None` for any
/// other source.
pub fn copy_without_taking(mut source: &File, mut pipe: &File) -> io::Result<Option<usize>> {
    let (kind, mut piece) = (source.metadata()?.file_type(), [0; SMALLEST_PIPE]);
    let length = if kind.is_fifo() {
        return Ok(Some(rustix::pipe::tee(source, pipe, SMALLEST_PIPE, SpliceFlags::empty())?));
    } else if kind.is_file() {
        let position = source.stream_position()?;
        source.read_at(&mut piece, position)?
    } else if kind.is_socket() {
        rustix::net::recv(source, &mut piece, RecvFlags::PEEK)?.0
    } else {
        return Ok(None);
    };
    pipe.write_all(&piece[..length])?;
    Ok(Some(length))
}

/// Whether [`continue_on_event`] works.
pub const CAN_CONTINUE: bool = true;

/// Has the kernel send this process SIGCONT when the pipe is written to or closed.
pub fn continue_on_event(reader: &File) -> io::Result<()> {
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

pub(crate) fn open_descriptors() -> Vec<RawFd> {
    probe_open().unwrap_or_else(super::procfs::own_descriptors)
}

/// A mask in which bits 0 to 2 say which standard descriptors are closed.
pub(crate) fn closed_standard() -> u8 {
    let mut standard = [0, 1, 2].map(|fd| libc::pollfd { fd, events: 0, revents: 0 });
    // SAFETY: the pointer and count describe `standard`.
    unsafe { libc::poll(standard.as_mut_ptr(), 3, 0) };
    standard.iter().filter(|entry| entry.revents & libc::POLLNVAL != 0).map(|entry| 1 << entry.fd).sum()
}

/// The open descriptors, if all are low. One `poll` is far cheaper than a listing of `/proc/self/fd`,
/// whose size is their count since Linux 6.2.
fn probe_open() -> Option<Vec<RawFd>> {
    const LOW: usize = 256;
    let count = rustix::fs::stat("/proc/self/fd").ok()?.st_size.try_into().ok()?;
    if count == 0 {
        return None;
    }
    // The open descriptors are usually the very lowest numbers, so those are tried first.
    [LOW.min(count), LOW].into_iter().find_map(|range| {
        let mut probes = Vec::from_iter((0..range).map(|fd| libc::pollfd { fd: fd as RawFd, events: 0, revents: 0 }));
        // SAFETY: the pointer and count describe `probes`.
        checked(unsafe { libc::poll(probes.as_mut_ptr(), range as _, 0) }).ok()?;
        probes.retain(|probe| probe.revents & libc::POLLNVAL == 0);
        (probes.len() == count).then(|| probes.iter().map(|probe| probe.fd).collect())
    })
}

/// Whether a folder has anything in it. `read_dir` would grow the heap by 32 kB to find out.
pub fn has_entries(folder: &Path) -> bool {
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

/// Whether something is mounted on this very path, so that no rename can replace it.
pub fn is_mount_point(path: &Path) -> bool {
    match rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty()) {
        Ok(stat) if stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
            stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        }
        _ => super::procfs::mounts().iter().any(|mount| mount.point == path),
    }
}

/// Becomes readable when a file, or one in a folder, is written to or made.
pub fn watch_changes(path: &Path) -> io::Result<File> {
    let watch = watch_nothing()?;
    watch_also(&watch, path)?;
    Ok(watch)
}

/// A watch for [`watch_also`]. A user may have only 128, so one serves for many paths.
pub fn watch_nothing() -> io::Result<File> {
    Ok(inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?.into())
}

pub fn watch_also(watch: &File, path: &Path) -> io::Result<()> {
    inotify::add_watch(watch, path, inotify::WatchFlags::MODIFY | inotify::WatchFlags::CREATE)?;
    Ok(())
}

pub fn enlarge_pipe(pipe: &File, size: usize) -> io::Result<()> {
    if rustix::pipe::fcntl_getpipe_size(pipe)? < size {
        rustix::pipe::fcntl_setpipe_size(pipe, size)?;
    }
    Ok(())
}

/// Becomes readable when the kernel changes one of a cgroup's `events` files. Such a file signals
/// only with `POLLPRI`, and closing an inotify watch would take milliseconds.
pub struct ChangeNotifier {
    file: File,
    epoll: OwnedFd,
}

impl ChangeNotifier {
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

impl AsFd for ChangeNotifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
