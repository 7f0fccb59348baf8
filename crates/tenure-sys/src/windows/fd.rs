//! Waiting on handles of several kinds, as `poll` does on descriptors.

use std::fs::{self, File};
use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::path::Path;
use std::time::Duration;

use windows_sys::Win32::Foundation::{WAIT_FAILED, WAIT_OBJECT_0};
use windows_sys::Win32::System::Threading::{INFINITE, WaitForMultipleObjects, WaitForSingleObject};

pub use super::fifo::{create_fifo, open_fifo};
use super::pipe::{self, Listening};
pub use super::pipe::{Pipe, input_pipe, pipe, set_nonblocking};
use super::{clock, terminal};

/// One wait takes at most this many handles. Any beyond that are polled between waits.
const MAX_HANDLES: usize = 64;
const OVERFLOW_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The clock is read this often, so that a time which passed while the machine slept is noticed.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Something to wait for.
#[derive(Clone, Copy)]
pub enum BorrowedFd<'a> {
    /// An event that is set, a process that has ended, a console with input.
    Object(BorrowedHandle<'a>),
    /// The read end of a [`pipe`] that has data or no writer.
    Pipe(BorrowedHandle<'a>),
    /// A reading of the clock that counts sleep. `None` never comes.
    Time(Option<Duration>),
}

pub enum OwnedFd {
    Object(OwnedHandle),
    Pipe(OwnedHandle),
}

pub trait AsFd {
    fn as_fd(&self) -> BorrowedFd<'_>;
}

impl<T: AsFd> AsFd for &T {
    fn as_fd(&self) -> BorrowedFd<'_> {
        T::as_fd(self)
    }
}

impl AsFd for BorrowedFd<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        *self
    }
}

impl AsFd for OwnedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Object(handle) => BorrowedFd::Object(handle.as_handle()),
            Self::Pipe(handle) => BorrowedFd::Pipe(handle.as_handle()),
        }
    }
}

macro_rules! objects {
    ($($type:ty),*) => {$(
        impl AsFd for $type {
            fn as_fd(&self) -> BorrowedFd<'_> {
                BorrowedFd::Object(self.as_handle())
            }
        }
    )*};
}
objects!(OwnedHandle, File, io::Stdin, io::Stdout, io::Stderr);

