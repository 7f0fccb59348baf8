//! A task's captured output.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, Read};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenure_core::model::error::{Cannot, Result};
use tenure_sys::fd::{self, AsFd, Pipe};

/// The most that an unprivileged process can make a pipe hold, by default. One look reads no more than this, so a writer
/// that never pauses can't keep it going.
const LARGEST_PIPE: usize = 1 << 20;
const CHUNK: usize = 64 * 1024;

/// What a task wrote to its stdout and stderr, in the order that it was written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// The bytes. If there were more than the cap, these are the last.
    pub bytes: Vec<u8>,
    /// Whether earlier bytes were dropped.
    pub truncated: bool,
}

impl Output {
    /// The bytes as text, with U+FFFD for whatever is not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }
}

/// The reading end of a task's output, which a thread keeps empty so that no writer blocks.
///
/// Nothing waits for the end of the pipe, since a process with a lease may hold it open for hours. The thread goes on
/// until then, also after this is dropped, because a closed pipe would kill that process with SIGPIPE.
pub(super) struct Capture(Arc<Shared>);

struct Shared {
    pipe: Pipe,
    /// The pipe is read only under this lock, which keeps the bytes in order.
    tail: Mutex<Tail>,
}

struct Tail {
    bytes: VecDeque<u8>,
    max_bytes: usize,
    truncated: bool,
}

impl Capture {
    /// Points the command's stdout and stderr at a new pipe.
    pub fn start(command: &mut Command, max_bytes: usize) -> Result<Self> {
        let (pipe, writer) = fd::pipe().cannot("make a pipe")?;
        fd::set_nonblocking(&pipe).cannot("make a pipe")?;
        command.stdout(writer.try_clone().cannot("make a pipe")?).stderr(writer);
        let tail = Mutex::new(Tail { bytes: VecDeque::new(), max_bytes, truncated: false });
        let shared = Arc::new(Shared { pipe, tail });
        let reader = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("tenure-output".into());
        thread.spawn(move || reader.read_to_end()).cannot("start a thread to read the output")?;
        Ok(Self(shared))
    }

    /// All that has been written since the last call.
    pub fn take(&self) -> Output {
        let mut tail = self.0.lock();
        tail.read_waiting(&self.0.pipe);
        Output { bytes: std::mem::take(&mut tail.bytes).into(), truncated: std::mem::take(&mut tail.truncated) }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let mut tail = self.0.lock();
        (tail.max_bytes, tail.bytes) = (0, VecDeque::new());
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Tail> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_to_end(&self) {
        loop {
            if let Err(error) = fd::wait([Some(self.pipe.as_fd())], None) {
                // The task must not block on a full pipe, so the reads go on without the wait.
                tenure_sys::debug!("cannot wait for a task's output: {error}");
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            if !self.lock().read_waiting(&self.pipe) {
                return;
            }
        }
    }
}

impl Tail {
    /// Takes what is in the pipe now. Returns whether more may come.
    fn read_waiting(&mut self, mut pipe: &Pipe) -> bool {
        let (mut chunk, mut total) = ([0; CHUNK], 0);
        while total < LARGEST_PIPE {
            match pipe.read(&mut chunk) {
                Ok(0) => return false,
                Ok(length) => {
                    self.add(&chunk[..length]);
                    total += length;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return true,
                Err(error) => {
                    tenure_sys::debug!("cannot read a task's output: {error}");
                    self.truncated = true;
                    return false;
                }
            }
        }
        true
    }

    fn add(&mut self, more: &[u8]) {
        let kept = &more[more.len().saturating_sub(self.max_bytes)..];
        let excess = (self.bytes.len() + kept.len()).saturating_sub(self.max_bytes);
        self.truncated |= excess > 0 || kept.len() < more.len();
        self.bytes.drain(..excess);
        self.bytes.extend(kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_bytes_are_kept_and_a_loss_is_told() {
        let keep = |max_bytes, parts: &[&str]| {
            let mut tail = Tail { bytes: VecDeque::new(), max_bytes, truncated: false };
            for part in parts {
                tail.add(part.as_bytes());
            }
            (String::from_utf8(tail.bytes.into()).unwrap(), tail.truncated)
        };
        assert_eq!(keep(4, &["ab", "cd"]), ("abcd".into(), false));
        assert_eq!(keep(4, &["ab", "cde"]), ("bcde".into(), true));
        assert_eq!(keep(4, &["abcdef"]), ("cdef".into(), true));
        assert_eq!(keep(0, &["a"]), (String::new(), true));
        assert_eq!(keep(usize::MAX, &["a", "b"]), ("ab".into(), false));
    }
}
