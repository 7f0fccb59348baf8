//! The `memory`, `pids` and `cpu` controllers. A cap counts only once it has been read back.

use std::fs;
use std::path::{Path, PathBuf};

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use super::cgroupfs::{self, has_our_name};
use crate::backend::cap_counts::CapCounts;
use crate::model::caps::{Cap, Limits};

/// A capped cgroup holds no process itself, so that it can have capped children. This child holds the command.
pub(crate) const LEAF: &str = "command";
const CPU_PERIOD_MICROS: f64 = 100_000.0;

pub(crate) fn controller(cap: Cap) -> &'static str {
    match cap {
        Cap::Memory => "memory",
        Cap::Pids => "pids",
        Cap::Cpus => "cpu",
    }
}

fn text(cgroup: &Path, file: &str) -> Option<String> {
    String::from_utf8(procfs::read_short(cgroup.join(file)).ok()?).ok()
}

/// `None` also for `max`.
pub(crate) fn number(cgroup: &Path, file: &str) -> Option<u64> {
    text(cgroup, file)?.trim().parse().ok()
}

/// The number on the line that starts with `key`, which includes its space.
pub(crate) fn keyed_number(cgroup: &Path, file: &str, key: &str) -> Option<u64> {
    text(cgroup, file)?.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

fn lists(cgroup: &Path, file: &str, cap: Cap) -> bool {
    text(cgroup, file).is_some_and(|names| names.split_whitespace().any(|name| name == controller(cap)))
}

/// The caps of this very cgroup, as the kernel has them.
pub(crate) fn limits(cgroup: &Path) -> Limits {
    let cpus = text(cgroup, "cpu.max").and_then(|text| {
        let (quota, period) = text.trim().split_once(' ')?;
        Some(quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?)
    });
    Limits { memory_bytes: number(cgroup, "memory.max"), pids: number(cgroup, "pids.max"), cpus }
}

pub(super) fn is_our_scope(cgroup: &Path) -> bool {
    has_our_name(cgroup) && cgroup.extension().is_some_and(|kind| kind == "scope")
}

fn is_capped_workload(cgroup: &Path) -> bool {
    has_our_name(cgroup) && cgroup.join(LEAF).is_dir()
}

/// Whether Tenure starts processes in this cgroup. If so, it must never enable controllers for its children.
fn is_our_leaf(cgroup: &Path) -> bool {
    if has_our_name(cgroup) {
        !is_our_scope(cgroup) && !is_capped_workload(cgroup)
    } else {
        cgroup.parent().is_some_and(has_our_name)
    }
}

/// Whether this is in a workload that has caps or a slice. A new scope would leave them.
pub(crate) fn is_under_caps(cgroup: &Path) -> bool {
    cgroup.ancestors().any(|folder| is_our_scope(folder) || is_capped_workload(folder))
}

/// The kernel gives controllers only to the children of a cgroup that holds no process. The root, which has no
/// `cgroup.type`, is exempt.
fn is_vacant(cgroup: &Path) -> bool {
    text(cgroup, "cgroup.procs").is_some_and(|pids| pids.is_empty() || !cgroup.join("cgroup.type").exists())
}

/// Whether this process is all that keeps a cgroup from being vacant, as a container's command is.
pub(crate) fn holds_only_us(cgroup: &Path) -> bool {
    !is_our_leaf(cgroup) && text(cgroup, "cgroup.procs").is_some_and(|pids| pids == format!("{}\n", std::process::id()))
}

/// Where a capped cgroup can be made: the nearest vacant one from `start` upwards. The search never leaves a cgroup
/// that has a cap, and leaves at most one that Tenure did not make.
pub(crate) fn vacant_parent(start: &Path) -> Option<PathBuf> {
    let mut foreign = 0;
    for folder in start.ancestors().take_while(|folder| cgroupfs::check_ours(folder).is_ok()) {
        if !is_our_leaf(folder) {
            if is_vacant(folder) {
                return Some(folder.to_path_buf());
            }
            foreign += 1;
        }
        if foreign > 1 || !limits(folder).is_empty() {
            break;
        }
    }
    None
}

/// Whether the children of `parent` can have this cap.
pub(crate) fn offers(parent: &Path, cap: Cap) -> bool {
    lists(parent, "cgroup.controllers", cap)
        || (is_capped_workload(parent) && parent.parent().is_some_and(|outer| offers(outer, cap)))
}

/// Enables a controller. That is done only on demand, because it changes how the kernel treats every child of `parent`.
pub(super) fn enable(parent: &Path, cap: Cap) {
    // With processes in `parent`, `pids` and `cpu` would be accepted and make its children unusable.
    if lists(parent, "cgroup.subtree_control", cap) || !offers(parent, cap) || !is_vacant(parent) {
        return;
    }
    if let Some(outer) = parent.parent()
        && is_capped_workload(parent)
    {
        enable(outer, cap);
    }
    // If this fails, the cap is missing when it is read back, and that is reported.
    cgroupfs::write(parent, "cgroup.subtree_control", &format!("+{}", controller(cap))).log_failure();
}

/// Returns the caps that the kernel now holds.
pub(super) fn apply(cgroup: &Path, wanted: Limits) -> Limits {
    let set = |file: &str, value: &str| cgroupfs::write(cgroup, file, value).log_failure().is_some();
    if let Some(bytes) = wanted.memory_bytes {
        set("memory.max", &bytes.to_string());
    }
    if let Some(pids) = wanted.pids {
        set("pids.max", &pids.to_string());
    }
    if let Some(cpus) = wanted.cpus {
        set("cpu.max", &format!("{:.0} {CPU_PERIOD_MICROS}", cpus * CPU_PERIOD_MICROS));
    }
    // v2 has no cap on the sum of memory and swap, so the whole of it goes to memory.
    let counts_swap = || set("memory.swap.max", "0") || !has_swap();
    limits(cgroup).only(|cap| wanted.has(cap) && (cap != Cap::Memory || counts_swap()))
}

pub(crate) fn has_swap() -> bool {
    fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() > 1)
}

pub(crate) fn cap_counts(cgroup: &Path) -> CapCounts {
    let count = |cgroup: &Path, file: &str, key: &str| keyed_number(cgroup, file, key).unwrap_or(0);
    let leaf = cgroup.join(LEAF);
    // An event is counted in the nearest cgroup that has the controller, and the leaf may get it at any time.
    CapCounts {
        at_cap: count(cgroup, "memory.events.local", "oom "),
        killed: count(cgroup, "memory.events", "oom_kill "),
        own_killed: count(cgroup, "memory.events.local", "oom_kill ") + count(&leaf, "memory.events", "oom_kill "),
        forks: count(cgroup, "pids.events", "max ") + count(&leaf, "pids.events", "max "),
    }
}

/// systemd-oomd kills with an ordinary signal, which the kernel does not count. Just before that, it raises a count on
/// the cgroup that it has chosen.
pub(super) fn kills_by_oomd(cgroup: &fs::File) -> u64 {
    let mut digits = [0; 20];
    let length = rustix::fs::fgetxattr(cgroup, "user.oomd_ooms", &mut digits).unwrap_or(0);
    String::from_utf8_lossy(&digits[..length]).parse::<u32>().map_or(0, u64::from)
}
