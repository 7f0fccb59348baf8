//! The CPU time and the memory that a process uses.

use std::fs;
use std::time::Duration;

use super::paths::{folder, read_short};
use crate::identity::Pid;
use crate::process_terms::Footprint;

/// The CPU time that a process has used itself, and its resident size in bytes.
pub fn consumption(pid: Pid) -> Option<(Duration, u64)> {
    let text = read_short(format!("{}/stat", folder(pid)?)).ok()?;
    let fields = std::str::from_utf8(text.rsplit(|byte| *byte == b')').next()?).ok()?;
    let field = |number: usize| fields.split_ascii_whitespace().nth(number - 3)?.parse::<u64>().ok();
    let milliseconds = (field(14)? + field(15)?) * 1000 / rustix::param::clock_ticks_per_second();
    Some((Duration::from_millis(milliseconds), field(24)? * rustix::param::page_size() as u64))
}

/// The sum of the figures on these lines of one of a process's files.
fn sum_of<const N: usize>(pid: Pid, file: &str, groups: [&[&str]; N]) -> Option<[u64; N]> {
    let bytes = fs::read(format!("{}/{file}", folder(pid)?)).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let figure = |key: &&str| {
        text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    Some(groups.map(|keys| keys.iter().filter_map(figure).sum()))
}

/// The memory is what is resident or swapped, with shared pages counted in full.
pub fn footprint(pid: Pid) -> Option<Footprint> {
    let [threads, kibibytes] = sum_of(pid, "status", [&["Threads:"], &["VmRSS:", "VmSwap:"]])?;
    Some(Footprint { threads, memory: kibibytes * 1024 })
}

/// Resident and swapped bytes, with each shared page divided among the processes that have it.
pub fn memory_share(pid: Pid) -> Option<u64> {
    sum_of(pid, "smaps_rollup", [&["Pss:", "SwapPss:"]]).map(|[kibibytes]| kibibytes * 1024)
}
