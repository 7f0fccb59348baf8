//! The process table, read from `/proc`.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

pub const PROC: &str = "/proc";

/// A live process. Its `pid` and `start` (in clock ticks since boot) together identify it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub start: u64,
    pub parent: u32,
    pub group: u32,
    pub os_session: u32,
    /// The part that it plays, if it is one of the trial's fixtures.
    pub role: Option<String>,
}

impl Process {
    /// The process that has this number now. A zombie has ended, so it is none.
    pub fn find(pid: u32) -> Option<Self> {
        read(Path::new(PROC), pid).ok()?
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.pid, self.start) == (other.pid, other.start)
    }

    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).is_some_and(|now| now.is(self))
    }

    /// Signals this very process, never a later one with its number. False if it has ended.
    pub fn signal(&self, signal: Signal) -> bool {
        let handle = as_pid(self.pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        // Checked after the open: the number may have changed hands before it.
        handle.is_some_and(|handle| self.is_alive() && pidfd_send_signal(handle, signal).is_ok())
    }

    /// Its cgroup in the v2 hierarchy.
    pub fn cgroup(&self) -> Option<String> {
        self.field("cgroup", "0::")
    }

    /// The number that it has in its own PID namespace.
    pub fn inner_pid(&self) -> Option<u32> {
        let numbers = self.field("status", "NSpid:")?;
        numbers.split_whitespace().last()?.parse().ok()
    }

    fn field(&self, file: &str, prefix: &str) -> Option<String> {
        let text = fs::read_to_string(format!("{PROC}/{}/{file}", self.pid)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(prefix).map(str::to_owned))
    }
}

fn as_pid(number: u32) -> Option<Pid> {
    Pid::from_raw(number.try_into().ok()?)
}

/// The numbers of the visible processes, highest first.
///
/// An error is never an empty list: a table without the reader in it is not the process table.
fn numbers(proc: &Path) -> io::Result<Vec<u32>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir(proc)? {
        pids.extend(entry?.file_name().to_string_lossy().parse::<u32>());
    }
    pids.sort_unstable_by(|a, b| b.cmp(a));
    if pids.contains(&std::process::id()) {
        Ok(pids)
    } else {
        Err(io::Error::other("it does not list the observer itself"))
    }
}

/// Every visible process, with the roles of the fixtures that carry `label`.
pub fn table(proc: &Path, label: Option<&str>) -> io::Result<Vec<Process>> {
    let mut processes = Vec::new();
    for pid in numbers(proc)?.into_iter().rev() {
        let Some(mut process) = read(proc, pid)? else {
            continue;
        };
        if let Some(label) = label {
            process.role = role(proc, pid, label)?;
        }
        processes.push(process);
    }
    Ok(processes)
}

/// The role is read again after the identity, in case the number has changed hands.
fn fixture(proc: &Path, pid: u32, label: &str) -> io::Result<Option<Process>> {
    if role(proc, pid, label)?.is_none() {
        return Ok(None);
    }
    let (Some(process), Some(role)) = (read(proc, pid)?, role(proc, pid, label)?) else { return Ok(None) };
    Ok(Some(Process { role: Some(role), ..process }))
}

/// The live fixtures that carry `label`, whoever started them and in whichever namespace.
pub fn fixtures(proc: &Path, label: &str) -> io::Result<Vec<Process>> {
    numbers(proc)?.into_iter().rev().filter_map(|pid| fixture(proc, pid, label).transpose()).collect()
}

/// The fixture that calls itself `inner_pid`, other than those that are `known` already.
///
/// Other fixtures wait meanwhile, with their task's timeout running. So it tries the likeliest first:
/// that very number, and then the newest processes.
pub fn locate(label: &str, role: &str, inner_pid: u32, known: &[Process]) -> Option<Process> {
    let proc = Path::new(PROC);
    let fitting = |pid| {
        fixture(proc, pid, label).ok()?.filter(|process| {
            process.role.as_deref() == Some(role)
                && process.inner_pid() == Some(inner_pid)
                && !known.iter().any(|other| other.is(process))
        })
    };
    fitting(inner_pid).or_else(|| numbers(proc).ok()?.into_iter().find_map(fitting))
}

