//! What `/proc` says about processes. This file has their states, their ancestry and their command lines.

mod descriptors;
mod paths;
mod realm;
mod usage;

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

pub use self::descriptors::*;
pub(super) use self::paths::local_pid;
pub use self::paths::read_short;
use self::paths::{folder, line_of, numbered_entries};
pub use self::realm::*;
pub use self::usage::*;
pub use super::mounts::mounts;
use crate::identity::{Identity, Pid};
use crate::process;
use crate::signal::Signal;
use crate::simulated::macos::{NO_ENVIRONMENTS, NO_OTHERS, NO_OUTSIDERS};

const MAX_COMMAND_LINE: u64 = 64 * 1024;

const PF_EXITING: u64 = 0x4;
const PF_SIGNALED: u64 = 0x400;
const ENDING_SIGNALS: [u64; 2] = [libc::SIGKILL as u64, libc::SIGTERM as u64];

#[derive(Debug, Clone, PartialEq)]
pub struct Stat {
    pub identity: Identity,
    pub name: String,
    pub parent: Pid,
    pub threads: u64,
    /// Running, or in a wait that is over soon: it may be about to become another program.
    pub busy: bool,
    /// A zombie, or past the point where it could run its own code again.
    pub dying: bool,
    pub has_terminal: bool,
    /// Stopped by a signal or a debugger, as far as its first thread can tell.
    pub halted: bool,
    is_in_foreground: bool,
    runnable: bool,
    /// Its first thread is exiting or has exited, alone or with the others.
    is_leader_exiting: bool,
    pub zombie: bool,
    pub(crate) arguments: Range<usize>,
}

pub(super) fn parse_stat(text: &[u8]) -> Option<Stat> {
    // The name may hold anything, brackets and spaces too.
    let (open, close) = (text.iter().position(|byte| *byte == b'(')?, text.iter().rposition(|byte| *byte == b')')?);
    let fields: Vec<&str> = std::str::from_utf8(&text[close + 1..]).ok()?.split_ascii_whitespace().collect();
    // The fields are numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let (state, threads) = (*fields.first()?, field(20)?);
    let has_kill_pending = field(31)? & 1 << (libc::SIGKILL - 1) != 0;
    // A process takes its pending KILL a moment before it sets its flag, and one read can fall in between. Since Linux
    // 5.17 the exit code has the fatal signal from the sending on. A traced process shows there a signal that it may
    // yet catch. It is told apart while it is stopped, but not between its tracer's release and its next turn on a CPU.
    let has_fatal_code = state != "t" && field(52).is_some_and(|code| ENDING_SIGNALS.contains(&code));
    let killed = has_kill_pending || has_fatal_code || field(9)? & PF_SIGNALED != 0;
    // The first thread can exit alone, and then shows as a zombie while the others run.
    let is_leader_exiting = state == "Z" || field(9)? & PF_EXITING != 0;
    Some(Stat {
        identity: Identity { pid: std::str::from_utf8(&text[..open]).ok()?.trim().parse().ok()?, start: field(22)? },
        name: String::from_utf8_lossy(text.get(open + 1..close)?).into_owned(),
        parent: field(4)?.try_into().ok()?,
        threads,
        busy: matches!(state, "R" | "D"),
        dying: killed || (is_leader_exiting && threads <= 1),
        has_terminal: field(7) != Some(0),
        halted: matches!(state, "T" | "t" | "Z"),
        is_in_foreground: field(8).is_some() && field(8) == field(5),
        runnable: state == "R",
        is_leader_exiting,
        zombie: state == "Z" && threads <= 1,
        arguments: field(48).unwrap_or(0) as usize..field(49).unwrap_or(0) as usize,
    })
}

/// Whether a simulated sandbox of macOS hides the process.
fn is_hidden_in_test(pid: Pid) -> bool {
    let is_outside = || line_of(&format!("/proc/{pid}/status"), "NoNewPrivs:").is_none_or(|flag| flag == "0");
    (NO_OTHERS.holds() && pid != process::own_pid()) || (NO_OUTSIDERS.holds() && is_outside())
}

