//! A cgroup on top of the subreaper. One write kills all of it, and it can be found after both guards have died.

pub(crate) mod cgroupfs;
pub(super) mod controllers;
mod driver;
mod kept;
pub(super) mod pending;
mod recover;
mod workload;

pub(super) use self::driver::{CgroupDriver, no_cgroup, publish_outside_tasks};
pub(super) use self::kept::split_off;
pub(crate) use self::recover::kill_all_in;
pub(super) use self::workload::Cgroup;