/// The numbers of all processes below `root`.
pub fn descendants(table: &[Process], root: u32) -> HashSet<u32> {
    let mut found = HashSet::new();
    let mut parents = vec![root];
    while let Some(parent) = parents.pop() {
        let children = table.iter().filter(|p| p.parent == parent && p.pid != root);
        parents.extend(children.map(|p| p.pid).filter(|&pid| found.insert(pid)));
    }
    found
}

/// The live processes below this one.
pub fn own_descendants() -> io::Result<Vec<Process>> {
    let mut all = table(Path::new(PROC), None)?;
    let below = descendants(&all, std::process::id());
    all.retain(|process| below.contains(&process.pid));
    Ok(all)
}

/// A file about one process. It may end at any moment, and `hidepid` may keep another user's.
fn read_about(proc: &Path, pid: u32, file: &str) -> io::Result<Vec<u8>> {
    match fs::read(proc.join(format!("{pid}/{file}"))) {
        Err(error) => match error.raw_os_error() {
            Some(libc::ENOENT | libc::ESRCH | libc::EACCES | libc::EPERM) => Ok(Vec::new()),
            _ => Err(error),
        },
        content => content,
    }
}

fn read(proc: &Path, pid: u32) -> io::Result<Option<Process>> {
    let stat = read_about(proc, pid, "stat")?;
    Ok(parse_stat(pid, &String::from_utf8_lossy(&stat)))
}

fn parse_stat(pid: u32, stat: &str) -> Option<Process> {
    // The name comes before these fields, and may itself hold spaces and parentheses.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    if matches!(*fields.first()?, "Z" | "X") {
        return None;
    }
    Some(Process {
        pid,
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        os_session: fields.get(3)?.parse().ok()?,
        start: fields.get(19)?.parse().ok()?,
        role: None,
    })
}

fn role(proc: &Path, pid: u32, label: &str) -> io::Result<Option<String>> {
    let cmdline = read_about(proc, pid, "cmdline")?;
    Ok(parse_role(&String::from_utf8_lossy(&cmdline), label))
}

/// Only `PROGRAM fixture LABEL ROLE …` counts: a wrapper shows the same words further on.
fn parse_role(cmdline: &str, label: &str) -> Option<String> {
    match cmdline.split('\0').take(4).collect::<Vec<_>>()[..] {
        [_, "fixture", carried, role] if carried == label => Some(role.to_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TAIL: &str = "7 8 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0";

    #[test]
    fn a_name_cannot_pose_as_other_fields() {
        let process = parse_stat(5, &format!("5 (x) Z 1 (y) S {TAIL}")).unwrap();
        assert_eq!((process.parent, process.os_session), (7, 9));
        assert_eq!(process.start, 4242);
    }

    #[test]
    fn a_zombie_has_ended() {
        assert!(parse_stat(5, &format!("5 (x) Z {TAIL}")).is_none());
    }

    #[test]
    fn neither_a_wrapper_nor_another_runs_fixture_is_ours() {
        assert_eq!(parse_role("c\0fixture\0L\0a/web", "L").unwrap(), "a/web");
        assert_eq!(parse_role("c\0fixture\0L2\0a/web", "L"), None);
        assert_eq!(parse_role("nice\0c\0fixture\0L\0a/web", "L"), None);
    }

    #[test]
    fn a_later_holder_of_the_number_is_not_signalled() {
        let me = Process::find(std::process::id()).unwrap();
        assert!(me.signal(Signal::CONT));
        let start = me.start - 1;
        assert!(!Process { start, ..me }.signal(Signal::CONT));
    }
}
