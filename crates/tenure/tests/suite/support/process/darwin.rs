//! Looking at a process through `ps`. It is held by a kqueue.

use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, getsid, kill_process};

use super::{Process, Stat};
use crate::support::sys;

fn ps(options: &str) -> String {
    String::from_utf8_lossy(&Command::new("ps").args(options.split(' ')).output().expect("ps").stdout).into()
}

pub fn stat(pid: i32) -> Option<Stat> {
    let line = ps(&format!("-o state= -o ppid= -o pgid= -p {pid}"));
    let mut fields = line.split_whitespace();
    Some(Stat {
        state: fields.next()?.chars().next()?,
        parent: fields.next()?.parse().ok()?,
        group: fields.next()?.parse().ok()?,
        session: getsid(Pid::from_raw(pid)).map_or(0, Pid::as_raw_pid),
        start: sys::unique_id(pid)?,
    })
}

/// Readable once the process has ended.
pub fn hold(pid: i32) -> Option<OwnedFd> {
    sys::unique_id(pid).and_then(|_| sys::watch_exit(pid))
}

pub fn send(process: &Process, signal: Signal) -> rustix::io::Result<()> {
    kill_process(Pid::from_raw(process.pid).filter(|_| process.is_alive()).ok_or(Errno::SRCH)?, signal)
}

/// What stands for that file of Linux's `/proc`.
#[track_caller]
pub fn read(pid: i32, file: &str) -> String {
    match file {
        "comm" => sys::name(pid) + "\n",
        "cmdline" => ps(&format!("-ww -o command= -p {pid}")),
        // The environment of Apple's own programs is hidden, so their folder has to tell.
        "environ" => ps(&format!("-wwE -o command= -p {pid}")) + &sys::folder(pid),
        _ => panic!("macOS has nothing like /proc/PID/{file}"),
    }
}

pub fn children(parent: i32) -> Vec<i32> {
    let table = ps("-A -o pid= -o ppid=");
    let rows = table.lines().filter_map(|row| row.trim().split_once(' '));
    rows.filter(|(_, of)| of.trim().parse() == Ok(parent)).filter_map(|(pid, _)| pid.parse().ok()).collect()
}
