//! PID, mount and network namespaces for a trial that runs somebody else's program.

use std::process::Command;
use std::{env, fs, io, process};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Signal, getegid, geteuid, set_parent_process_death_signal};

use super::SUBJECT_VARIABLE;
use crate::evidence::Halt;
use crate::sys;
use crate::text::Context;

const INSIDE_VARIABLE: &str = "TENURE_CONFORM_ISOLATED";

/// Plays the trial again as PID 1 of new namespaces, with only loopback and next to no environment.
/// Only that process gets `Ok(Ok(()))`. This one exits as it does, or learns why the machine refuses.
pub fn enter() -> Result<Result<(), Halt>, String> {
    if process::id() == 1 && env::var_os(INSIDE_VARIABLE).is_some() {
        return set_up_namespaces().cannot("set up the trial's namespaces").map(Ok);
    }
    let ids = (geteuid().as_raw(), getegid().as_raw());
    match sys::unshare(libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWNET) {
        Err(cause) => return Ok(Err(Halt::NotRun(format!("no PID and network namespaces can be made: {cause}")))),
        Ok(in_user_namespace) if in_user_namespace => become_root(ids).cannot("map the user")?,
        Ok(_) => {}
    }
    let kept = ["PATH", "TMPDIR", SUBJECT_VARIABLE].into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    let status = env::current_exe().and_then(|program| {
        Command::new(program).args(env::args_os().skip(1)).env_clear().envs(kept).env(INSIDE_VARIABLE, "1").status()
    });
    process::exit(status.cannot("start the trial in its namespaces")?.code().unwrap_or(1))
}

/// Only root of a user namespace keeps its capabilities over an exec.
fn become_root((user, group): (u32, u32)) -> io::Result<()> {
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1"))
}

fn set_up_namespaces() -> io::Result<()> {
    // The death of PID 1 takes the whole namespace with it.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?;
    sys::raise_loopback()
}
