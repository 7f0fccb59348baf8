//! The processes that a kill would hit now.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::path::Path;

use tenure_core::api::processes::{self, variable};
use tenure_core::model::process::Pid;
use tenure_core::model::text::base_name;
use tenure_sys::{files, process, procfs};

use crate::agents::kill_targets::{Relative, TmuxSocket};

/// A longer file is no list of PIDs.
const MAX_PID_FILE: u64 = 1024;
/// A larger folder is searched only in part.
const MAX_FOLDER_ENTRIES: usize = 4096;
/// On a Linux host, the parent of the kernel's threads.
const KTHREADD: Pid = 2;

fn has_kernel_threads() -> bool {
    procfs::stat(KTHREADD).is_some_and(|stat| stat.parent == 0 && stat.name == "kthreadd")
}

/// Every process but the kernel's threads, which on a small machine are most of them.
pub(super) fn programs() -> Vec<Pid> {
    let mut pids = procfs::all_pids();
    if has_kernel_threads() {
        let threads: HashSet<Pid> = procfs::children(KTHREADD).unwrap_or_default().into_iter().collect();
        pids.retain(|pid| *pid != KTHREADD && !threads.contains(pid));
    }
    pids
}

/// False for a process that has ended, and for a thread of the kernel.
pub(super) fn can_be_killed(pid: Pid) -> bool {
    let Some(stat) = procfs::stat(pid) else { return false };
    let is_kernels = (pid == KTHREADD || stat.parent == KTHREADD) && has_kernel_threads();
    !stat.dying && !is_kernels
}

/// A `*` in the file's name stands for any text.
pub(super) fn in_files(path: &str) -> Vec<Pid> {
    let Some((folder, name)) = path.rsplit_once('/') else { return Vec::new() };
    let Some((start, end)) = name.split_once('*') else { return in_file(Path::new(path)) };
    let mut pids = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_FOLDER_ENTRIES) {
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(start) && name.ends_with(end)) {
            pids.extend(in_file(&entry.path()));
        }
    }
    pids
}

fn in_file(path: &Path) -> Vec<Pid> {
    let mut text = String::new();
    // Reading a FIFO or a device would take its data from whoever it is meant for.
    if path.is_file()
        && let Ok(file) = files::open_without_waiting(path)
        && file.take(MAX_PID_FILE).read_to_string(&mut text).is_ok()
    {
        return text.split_whitespace().map_while(|word| word.parse().ok()).collect();
    }
    Vec::new()
}

pub(super) fn in_group(id: Pid) -> Vec<Pid> {
    members(id, process::group_of)
}

pub(super) fn in_session(id: Pid) -> Vec<Pid> {
    members(id, process::session_of)
}

fn members(id: Pid, id_of: fn(Pid) -> Option<Pid>) -> Vec<Pid> {
    // 0 stands for that of the shell which will run the line.
    if id <= 0 {
        return Vec::new();
    }
    // Windows does not tell a process's group, so there the leader stands for it.
    procfs::all_pids().into_iter().filter(|pid| id_of(*pid).unwrap_or(*pid) == id).collect()
}

/// A process that has exited may have been the leader of a group or a session that is still there.
pub(super) fn relatives(relative: Relative, pid: Pid) -> Vec<Pid> {
    match relative {
        Relative::Parent => Vec::from_iter(procfs::stat(pid).map(|stat| stat.parent)),
        Relative::Group if pid > 0 => in_group(process::group_of(pid).unwrap_or(pid)),
        Relative::Session if pid > 0 => in_session(process::session_of(pid).unwrap_or(pid)),
        Relative::Group | Relative::Session => Vec::new(),
    }
}

/// The servers that a tmux command would reach. A server keeps the arguments and variables of the command that began it.
pub(super) fn tmux_servers(named: &TmuxSocket) -> Vec<Pid> {
    let own_variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if named.0.is_none()
        && let Some(around) = own_variable("TMUX")
    {
        // It has the socket, the server's PID and a session's number.
        return Vec::from_iter(around.rsplit(',').nth(1).and_then(|pid| pid.parse().ok()));
    }
    let name = |socket: &TmuxSocket| socket.0.clone().unwrap_or("default".into());
    let mut servers = Vec::new();
    for pid in programs() {
        // On macOS the server has no name of its own.
        if !procfs::stat(pid).is_some_and(|stat| ["tmux: server", "tmux"].contains(&&stat.name[..]) && !stat.dying) {
            continue;
        }
        let (arguments, environment) = (procfs::arguments(pid), procfs::environment(pid));
        let words: Vec<&str> = arguments.iter().skip(1).map(String::as_str).collect();
        // Each private network has a folder of its own for the sockets. Another user's server shows no variables.
        let is_in_same_folder =
            !environment.is_empty() && variable(&environment, "TMUX_TMPDIR") == own_variable("TMUX_TMPDIR").as_deref();
        if name(&TmuxSocket::parse(&words).0) == name(named) && (is_in_same_folder || named.0.is_some()) {
            servers.push(pid);
        }
    }
    servers
}

/// What ends with `pid` if that is the server of tmux or screen.
pub(super) fn panes(pid: Pid) -> Vec<Pid> {
    if !procfs::stat(pid).is_some_and(|stat| processes::is_multiplexer(&stat)) {
        return Vec::new();
    }
    procfs::children(pid).unwrap_or_default().into_iter().filter(|pane| can_be_killed(*pane)).collect()
}

/// pm2 gives each application its name and number as variables, with those of the command that asked for it.
pub(super) fn of_pm2(name: Option<&str>) -> Vec<Pid> {
    let home = std::env::var("PM2_HOME").ok();
    let mut pids = programs();
    pids.retain(|pid| {
        let environment = procfs::environment(*pid);
        let Some(number) = variable(&environment, "pm_id") else { return false };
        let is_same_daemon = match (variable(&environment, "PM2_HOME"), &home) {
            (Some(theirs), Some(own)) => theirs == own,
            (Some(theirs), None) => base_name(theirs) == ".pm2",
            (None, own) => own.is_none(),
        };
        is_same_daemon && name.is_none_or(|name| name == number || Some(name) == variable(&environment, "name"))
    });
    pids
}
