//! The trial's children. It is a subreaper, so it must also reap the orphans that come to it: a
//! subject that waits for a PID to vanish would wait for ever on a zombie.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use rustix::process::{WaitId, WaitIdOptions, WaitOptions, wait, waitid};

use super::TICK;
use crate::evidence::Exit;
use crate::kernel::procs::Process;

type Exits = HashMap<u32, Option<Exit>>;

#[derive(Clone, Default)]
pub struct Children(Arc<Mutex<Exits>>);

impl Children {
    pub fn adopt_orphans() -> io::Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let children = Self::default();
        let reaper = children.clone();
        thread::spawn(move || {
            loop {
                match waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT) {
                    Ok(_) => reaper.reap(),
                    Err(_) => thread::sleep(TICK),
                }
            }
        });
        Ok(children)
    }

    /// The child's number, and its identity unless it has ended already.
    pub fn spawn(&self, command: &mut Command) -> io::Result<(u32, Option<Process>)> {
        // Held across the spawn: after a failed exec, std reaps the child itself.
        let mut exits = self.exits();
        let pid = command.spawn()?.id();
        exits.insert(pid, None);
        Ok((pid, Process::find(pid)))
    }

    pub fn exit_of(&self, pid: u32) -> Option<Exit> {
        *self.exits().get(&pid)?
    }

    pub fn reap(&self) {
        let mut exits = self.exits();
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let Some(exit @ None) = exits.get_mut(&pid.as_raw_pid().unsigned_abs()) {
                *exit = status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal));
            }
        }
    }

    fn exits(&self) -> MutexGuard<'_, Exits> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
