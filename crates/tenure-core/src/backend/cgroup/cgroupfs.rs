//! The cgroup v2 file system. Tenure writes only to cgroups that it made.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tenure_sys::spawn::{Gated, Parent, Program};
use tenure_sys::{clock, fd, process, procfs};

use super::controllers;
use crate::backend::systemd::manager;
use crate::model::names::Id;
use crate::model::process::Pid;
use crate::plan::Plan;
use crate::store::live::{CgroupRef, Live};

/// A process stays in its cgroup for a moment after it has closed its files, or been reaped.
pub(crate) const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
const DEFAULT_MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// The name of a workload's cgroup.
pub(crate) fn name_for(id: &Id) -> String {
    format!("tenure-{id}")
}

/// The workload that a cgroup is named for.
pub(crate) fn workload_of(cgroup: &Path) -> Option<Id> {
    cgroup.file_name()?.to_str()?.strip_prefix("tenure-")?.parse().ok()
}

pub(super) fn has_our_name(cgroup: &Path) -> bool {
    cgroup.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"tenure-"))
}

/// The caller's cgroup, if Tenure may make others in it. The error says why not.
pub(crate) fn own_if_ours() -> io::Result<PathBuf> {
    let own = own().ok_or_else(|| io::Error::other("cgroup v2 is not mounted"))?;
    check_ours(&own).map(|()| own)
}

pub(crate) fn check_ours(cgroup: &Path) -> io::Result<()> {
    if !fd::may_write(&cgroup.join("cgroup.procs")) {
        return Err(io::Error::other(format!("this user may not write to {}", cgroup.display())));
    }
    if manager::is_booted() && !is_delegated(cgroup) {
        return Err(io::Error::other(format!("systemd manages {} and has not delegated it", cgroup.display())));
    }
    Ok(())
}

pub(crate) fn own() -> Option<PathBuf> {
    folder_of(&procfs::own_cgroup()?)
}

/// The folder of a cgroup as `/proc` and systemd name it.
pub(crate) fn folder_of(cgroup: &str) -> Option<PathBuf> {
    // A process that was moved above its cgroup namespace sees a path with "..".
    let relative = cgroup.strip_prefix('/').filter(|path| !path.starts_with(".."))?;
    // Only v2 has this file, and looking for it is quicker than reading the mount table.
    let is_v2 = |folder: &PathBuf| folder.join("cgroup.controllers").exists();
    DEFAULT_MOUNTS.iter().map(|mount| Path::new(mount).join(relative)).find(is_v2).or_else(|| {
        let mounts = procfs::mounts().into_iter().filter(|mount| mount.kind == "cgroup2");
        mounts.filter_map(|mount| Some(mount.point.join(Path::new(cgroup).strip_prefix(&mount.root).ok()?))).find(is_v2)
    })
}

/// How the kernel names the cgroup that `/proc` shows as `path`.
pub(crate) fn id_of(path: &str) -> Option<u64> {
    let mount = DEFAULT_MOUNTS.iter().find(|mount| Path::new(mount).join("cgroup.controllers").exists())?;
    let folder = fs::metadata(format!("{mount}{path}")).ok()?;
    // Such a path is outside this cgroup namespace.
    if path.contains("/..") { None } else { Some(folder.ino()) }
}

/// Only the nearest unit counts. A user's manager is itself delegated, but it manages the cgroups under it.
fn is_delegated(cgroup: &Path) -> bool {
    let is_unit = |folder: &&Path| {
        folder.extension().is_some_and(|kind| ["scope", "service", "slice"].iter().any(|unit| kind == *unit))
    };
    let Some(unit) = cgroup.ancestors().find(is_unit) else { return false };
    let marked = |name: &str| rustix::fs::getxattr(unit, name, &mut [0; 8]).is_ok();
    if controllers::is_our_scope(unit) || marked("user.delegate") {
        return true;
    }
    match transient_user_unit(unit) {
        Some(file) => asks_for_delegation(&file),
        None => marked("trusted.delegate"),
    }
}

/// The file in which a user's manager would describe this unit. In systemd 252 that manager marks no cgroup as
/// delegated, so only the file tells.
fn transient_user_unit(unit: &Path) -> Option<PathBuf> {
    let user = unit.parent()?.iter().find_map(|part| part.to_str()?.strip_prefix("user@")?.strip_suffix(".service"))?;
    Some(Path::new(&format!("/run/user/{user}/systemd/transient")).join(unit.file_name()?))
}

fn asks_for_delegation(unit_file: &Path) -> bool {
    procfs::read_short(unit_file)
        .is_ok_and(|text| text.split(|byte| *byte == b'\n').any(|line| line == b"Delegate=yes"))
}

