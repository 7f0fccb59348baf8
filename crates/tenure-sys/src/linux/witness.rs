//! Tells a signal sent to front's process group from one sent to front alone.
//!
//! The two look the same in `siginfo`. A witness is an idle process in that group with every
//! signal blocked: what is pending there was sent to the group. It shares front's memory and
//! descriptors, so making one copies nothing.

use std::io;
use std::mem::MaybeUninit;

use super::{checked, procfs};
use crate::identity::Pid;
use crate::process::{self, Alone};
use crate::signal::Signal;

/// In 16-byte units, which is the alignment that a stack needs.
const STACK: usize = 1024;

pub struct Witness {
    pid: Pid,
    _stack: Box<[MaybeUninit<u128>]>,
}

/// It shares front's `errno` and allocator, so it makes only system calls that touch neither.
extern "C" fn stand_by(front: *mut libc::c_void) -> libc::c_int {
    if process::die_with(front.addr() as Pid) {
        process::set_name(c"tenure-witness");
        loop {
            rustix::event::pause();
        }
    }
    0
}

impl Witness {
    /// Every signal must be blocked: the witness inherits the mask.
    pub fn start(_: Alone) -> io::Result<Self> {
        let mut stack = Box::new_uninit_slice(STACK);
        let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_FS | libc::SIGCHLD;
        let front = std::ptr::without_provenance_mut(process::own_pid() as usize);
        // SAFETY: the child writes only to this stack, which is freed after the child is reaped.
        let pid = checked(unsafe { libc::clone(stand_by, stack.as_mut_ptr_range().end.cast(), flags, front) })?;
        Ok(Self { pid, _stack: stack })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// For the keeper: whether that witness is still there, with no signal pending.
    pub fn has_seen_nothing(witness: Pid) -> bool {
        procfs::pending_signals(witness).is_some_and(|pending| pending.is_empty())
    }

    /// `None` if it has been killed, and so sees nothing any more.
    pub fn seen(&self) -> Option<Vec<Signal>> {
        procfs::stat(self.pid).filter(|stat| !stat.dying)?;
        procfs::pending_signals(self.pid)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        process::end_child(self.pid);
    }
}
