//! The files by which an agent's later calls reach the sandbox that one of its calls holds open.
//!
//! They are FIFOs, since a sandbox may deny Unix sockets. A FIFO can be written to through a read-only mount, so the
//! inbox takes only the name of a call, and all else goes through that call's own FIFOs, which it takes a write to make.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tenure_sys::fd::{self, Pipe};
use tenure_sys::{lock, procfs};

use super::{Store, create_folder, log_unless_missing, open_or_create, unless_missing};
use crate::model::names::{SessionName, stable_hash};

/// The byte of the lock file that a holder locks. It also locks the one whose number is that of its PID namespace.
const HELD: u32 = 0;

/// One session has one of these for each worktree.
#[derive(Clone)]
pub(crate) struct HeldSandbox {
    folder: PathBuf,
}

#[derive(PartialEq)]
pub(crate) enum Holder {
    /// In the sandbox that this process is in.
    Here,
    Elsewhere,
}

/// The right to take calls.
pub(crate) struct Hold {
    pub inbox: Pipe,
    _lock: File,
}

/// One process's ends of the FIFOs of a call.
pub(crate) struct CallPipes {
    pub requests: Pipe,
    pub replies: Pipe,
    pub stdin: Pipe,
    pub stdout: Pipe,
    pub stderr: Pipe,
}

/// A call that the holder has yet to open.
pub(crate) struct Offer {
    pub id: u64,
    folder: PathBuf,
    /// A FIFO can be opened for writing only while it has a reader.
    _readers: [Pipe; 2],
}

fn own_namespace_byte() -> u32 {
    // The kernel numbers namespaces with 32 bits.
    procfs::realm().pid_namespace as u32
}

impl Store {
    pub fn held_sandbox(&self, session: &SessionName, worktree: &Path) -> HeldSandbox {
        let digest = stable_hash(worktree.as_os_str().as_encoded_bytes().iter().copied());
        HeldSandbox { folder: self.sandboxes_folder(session).join(format!("{digest:016x}")) }
    }
}

impl HeldSandbox {
    /// `None` if it is held already.
    pub fn hold(&self) -> io::Result<Option<Hold>> {
        let file = open_or_create(&self.folder.join("lock"))?;
        if !(lock::try_take(&file, own_namespace_byte())? && lock::try_take(&file, HELD)?) {
            return Ok(None);
        }
        let path = self.folder.join("inbox");
        log_unless_missing(fs::remove_file(&path));
        Ok(Some(Hold { inbox: fd::create_fifo(&path)?, _lock: file }))
    }

    pub fn holder(&self) -> io::Result<Option<Holder>> {
        let Some(file) = unless_missing(File::open(self.folder.join("lock")))? else { return Ok(None) };
        if !lock::is_held(&file, HELD)? {
            return Ok(None);
        }
        Ok(Some(if lock::is_held(&file, own_namespace_byte())? { Holder::Here } else { Holder::Elsewhere }))
    }

    /// `None` if nobody reads it.
    pub fn open_inbox(&self) -> io::Result<Option<Pipe>> {
        fd::open_fifo(&self.folder.join("inbox"))
    }

    fn call_folder(&self, id: u64) -> PathBuf {
        self.folder.join(format!("call-{id:016x}"))
    }

    /// Makes the FIFOs of a call. The ends that are read don't block.
    pub fn offer(&self) -> io::Result<(Offer, CallPipes)> {
        let id = tenure_sys::random();
        let folder = self.call_folder(id);
        create_folder(&folder)?;
        let reader = |name: &str| {
            fd::create_fifo(&folder.join(name))?;
            fd::open_fifo_to_read(&folder.join(name))
        };
        let offer = Offer { id, folder: folder.clone(), _readers: [reader("requests")?, reader("stdin")?] };
        let pipes = CallPipes {
            requests: blocking_writer(&folder.join("requests"))?,
            replies: reader("replies")?,
            stdin: blocking_writer(&folder.join("stdin"))?,
            stdout: reader("stdout")?,
            stderr: reader("stderr")?,
        };
        Ok((offer, pipes))
    }

    /// Opens the other ends, which all block. It fails if the caller has gone.
    pub fn accept(&self, id: u64) -> io::Result<CallPipes> {
        let folder = self.call_folder(id);
        let reader = |name: &str| {
            let pipe = fd::open_fifo_to_read(&folder.join(name))?;
            fd::set_blocking(&pipe).map(|()| pipe)
        };
        let open = || {
            Ok(CallPipes {
                requests: reader("requests")?,
                replies: blocking_writer(&folder.join("replies"))?,
                stdin: reader("stdin")?,
                stdout: blocking_writer(&folder.join("stdout"))?,
                stderr: blocking_writer(&folder.join("stderr"))?,
            })
        };
        let pipes = open();
        log_unless_missing(fs::remove_dir_all(&folder));
        pipes
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        log_unless_missing(fs::remove_dir_all(&self.folder));
    }
}

fn blocking_writer(path: &Path) -> io::Result<Pipe> {
    let pipe = fd::open_fifo(path)?.ok_or(io::ErrorKind::BrokenPipe)?;
    fd::set_blocking(&pipe)?;
    Ok(pipe)
}
