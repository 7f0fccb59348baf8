//! Tells a signal sent to front's process group from one sent to front alone.
//!
//! The two look the same in `siginfo`. A witness is an idle process in that group with every
//! signal blocked: what is pending there was sent to the group. It shares front's memory and
//! descriptors, so making one copies nothing.

use std::io;
use std::mem::MaybeUninit;

use super::{checked, procfs};
use crate::asked_witness::AskedWitness;
use crate::identity::Pid;
use crate::process;
use crate::signal::Signal;

/// The size of the witness's stack, in units of 16 bytes, which is the alignment that a stack needs.
const STACK_UNITS: usize = 1024;

pub enum Witness {
    Idle(IdleWitness),
    /// gVisor's `/proc` does not show pending signals.
    Asked(AskedWitness),
}

impl Witness {
    /// Every signal must be blocked, because the witness inherits the mask.
    pub fn start() -> io::Result<Self> {
        if super::is_gvisor() { AskedWitness::start().map(Self::Asked) } else { IdleWitness::start().map(Self::Idle) }
    }

    pub fn pid(&self) -> Pid {
        match self {
            Self::Idle(witness) => witness.pid,
            Self::Asked(witness) => witness.pid(),
        }
    }

    /// The signals that are pending there. `None` if it has been killed, and so sees nothing any more.
    pub fn seen(&self) -> Option<Vec<Signal>> {
        match self {
            Self::Idle(witness) if procfs::stat(witness.pid)?.dying => None,
            Self::Idle(witness) => procfs::pending_signals(witness.pid),
            Self::Asked(witness) => witness.seen(),
        }
    }
}

pub struct IdleWitness {
    pid: Pid,
    _stack: Box<[MaybeUninit<u128>]>,
}

/// It shares front's `errno` and allocator, so it makes only system calls that touch neither.
extern "C" fn idle(front: *mut libc::c_void) -> libc::c_int {
    if process::die_with(front.addr() as Pid) {
        process::set_name(c"tenure-witness");
        loop {
            rustix::event::pause();
        }
    }
    0
}

impl IdleWitness {
    fn start() -> io::Result<Self> {
        let mut stack = Box::new_uninit_slice(STACK_UNITS);
        let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_FS | libc::SIGCHLD;
        let front = std::ptr::without_provenance_mut(process::own_pid() as usize);
        // SAFETY: the child writes only to this stack, which is freed after the child is reaped.
        let pid = checked(unsafe { libc::clone(idle, stack.as_mut_ptr_range().end.cast(), flags, front) })?;
        Ok(Self { pid, _stack: stack })
    }
}

impl Drop for IdleWitness {
    fn drop(&mut self) {
        process::end_child(self.pid);
    }
}
