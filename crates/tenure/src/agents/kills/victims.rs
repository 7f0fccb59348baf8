//! The processes that a kill would hit now.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use regex_lite::Regex;
use tenure_core::api::processes;
use tenure_core::model::process::Pid;
use tenure_core::model::text::base_name;
use tenure_sys::{files, procfs};

use crate::agents::client_process;
use crate::agents::kill_targets::{Selection, Text, TmuxSocket};

/// A longer file is no list of PIDs.
const MAX_PID_FILE: u64 = 1024;
/// On a Linux host, the parent of the kernel's threads.
const KTHREADD: Pid = 2;

fn has_kernel_threads() -> bool {
    procfs::stat(KTHREADD).is_some_and(|stat| stat.parent == 0 && stat.name == "kthreadd")
}

/// Every process but the kernel's threads, which on a small machine are most of them.
fn programs() -> Vec<Pid> {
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

pub(super) fn in_file(path: &str) -> Vec<Pid> {
    let mut text = String::new();
    // Reading a FIFO or a device would take its data from whoever it is meant for.
    if Path::new(path).is_file()
        && let Ok(file) = files::open_without_waiting(Path::new(path))
        && file.take(MAX_PID_FILE).read_to_string(&mut text).is_ok()
    {
        return text.split_whitespace().map_while(|word| word.parse().ok()).collect();
    }
    Vec::new()
}

/// A pattern in a syntax that is not known here is left out. If none remains, nothing matches.
pub(super) fn matching(selection: &Selection) -> Vec<Pid> {
    let mut patterns = Vec::new();
    for (pattern, text) in &selection.required {
        patterns.extend(Regex::new(pattern).ok().map(|pattern| (pattern, *text, true)));
    }
    if patterns.is_empty() {
        return Vec::new();
    }
    for pattern in &selection.excluded {
        patterns.extend(Regex::new(pattern).ok().map(|pattern| (pattern, Text::Listing, false)));
    }
    let user = std::env::var("USER").unwrap_or_default();
    let mut pids = programs();
    pids.retain(|pid| {
        patterns.iter().all(|(pattern, text, wanted)| pattern.is_match(&text_of(*pid, *text, &user)) == *wanted)
    });
    // The hook and its shell will have exited before the kill runs.
    pids.retain(|pid| can_be_killed(*pid) && !client_process::runs_hook(&procfs::arguments(*pid)));
    if selection.only_newest {
        let newest = pids.into_iter().max_by_key(|pid| (procfs::identity(*pid).map(|it| it.start), *pid));
        return Vec::from_iter(newest);
    }
    pids
}

/// Every process is taken to be that of `user`, since a kill can reach no others.
fn text_of(pid: Pid, text: Text, user: &str) -> String {
    let mut line = if text == Text::Name { String::new() } else { procfs::arguments(pid).join(" ") };
    if line.is_empty() {
        line = procfs::stat(pid).map(|stat| stat.name).unwrap_or_default();
    }
    if text == Text::Listing { format!("{user} {pid} {line}") } else { line }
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

fn variable<'a>(environment: &'a [String], name: &str) -> Option<&'a str> {
    environment.iter().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}
