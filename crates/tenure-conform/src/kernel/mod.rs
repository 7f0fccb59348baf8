//! What the kernel says about processes, sockets and cgroups.

pub mod procs;
pub mod sockets;

use std::path::Path;
use std::{fs, io};

/// Whether a cgroup, named as in `/proc/PID/cgroup`, still exists.
pub fn cgroup_exists(cgroup: &str) -> io::Result<bool> {
    if cgroup.split('/').any(|part| part == "..") {
        return Err(io::Error::other("it is outside the observer's cgroup namespace"));
    }
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let mount = mounts.lines().filter(|line| line.contains(" - cgroup2 ")).find_map(|line| {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [_, _, _, root, mount, ..] => Some(Path::new(mount).join(Path::new(cgroup).strip_prefix(root).ok()?)),
            _ => None,
        }
    });
    mount.ok_or_else(|| io::Error::other("no cgroup v2 mount shows it"))?.try_exists()
}

/// How many descriptors a process has open; none if it has ended.
pub fn open_descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}

#[test]
fn a_cgroup_that_is_out_of_sight_is_not_called_gone() {
    assert!(cgroup_exists("/../another.scope").is_err_and(|why| why.to_string().contains("namespace")));
}