pub fn stat(pid: Pid) -> Option<Stat> {
    if is_hidden_in_test(pid) {
        return None;
    }
    let path = format!("{}/stat", folder(pid)?);
    // Most callers take `None` for "gone", so the read is tried again after a shortage of descriptors or memory.
    let is_shortage =
        |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM));
    let text = read_short(&path).or_else(|error| {
        if !is_shortage(&error) {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(1));
        read_short(&path)
    });
    let stat = parse_stat(&text.ok()?)?;
    Some(Stat { identity: Identity { pid, ..stat.identity }, parent: local_pid(stat.parent).unwrap_or(0), ..stat })
}

pub fn own_stat() -> io::Result<Stat> {
    let own = stat(process::own_pid())
        .ok_or_else(|| io::Error::other("/proc does not show this process; mount a proc file system there"))?;
    crate::startup::note_arguments(&own);
    Ok(own)
}

pub fn identity(pid: Pid) -> Option<Identity> {
    stat(pid).map(|stat| stat.identity)
}

/// A zombie still exists: its number is not free yet.
pub fn exists(process: Identity) -> bool {
    identity(process.pid) == Some(process)
}

/// Neither gone nor a zombie.
pub fn is_running(process: Identity) -> bool {
    stat(process.pid).is_some_and(|stat| stat.identity == process && !stat.zombie)
}

/// Whether a killed process needs only a CPU to end. Any of its threads may be the last.
pub fn is_ending(pid: Pid) -> bool {
    has_thread(pid, |thread| thread.dying && thread.runnable)
}

/// [`Stat::dying`], and also a process with several threads whose first has called `exit`. Only the others show that,
/// because the kernel kills them.
pub fn is_dying(process: &Stat) -> bool {
    process.dying || (process.is_leader_exiting && has_thread(process.identity.pid, |thread| thread.dying))
}

fn has_thread(pid: Pid, is_wanted: impl Fn(Stat) -> bool) -> bool {
    let Some(tasks) = folder(pid).map(|folder| format!("{folder}/task")) else { return false };
    let stat = |thread| parse_stat(&read_short(format!("{tasks}/{thread}/stat")).ok()?);
    let Ok(threads) = numbered_entries(&tasks) else { return false };
    threads.filter_map(stat).any(is_wanted)
}

/// The parent, its parent, and so on, as far as they can be seen.
pub fn ancestors() -> Vec<Stat> {
    std::iter::successors(stat(process::parent_pid()), |child| stat(child.parent)).take(4096).collect()
}

pub fn all_pids() -> Vec<Pid> {
    let Ok(shown) = numbered_entries("/proc") else { return Vec::new() };
    shown.filter_map(local_pid).collect()
}

/// How many threads the machine has, without listing them.
pub fn task_count() -> Option<usize> {
    String::from_utf8(read_short("/proc/loadavg").ok()?).ok()?.split(['/', ' ']).nth(4)?.parse().ok()
}

/// The children of every thread of `pid`, zombies too.
pub fn children(pid: Pid) -> io::Result<Vec<Pid>> {
    static LISTED: OnceLock<bool> = OnceLock::new();
    let folder = folder(pid).ok_or(io::ErrorKind::NotFound)?;
    if !*LISTED.get_or_init(|| Path::new("/proc/thread-self/children").exists()) {
        // The kernel was built without CONFIG_PROC_CHILDREN, so every process has to be read.
        return Ok(all_pids()
            .into_iter()
            .filter(|other| stat(*other).is_some_and(|stat| stat.parent == pid))
            .collect());
    }
    let tasks = format!("{folder}/task");
    // The folder has two links and one more for each thread. With one thread, it need not be listed.
    let lists = match fs::metadata(&tasks)?.nlink() {
        3 => vec![fs::read_to_string(format!("{tasks}/{}/children", &folder["/proc/".len()..]))?],
        _ => numbered_entries(&tasks)?
            .filter_map(|thread| fs::read_to_string(format!("{tasks}/{thread}/children")).ok())
            .collect(),
    };
    Ok(lists
        .iter()
        .flat_map(|list| list.split_whitespace())
        .filter_map(|shown| local_pid(shown.parse().ok()?))
        .collect())
}

