//! What stands in for a FIFO: a file that writers append lines to, and an event that they then set.
//!
//! A named pipe would need its reader to accept each writer, and a busy keeper accepts nobody. A
//! file also has the state folder's permissions. Its first line names the reader and the event.

use std::fs::File;
use std::io;
use std::os::windows::io::OwnedHandle;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::event::Event;
use super::files::FileExt;
use super::pipe::Pipe;
use super::{lock, procfs, random};
use crate::identity::Identity;

const HEAD: usize = 96;
/// The most unread bytes that the file may hold.
const CAPACITY: u64 = 1 << 20;
/// The byte that is locked to change the file's length.
const LENGTH_LOCK: u32 = 0;

pub struct Reader {
    pub(super) file: File,
    pub(super) event: Event,
    position: AtomicU64,
}

pub struct Writer {
    pub(super) file: File,
    event: Event,
    /// A handle to the reader's process.
    pub(super) reader: OwnedHandle,
}

/// It never blocks, and never reads as ended.
pub fn create_fifo(path: &Path) -> io::Result<Pipe> {
    let file = File::options().read(true).write(true).create_new(true).open(path)?;
    let name = format!("bell-{:016x}", random());
    let event = Event::named(&name)?;
    let head = serde_json::to_string(&(procfs::own_stat()?.identity, name))?;
    file.write_all_at(format!("{head:0$}\n", HEAD - 1).as_bytes(), 0)?;
    Ok(Pipe::FifoReader(Reader { file, event, position: AtomicU64::new(HEAD as u64) }))
}

/// The write end, or `None` if it is gone or nobody reads it. A wait wakes for it when the reader's process ends.
pub fn open_fifo(path: &Path) -> io::Result<Option<Pipe>> {
    let open = || {
        let (file, mut head) = (File::options().read(true).write(true).open(path)?, [0; HEAD]);
        file.read_exact_at(&mut head, 0).map_err(|_| io::ErrorKind::NotFound)?;
        let (reader, name): (Identity, String) = serde_json::from_slice(&head).map_err(|_| io::ErrorKind::NotFound)?;
        io::Result::Ok(Writer { reader: procfs::open_exactly(reader, 0)?, event: Event::open(&name)?, file })
    };
    match open() {
        Ok(writer) => Ok(Some(Pipe::FifoWriter(writer))),
        // A file that is being deleted is refused, and no longer listed.
        Err(error) if error.kind() == io::ErrorKind::NotFound || !path.exists() => Ok(None),
        Err(error) => Err(error),
    }
}

impl Reader {
    /// Reads whole lines only.
    pub(super) fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.event.reset();
        let position = self.position.load(Relaxed);
        let length = std::os::windows::fs::FileExt::seek_read(&self.file, buffer, position)?;
        let is_full = length == buffer.len();
        let taken = memchr::memrchr(b'\n', &buffer[..length]).map_or(if is_full { length } else { 0 }, |end| end + 1);
        self.position.store(position + taken as u64, Relaxed);
        if is_full {
            self.event.set();
        } else {
            self.shorten()?;
        }
        if taken == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(taken) }
    }

    /// Starts the file afresh if all of it has been read. It never waits for a writer.
    fn shorten(&self) -> io::Result<()> {
        if lock::try_take(&self.file, LENGTH_LOCK)? {
            let is_read = self.file.metadata().is_ok_and(|found| found.len() == self.position.load(Relaxed));
            if is_read && self.file.set_len(HEAD as u64).is_ok() {
                self.position.store(HEAD as u64, Relaxed);
            }
            lock::release(&self.file, LENGTH_LOCK);
        }
        Ok(())
    }
}

impl Writer {
    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        lock::take(&self.file, LENGTH_LOCK)?;
        let written = self.file.metadata().and_then(|found| match found.len() {
            end if end > CAPACITY => Err(io::ErrorKind::WouldBlock.into()),
            end => self.file.write_all_at(bytes, end),
        });
        lock::release(&self.file, LENGTH_LOCK);
        self.event.set();
        written.map(|()| bytes.len())
    }
}
