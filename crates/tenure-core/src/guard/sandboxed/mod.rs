//! A command in Codex's sandbox, with one process of Tenure on each side of the programs that make it.
//!
//! ```text
//! keeper ── relay ── codex sandbox ── … ── init ── command ── descendants …
//! ```
//!
//! Those programs pass no signal on, give a death by signal as an exit code, and kill all that is inside as soon as
//! their first process ends. So the relay stands in for the command, and talks to init through two pipes.

#[cfg_attr(windows, path = "no_sides.rs")]
mod sides;

use tenure_sys::{process, procfs};

pub use self::sides::run;
use crate::model::process::Pid;
use crate::role::Role;

const NOT_FOR_USERS: &str = "this is for Tenure's own processes: use `tenure mcp --sandbox`";

/// What a member of a sandboxed workload is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    /// It ends by itself after the last process inside, and a signal to it would kill all of those at once.
    Sandbox,
    /// It gets its signals through the relay.
    Command,
    Descendant,
}

/// For a guard, of one of its own descendants.
pub(super) fn part_of(pid: Pid, is_command_running: bool) -> Part {
    let guard = process::own_pid();
    let mut next = procfs::stat(pid).map(|stat| stat.parent);
    while let Some(ancestor) = next.filter(|pid| *pid != guard).and_then(procfs::stat) {
        if Role::named(&ancestor.name) == Some(Role::SandboxInit) {
            // The kernel lists the orphans that a process has adopted after its own child.
            let first_child = procfs::children(ancestor.identity.pid).unwrap_or_default().first().copied();
            return if is_command_running && first_child == Some(pid) { Part::Command } else { Part::Descendant };
        }
        next = Some(ancestor.parent);
    }
    Part::Sandbox
}