pub fn arguments(pid: Pid) -> Vec<String> {
    strings_in(pid, "cmdline")
}

/// The `NAME=VALUE` pairs that it was started with.
pub fn environment(pid: Pid) -> Vec<String> {
    strings_in(pid, "environ")
}

fn strings_in(pid: Pid, file: &str) -> Vec<String> {
    let mut bytes = Vec::new();
    if let Some(file) = folder(pid).and_then(|folder| File::open(format!("{folder}/{file}")).ok()) {
        // The read fails if the process has gone, which is expected.
        file.take(MAX_COMMAND_LINE).read_to_end(&mut bytes).ok();
    }
    match String::from_utf8_lossy(&bytes).trim_end_matches('\0') {
        "" => Vec::new(),
        line => line.split('\0').map(String::from).collect(),
    }
}

/// A variable as it was when the process last called `exec`.
pub fn variable(pid: Pid, name: &str) -> Option<String> {
    if NO_ENVIRONMENTS.holds() {
        return None;
    }
    let all = fs::read(format!("{}/environ", folder(pid)?)).ok()?;
    let mut values = all.split(|byte| *byte == 0).filter_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    String::from_utf8(values.next()?.to_vec()).ok()
}

pub fn real_user(pid: Pid) -> Option<u32> {
    line_of(&format!("{}/status", folder(pid)?), "Uid:")?.split_whitespace().next()?.parse().ok()
}

pub fn executable(pid: Pid) -> Option<String> {
    let path = fs::read_link(format!("{}/exe", folder(pid)?)).ok()?;
    Some(path.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
}

/// The signals that were sent to the process and are still blocked there.
pub fn pending_signals(pid: Pid) -> Option<Vec<Signal>> {
    let bits = u64::from_str_radix(&line_of(&format!("{}/status", folder(pid)?), "ShdPnd:")?, 16).ok()?;
    Some(crate::signals::from_bits(bits))
}

/// This process's place in the cgroup v2 hierarchy.
pub fn own_cgroup() -> Option<String> {
    let text = String::from_utf8(read_short("/proc/self/cgroup").ok()?).ok()?;
    text.lines().find_map(|line| line.strip_prefix("0::")).map(String::from)
}

/// Another process's place in the cgroup v2 hierarchy.
pub fn cgroup_of(pid: Pid) -> Option<String> {
    line_of(&format!("{}/cgroup", folder(pid)?), "0::")
}

/// Whether the process is in the foreground process group of its terminal.
pub fn is_in_foreground(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| stat.is_in_foreground)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn line(name: &str, state: char, threads: u32) -> Vec<u8> {
        format!("7 ({name}) {state} 5 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 991{}", " 0".repeat(30)).into_bytes()
    }

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let stat = parse_stat(&line("a) Z 1 (\n", 'S', 1)).unwrap();
        assert_eq!((stat.identity, stat.parent, stat.dying), (Identity { pid: 7, start: 991 }, 5, false));
    }

    #[test]
    fn a_zombie_with_running_threads_is_alive() {
        assert!(parse_stat(&line("a", 'Z', 1)).unwrap().dying);
        assert!(!parse_stat(&line("a", 'Z', 3)).unwrap().dying);
    }

    #[test]
    fn a_signal_that_stops_a_process_or_that_a_debugger_holds_is_no_death() {
        let is_dying = |state, code: i32| {
            let mut text = line("a", state, 1);
            text.pop();
            text.extend(code.to_string().bytes());
            parse_stat(&text).unwrap().dying
        };
        assert!(is_dying('R', libc::SIGKILL) && is_dying('R', libc::SIGTERM));
        assert!(!is_dying('T', libc::SIGSTOP) && !is_dying('t', libc::SIGTERM));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn no_text_panics_the_parser(text in r"[0-9() \\SZ-]{0,120}") {
            prop_assert!(parse_stat(text.as_bytes()).is_none_or(|_| text.contains(')')));
        }
    }
}
