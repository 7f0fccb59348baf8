//! What the `darwin` back end asks of a system. Linux needs none of it: these stand-ins are how that
//! back end's logic is tested. They remember no original parent, and tell of no fork.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::DirEntryExt;

use super::procfs;
use crate::identity::Pid;
use crate::lineage::{Birth, Listed};
use crate::log::LogFailure;
use crate::simulated::macos::NO_PROCESS_LIST;
use crate::{fd, process};

/// Whether there is no other way to hold a tree.
pub const NEEDS_TRACKING: bool = false;
pub const CAN_TRACK: bool = cfg!(debug_assertions);

/// The process that orphans go to. Nothing says which ancestor is a subreaper, so an orphan is made and asked.
pub fn adopter() -> io::Result<Pid> {
    let (mut answer, mut question) = fd::pipe()?;
    let Some(child) = process::fork()? else {
        process::set_name(c"tenure-trial");
        let parent = process::own_pid();
        if let Ok(None) = process::fork() {
            while process::parent_pid() == parent {
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
            question.write_all(&process::parent_pid().to_ne_bytes()).log_failure();
        }
        process::exit_now(0)
    };
    drop(question);
    process::reap(child);
    let mut bytes = Vec::new();
    answer.read_to_end(&mut bytes)?;
    Ok(Pid::from_ne_bytes(bytes.try_into().map_err(|_| io::Error::other("the trial orphan did not answer"))?))
}

/// All processes, zombies too. The stamp is the inode of a process's folder, which a later one does not get again.
pub fn list() -> io::Result<Vec<Listed>> {
    if NO_PROCESS_LIST.holds() {
        return Err(rustix::io::Errno::PERM.into());
    }
    let mut processes = Vec::new();
    for entry in std::fs::read_dir("/proc")? {
        let entry = entry?;
        if let Some(pid) = entry.file_name().to_str().and_then(|name| procfs::local_pid(name.parse().ok()?)) {
            // The kernel gives 1 where it could not make an inode.
            processes.push(Listed { pid, stamp: Some(entry.ino()).filter(|inode| *inode > 1) });
        }
    }
    Ok(processes)
}

pub fn birth_of(_: Pid) -> Birth {
    Birth::default()
}

/// The cgroup stands in for a macOS resource coalition, since a child inherits both.
pub fn coalition_of(pid: Pid) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    procfs::cgroup_of(pid)?.hash(&mut hasher);
    Some(hasher.finish())
}

#[derive(Clone)]
pub enum ForkEvents {}

impl ForkEvents {
    pub fn open() -> Option<Self> {
        None
    }

    pub fn watch(&self, _: Pid) {
        match *self {}
    }

    pub fn take(&self) -> bool {
        match *self {}
    }
}

impl AsFd for ForkEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}