/// The folder of a recorded cgroup, if that very cgroup is still there.
pub(crate) fn locate(live: &Live) -> Option<&Path> {
    look_for(live).ok()?
}

/// Like [`locate`], but a cgroup that can't be examined is an error, and is not taken to be gone.
pub(crate) fn look_for(live: &Live) -> io::Result<Option<&Path>> {
    let Some(CgroupRef { path, id: Some(id), .. }) = &live.cgroup else { return Ok(None) };
    if !live.realm.same_boot(procfs::realm()) {
        return Ok(None);
    }
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => Ok((found?.ino() == *id).then_some(Path::new(path))),
    }
}

/// Where a lease goes so that the end of no enclosing task touches it: beside the outermost, and
/// still inside the session unless it is `shared`. `None` if the caller is in no task's cgroup.
pub(crate) fn lease_parent(enclosing: &[Live], shared: bool) -> Option<PathBuf> {
    let tasks = enclosing.iter().take_while(|live| shared || !live.owns_session);
    // On a full disk a task's state stays as it was first written, before its cgroup had an id.
    let found = tasks.filter_map(|live| locate(live).or_else(|| unconfirmed(live).filter(|cgroup| cgroup.exists())));
    found.last()?.parent().map(Path::to_path_buf)
}

/// [`lease_parent`] for a service. `None` for a task, and for a service in the foreground.
pub(crate) fn service_parent(plan: &Plan) -> Option<PathBuf> {
    if !plan.spec.is_detached() {
        return None;
    }
    lease_parent(&plan.enclosing, plan.outlives_callers_session())
}

/// Where the cgroup was to be made, if its id was never recorded.
pub(crate) fn unconfirmed(live: &Live) -> Option<&Path> {
    live.cgroup.as_ref().filter(|cgroup| cgroup.id.is_none()).map(|cgroup| Path::new(&cgroup.path))
}

pub(crate) fn write(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    File::options().write(true).open(cgroup.join(file))?.write_all(value.as_bytes())
}

/// A `pid` of 0 means this process.
pub(crate) fn move_into(cgroup: &Path, pid: Pid) -> io::Result<()> {
    write(cgroup, "cgroup.procs", &pid.to_string())
}

/// Spawns into a cgroup, which is given by its path and as an open folder. `put` moves a process that could not be
/// born inside.
pub(crate) fn spawn_into(
    path: &Path,
    folder: &File,
    program: &Program,
    parent: Parent,
    put: impl FnOnce(&Path, Pid) -> io::Result<()>,
) -> io::Result<Gated> {
    if let Ok(gated) = program.spawn(parent, Some(folder.as_fd())) {
        return Ok(gated);
    }
    // There is no `clone3` before Linux 5.7, or under some seccomp filters. Moving a process costs milliseconds.
    let gated = program.spawn(parent, None)?;
    put(path, gated.pid).inspect_err(|_| process::end_child(gated.pid))?;
    Ok(gated)
}

pub(crate) fn kill(cgroup: &Path) -> io::Result<()> {
    write(cgroup, "cgroup.kill", "1")
}

fn children(cgroup: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(cgroup) else { return Vec::new() };
    let entries = entries.flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}

/// The processes in a cgroup and under it that this PID namespace can see.
pub(crate) fn processes(cgroup: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let own = listed.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid > 0);
    own.chain(children(cgroup).iter().flat_map(|child| processes(child))).collect()
}

/// Counts processes of every PID namespace. A cgroup that has been removed has none.
pub(crate) fn is_populated(cgroup: &Path) -> bool {
    procfs::read_short(cgroup.join("cgroup.events"))
        .map_or_else(|_| cgroup.exists(), |text| !text.starts_with(b"populated 0"))
}

/// The kernel refuses to remove a cgroup that holds a process, so `true` proves that it was empty.
fn remove(cgroup: &Path) -> bool {
    let removed = || fs::remove_dir(cgroup).map_or_else(|error| error.kind() == io::ErrorKind::NotFound, |()| true);
    if removed() {
        return true;
    }
    let mut has_children = false;
    for child in children(cgroup) {
        if !remove(&child) {
            has_children = true;
        }
    }
    !has_children && removed()
}

/// Polls, because the kernel holds back a change of `cgroup.events` for up to 10 ms.
pub(crate) fn remove_when_empty(cgroup: &Path, timeout: Duration) -> bool {
    let deadline = clock::awake() + timeout;
    let mut pause = Duration::from_micros(50);
    while !remove(cgroup) {
        if clock::awake() >= deadline {
            return false;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    true
}
