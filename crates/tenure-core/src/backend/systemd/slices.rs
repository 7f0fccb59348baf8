//! What systemd and the kernel say of a slice.

use std::io;
use std::path::PathBuf;

use serde::Serialize;

use super::manager::Manager;
use crate::backend::cgroup::{cgroupfs, controllers};
use crate::model::caps::Limits;
use crate::model::slice::SliceName;

#[derive(Debug, Serialize)]
pub struct Slice {
    pub name: SliceName,
    /// A unit file or a drop-in describes it.
    pub installed: bool,
    pub active: bool,
    pub killable: bool,
    /// What systemd was told. It accepts a cap that it can't enforce.
    pub configured: Limits,
    /// What the kernel holds. Unknown while the slice has no cgroup.
    pub limits: Option<Limits>,
    pub processes: usize,
    pub memory_bytes: Option<u64>,
}

/// `None` if the slice does not run, or its folder can't be seen from here.
pub(crate) fn cgroup_of(manager: &Manager, slice: &SliceName) -> io::Result<Option<PathBuf>> {
    let cgroup: String = manager.property(slice.as_str(), "Slice", "ControlGroup")?;
    Ok(cgroupfs::folder_of(&cgroup).filter(|folder| SliceName::of_cgroup(folder).as_ref() == Some(slice)))
}

pub fn describe(manager: &Manager, name: SliceName, killable: &[SliceName]) -> io::Result<Slice> {
    let cap = |key| manager.property::<u64>(name.as_str(), "Slice", key).map(|cap| (cap != u64::MAX).then_some(cap));
    let configured = Limits {
        memory_bytes: cap("MemoryMax")?,
        pids: cap("TasksMax")?,
        cpus: cap("CPUQuotaPerSecUSec")?.map(|micros| micros as f64 / 1e6),
    };
    let cgroup = cgroup_of(manager, &name)?;
    Ok(Slice {
        installed: manager.is_defined(&name)?,
        active: manager.is_active(&name)?,
        killable: name.is_killable(killable),
        configured,
        limits: cgroup.as_deref().map(controllers::limits),
        processes: cgroup.as_deref().map_or(0, |cgroup| cgroupfs::processes(cgroup).len()),
        memory_bytes: cgroup.and_then(|cgroup| controllers::number(&cgroup, "memory.current")),
        name,
    })
}
