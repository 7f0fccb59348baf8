//! The values that the modules `process`, `procfs` and `spawn` take and return on every system.

use std::io;

use crate::exit::Exit;
use crate::signal::Signal;

/// What has happened to a child. On Windows it can only have ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Change {
    Ended(Exit),
    Stopped(Signal),
    Continued,
}

/// Whose child a new process is.
#[derive(Clone, Copy, PartialEq)]
pub enum Parent {
    ThisProcess,
    /// Only a forked helper asks for this.
    OurParent,
}

/// Why a spawn did not become the command.
pub enum Failure {
    SetUp(io::Error),
    Exec(io::Error),
}

/// What counts towards the caps on processes and memory.
pub struct Footprint {
    pub threads: u64,
    /// In bytes.
    pub memory: u64,
}

/// A pipe that a process has as its standard input.
pub struct InputPipe {
    pub inode: u64,
    /// The process has not read all that was written, or is itself waiting for room in another pipe.
    pub has_work: bool,
}