impl BorrowedFd<'_> {
    pub fn try_clone_to_owned(self) -> io::Result<OwnedFd> {
        match self {
            Self::Object(handle) => handle.try_clone_to_owned().map(OwnedFd::Object),
            Self::Pipe(handle) => handle.try_clone_to_owned().map(OwnedFd::Pipe),
            Self::Time(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn is_ready(self) -> bool {
        match self {
            // SAFETY: the handle is open.
            Self::Object(handle) => WAIT_OBJECT_0 == unsafe { WaitForSingleObject(handle.as_raw_handle(), 0) },
            Self::Pipe(handle) => pipe::is_readable(handle),
            Self::Time(at) => at.is_some_and(|at| clock::uptime().total >= at),
        }
    }
}

/// Waits until a source is ready, and says which are.
pub fn wait<const N: usize>(sources: [Option<BorrowedFd<'_>>; N], timeout: Option<Duration>) -> io::Result<[bool; N]> {
    let ready = wait_many(&sources.map(|source| source.unwrap_or(BorrowedFd::Time(None))), timeout)?;
    Ok(std::array::from_fn(|place| ready[place]))
}

pub fn wait_many(sources: &[BorrowedFd<'_>], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let deadline = timeout.map(|timeout| clock::awake().saturating_add(timeout));
    loop {
        let ready: Vec<bool> = sources.iter().map(|source| source.is_ready()).collect();
        let left = deadline.map(|deadline| deadline.saturating_sub(clock::awake()));
        if ready.contains(&true) || left == Some(Duration::ZERO) {
            return Ok(ready);
        }
        sleep_on(sources, left)?;
    }
}

/// Returns no later than when a source may have become ready.
fn sleep_on(sources: &[BorrowedFd<'_>], longest: Option<Duration>) -> io::Result<()> {
    let (mut handles, mut listening, mut limits) = (Vec::new(), Vec::new(), Vec::from_iter(longest));
    for source in sources {
        match *source {
            BorrowedFd::Time(None) => {}
            BorrowedFd::Time(Some(at)) => {
                limits.push(at.saturating_sub(clock::uptime().total).min(CLOCK_POLL_INTERVAL))
            }
            _ if handles.len() == MAX_HANDLES => limits.push(OVERFLOW_POLL_INTERVAL),
            BorrowedFd::Object(handle) => handles.push(handle.as_raw_handle()),
            BorrowedFd::Pipe(handle) => {
                let Some(read) = Listening::start(handle)? else { return Ok(()) };
                handles.push(read.event());
                listening.push(read);
            }
        }
    }
    let limit = limits.into_iter().min();
    if handles.is_empty() {
        std::thread::sleep(limit.unwrap_or(Duration::MAX));
        return Ok(());
    }
    let milliseconds = limit.map_or(INFINITE, |limit| limit.as_micros().div_ceil(1000).min(1 << 30) as u32);
    // SAFETY: the pointer and count describe `handles`, which are borrowed or in `listening`.
    match unsafe { WaitForMultipleObjects(handles.len() as u32, handles.as_ptr(), 0, milliseconds) } {
        WAIT_FAILED => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

pub fn is_ready(source: impl AsFd, within: Duration) -> bool {
    wait([Some(source.as_fd())], Some(within)).is_ok_and(|[ready]| ready)
}

/// How much is written to a pipe at a time. Windows names no size that it keeps apart from another writer's bytes.
pub const PIPE_ROOM: usize = 4096;

/// Windows can't say in advance whether a write would block, so the write itself waits for room.
pub fn is_writable(_sink: impl AsFd, _within: Duration) -> bool {
    true
}

/// Whether [`wait`] can tell that nobody reads the stream any more. Here only a write can.
pub fn is_pipe(_stream: impl AsFd) -> bool {
    false
}

pub fn is_write_end_of_pipe(stream: impl AsFd) -> bool {
    is_pipe(stream)
}

/// Nothing to do: a service's keeper inherits no handle, and a task's ends with its tree.
pub fn close_inherited() {}

pub fn has_entries(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

/// A copy of standard output or error, by its number on Unix.
pub fn duplicate_for_writing(number: i32) -> io::Result<File> {
    match number {
        1 => io::stdout().as_handle().try_clone_to_owned().map(File::from),
        2 => io::stderr().as_handle().try_clone_to_owned().map(File::from),
        _ => Err(io::Error::other("Windows has no descriptors by number; name a file, /dev/stdout or /dev/stderr")),
    }
}

/// Only the standard streams have numbers here, and a child inherits those.
pub fn take_for_writing(number: i32) -> io::Result<File> {
    duplicate_for_writing(number)
}

/// On Windows only a folder can be a mount point, and callers ask about files.
pub fn is_mount_point(_path: &Path) -> bool {
    false
}

pub fn may_write(path: &Path) -> bool {
    use std::os::windows::fs::OpenOptionsExt;

    use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_BACKUP_SEMANTICS, FILE_WRITE_DATA};
    // On a folder, that right is the one to add a file.
    File::options().access_mode(FILE_WRITE_DATA).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path).is_ok()
}

/// Windows holds back the news of a write until the file is flushed, so a follower looks on a timer.
pub fn watch_changes(_path: &Path) -> io::Result<Pipe> {
    watch_nothing()
}

pub fn watch_nothing() -> io::Result<Pipe> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn watch_also(_watch: &Pipe, _path: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A pipe keeps the size that it was made with.
pub fn enlarge_pipe(_pipe: &Pipe, _size: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn open_files_limit() -> [Option<u64>; 2] {
    [None; 2]
}

pub fn terminal_columns(stream: impl AsFd) -> Option<usize> {
    let BorrowedFd::Object(handle) = stream.as_fd() else { return None };
    terminal::window(handle).map(|(columns, _)| columns.into())
}

/// Nothing to do: a process that outlives its caller is started without the caller's handles.
pub fn silence_stderr() {}

/// Writes to a pipe or a FIFO.
pub fn write_to_pipe(mut pipe: &Pipe, bytes: &[u8]) -> io::Result<()> {
    io::Write::write_all(&mut pipe, bytes)
}

/// A pipe has no inode here.
pub fn inherited_inodes() -> Vec<u64> {
    Vec::new()
}

pub fn inode_of(_file: &File) -> Option<u64> {
    None
}
