//! Pipes whose read end can be waited for. An anonymous pipe's can't, so each has a name of its own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::process::Stdio;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use windows_sys::Win32::Foundation::{ERROR_IO_PENDING, GENERIC_WRITE, HANDLE};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, FILE_READ_ATTRIBUTES, PIPE_ACCESS_INBOUND, ReadFile,
};
use windows_sys::Win32::System::IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED};
use windows_sys::Win32::System::Pipes::{CreateNamedPipeW, PIPE_REJECT_REMOTE_CLIENTS, PeekNamedPipe};

use super::event::Event;
use super::fd::{AsFd, BorrowedFd};
use super::{checked, fifo, is_error, owned, random, wide};

/// A quota, not an allocation. The longest plan for a front fits in it.
const CAPACITY: u32 = 1 << 20;

pub enum Pipe {
    Reader {
        handle: OwnedHandle,
        blocks: AtomicBool,
    },
    /// A plain handle, such as any program can take for its output.
    Writer(File),
    FifoReader(fifo::Reader),
    FifoWriter(fifo::Writer),
}

/// The read end and the write end.
pub fn pipe() -> io::Result<(Pipe, Pipe)> {
    let name = format!(r"\\.\pipe\tenure-{:016x}{:016x}", random(), random());
    let mode = PIPE_ACCESS_INBOUND | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE;
    // SAFETY: the name ends with a NUL, and the result is a new handle.
    let reader = unsafe {
        owned(CreateNamedPipeW(wide(&name).as_ptr(), mode, PIPE_REJECT_REMOTE_CLIENTS, 1, 0, CAPACITY, 0, null()))
    }?;
    // It has one instance: if anyone else has connected, this fails.
    let writer = File::options().access_mode(GENERIC_WRITE | FILE_READ_ATTRIBUTES).open(name)?;
    Ok((Pipe::reader(reader), Pipe::Writer(writer)))
}

/// A pipe whose read end is for another program, which expects a plain handle.
pub fn input_pipe() -> io::Result<(File, File)> {
    let (reader, writer) = io::pipe()?;
    Ok((OwnedHandle::from(reader).into(), OwnedHandle::from(writer).into()))
}

/// Works only on a read end.
pub fn set_nonblocking(pipe: &Pipe) -> io::Result<()> {
    let Pipe::Reader { blocks, .. } = pipe else { return Err(io::ErrorKind::Unsupported.into()) };
    blocks.store(false, Relaxed);
    Ok(())
}

/// Whether a read would return at once.
pub(super) fn is_readable(reader: BorrowedHandle<'_>) -> bool {
    let mut waiting = 0;
    // SAFETY: the handle is open, `waiting` outlives the call, and the other pointers may be null.
    let peeked =
        unsafe { PeekNamedPipe(reader.as_raw_handle(), null_mut(), 0, null_mut(), &raw mut waiting, null_mut()) };
    peeked == 0 || waiting > 0
}

/// A read of no bytes. It completes when there is something to read, and takes none of it.
pub(super) struct Listening<'a> {
    reader: BorrowedHandle<'a>,
    state: Box<OVERLAPPED>,
    done: Event,
}

impl<'a> Listening<'a> {
    /// `None` if it has completed at once.
    pub fn start(reader: BorrowedHandle<'a>) -> io::Result<Option<Self>> {
        let done = Event::new()?;
        let mut state = Box::new(OVERLAPPED { hEvent: done.as_handle().as_raw_handle(), ..Default::default() });
        let nowhere = std::ptr::NonNull::dangling().as_ptr();
        // SAFETY: nothing is written to the buffer. If the read is pending, `drop` waits for it before `state` goes.
        let read = checked(unsafe { ReadFile(reader.as_raw_handle(), nowhere, 0, null_mut(), &raw mut *state) });
        Ok(read.is_err_and(|error| is_error(&error, ERROR_IO_PENDING)).then(|| Self { reader, state, done }))
    }

    pub fn event(&self) -> HANDLE {
        self.done.as_handle().as_raw_handle()
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        // SAFETY: `state` is that of a read which was started on this handle.
        unsafe {
            CancelIoEx(self.reader.as_raw_handle(), &raw const *self.state);
            GetOverlappedResult(self.reader.as_raw_handle(), &raw const *self.state, &mut 0, 1);
        }
    }
}

fn read_waiting(reader: &OwnedHandle, buffer: &mut [u8]) -> io::Result<usize> {
    let (done, reader, mut length) = (Event::new()?, reader.as_raw_handle(), 0);
    let mut state = OVERLAPPED { hEvent: done.as_handle().as_raw_handle(), ..Default::default() };
    let room = buffer.len().min(CAPACITY as usize) as u32;
    // SAFETY: the read is waited for here, so the buffer and `state` outlive it.
    unsafe {
        match checked(ReadFile(reader, buffer.as_mut_ptr(), room, null_mut(), &raw mut state)) {
            Err(error) if !is_error(&error, ERROR_IO_PENDING) => return Err(error),
            _ => checked(GetOverlappedResult(reader, &raw const state, &raw mut length, 1))?,
        }
    }
    Ok(length as usize)
}

impl Pipe {
    pub(super) fn reader(handle: OwnedHandle) -> Self {
        Self::Reader { handle, blocks: AtomicBool::new(true) }
    }

    /// Works only on a write end.
    pub fn try_clone(&self) -> io::Result<Self> {
        let Self::Writer(file) = self else { return Err(io::ErrorKind::Unsupported.into()) };
        file.try_clone().map(Self::Writer)
    }
}

impl Read for &Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Pipe::Reader { handle, blocks } => loop {
                if !blocks.load(Relaxed) && !is_readable(handle.as_handle()) {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                match read_waiting(handle, buffer) {
                    // Someone wrote no bytes.
                    Ok(0) if !buffer.is_empty() => {}
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
                    result => return result,
                }
            },
            Pipe::FifoReader(fifo) => fifo.read(buffer),
            Pipe::Writer(_) | Pipe::FifoWriter(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

impl Write for &Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Pipe::Writer(file) => (&*file).write(bytes),
            Pipe::FifoWriter(fifo) => fifo.write(bytes),
            Pipe::Reader { .. } | Pipe::FifoReader(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Reader { handle, .. } => BorrowedFd::Pipe(handle.as_handle()),
            Self::Writer(_) => BorrowedFd::Time(None),
            Self::FifoReader(fifo) => fifo.event.as_fd(),
            Self::FifoWriter(fifo) => fifo.reader.as_fd(),
        }
    }
}

impl From<Pipe> for OwnedHandle {
    fn from(pipe: Pipe) -> Self {
        match pipe {
            Pipe::Reader { handle, .. } => handle,
            Pipe::Writer(file)
            | Pipe::FifoReader(fifo::Reader { file, .. })
            | Pipe::FifoWriter(fifo::Writer { file, .. }) => file.into(),
        }
    }
}

impl From<Pipe> for Stdio {
    fn from(pipe: Pipe) -> Self {
        OwnedHandle::from(pipe).into()
    }
}
