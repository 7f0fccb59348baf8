//! Installing, listing and killing systemd slices.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, process, procfs};

use super::caller::Caller;
use super::config::killable_slices;
use super::sweep;
use crate::backend::cgroup::{self, cgroupfs};
use crate::backend::systemd::manager;
pub use crate::backend::systemd::manager::{Manager, is_booted, is_system};
use crate::backend::systemd::slices::cgroup_of;
pub use crate::backend::systemd::slices::{Slice, describe};
use crate::guard;
use crate::model::authority::Standing;
use crate::model::error::{Cannot, Error, Result};
use crate::model::record::Record;
use crate::model::slice::SliceName;
use crate::model::units::slice_units;
use crate::store::Store;
use crate::store::live::Live;

/// How long keepers have to record their own workloads before the rest is killed. Afterwards they have twice that.
const RECORD_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
pub struct UnitFile {
    pub name: SliceName,
    pub path: PathBuf,
    pub text: String,
    pub written: bool,
}

#[derive(Debug, Serialize)]
pub struct Killed {
    pub slice: SliceName,
    pub records: Vec<Record>,
    /// How many processes were in it that no workload of this state folder accounted for.
    pub others: usize,
    pub empty: bool,
}

fn connect() -> Result<Manager> {
    Manager::connect().cannot("use slices")
}

/// The standard slices, the killable ones, and all that run.
pub fn list() -> Result<Vec<Slice>> {
    let (manager, killable) = (connect()?, killable_slices()?);
    let running = manager.units(&["*.slice"]).cannot("list the slices")?.into_iter().filter(|unit| unit.active);
    let mut names: BTreeSet<SliceName> = running.filter_map(|unit| unit.name.parse().ok()).collect();
    names.extend(SliceName::standard().into_iter().chain(killable.iter().cloned()));
    names.into_iter().map(|name| describe(&manager, name, &killable).cannot("read a slice")).collect()
}

pub fn unit_folder() -> Result<PathBuf> {
    if manager::is_system() {
        return Ok("/etc/systemd/system".into());
    }
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let config = absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")));
    config.map(|config| config.join("systemd/user")).ok_or_else(|| Error::usage("HOME is not set to an absolute path"))
}

/// The standard slices' files for this machine. Nothing is written.
pub fn unit_files() -> Result<Vec<UnitFile>> {
    let folder = unit_folder()?;
    let file = |(name, text): (SliceName, _)| UnitFile { path: folder.join(name.as_str()), name, text, written: false };
    Ok(slice_units(process::online_cpus()).into_iter().map(file).collect())
}

/// Writes the files of the slices that nothing describes yet, and has the manager read them.
pub fn install() -> Result<Vec<UnitFile>> {
    let manager = Manager::connect().map_err(|why| {
        Error::system(format!("cannot install slices: {why}; --print shows the unit files")).caused_by(why)
    })?;
    let is_defined = |file: &UnitFile| manager.is_defined(&file.name).cannot(format_args!("look for {}", file.name));
    let mut files = unit_files()?;
    // Without a reload, systemd would still report a unit whose file has been removed.
    manager.reload().cannot("have systemd read its unit files")?;
    let mut is_stale = false;
    for file in &mut files {
        // A new file would also hide one of this name in a later folder of systemd's search path.
        if !is_defined(file)? {
            file.written = write_new(&file.path, &file.text).cannot(format_args!("write {}", file.path.display()))?;
            is_stale = true;
        }
    }
    if is_stale {
        manager.reload().cannot("have systemd read the new slices")?;
    }
    for file in &files {
        if !is_defined(file)? {
            let path = file.path.display();
            return Err(Error::system(format!(
                "systemd does not load {path}; `systemd-analyze unit-paths` says where it looks"
            )));
        }
    }
    Ok(files)
}

/// `false` if something is there already.
fn write_new(path: &Path, text: &str) -> io::Result<bool> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    match File::create_new(path) {
        Ok(mut file) => {
            if let Err(error) = file.write_all(text.as_bytes()) {
                fs::remove_file(path).log_failure();
                return Err(error);
            }
            Ok(true)
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

/// Kills all that is in a slice, with no grace. Workloads go first and through their keepers, which record it.
pub fn kill(caller: &Caller, slice: SliceName) -> Result<Killed> {
    let deny = |why: &str| Err(Error::denied(format!("cannot kill {slice}: {why}")));
    if caller.actor.standing != Standing::Operator || !caller.enclosing.is_empty() {
        return deny("only an operator may, from outside every workload and without TENURE_SESSION");
    }
    if !slice.is_killable(&killable_slices()?) {
        return deny("it is not listed as killable; `tenure slices list` shows which are");
    }
    let manager = connect()?;
    let action = format!("kill {slice}");
    let Some(cgroup) = cgroup_of(&manager, &slice).cannot(&action)? else {
        return match (manager.is_active(&slice).cannot(&action)?, manager.is_defined(&slice).cannot(&action)?) {
            (true, _) => Err(Error::unknown(format!("cannot {action}: its cgroup v2 folder can't be seen from here"))),
            (false, false) if !SliceName::standard().contains(&slice) => {
                Err(Error::failed(format!("there is no slice {slice}; `tenure slices list` shows them")))
            }
            (false, _) => Ok(Killed { slice, records: Vec::new(), others: 0, empty: true }),
        };
    };
    if cgroupfs::own().is_some_and(|own| own.starts_with(&cgroup)) {
        return deny("this command is in it; run it from a terminal outside");
    }

    // Agents that have filled the disk, or broken the state folder, must be killable all the same.
    let asked = caller.store().and_then(|store| Ok((store, stop_workloads(store, &cgroup)?)));

    let is_other = |pid: &i32| procfs::stat(*pid).is_some_and(|stat| !stat.dying && !stat.name.starts_with("tenure"));
    let others = cgroupfs::processes(&cgroup).into_iter().filter(is_other).count();
    let stopping = manager.begin_stop(&slice);
    let empty = cgroup::kill_all_in(&cgroup);
    stopping.cannot(format_args!("keep systemd from restarting what was in {slice}"))?;
    let unrecorded =
        |why: Error| Error::unknown(format!("{slice} was killed, but its records are not known: {why}")).caused_by(why);
    let (store, workloads) = asked.map_err(unrecorded)?;
    let mut records = Vec::new();
    for (live, early) in workloads {
        records.push(match early {
            Some(record) => record,
            None => guard::stop::await_record(store, &live, Some(2 * RECORD_TIMEOUT))?,
        });
    }
    Ok(Killed { records, slice, others, empty })
}

/// Stops the workloads in a slice's cgroup, and returns each with its record if that came within [`RECORD_TIMEOUT`]. A
/// keeper that is slow or stuck must not keep the slice from being killed.
fn stop_workloads(store: &Store, cgroup: &Path) -> Result<Vec<(Live, Option<Record>)>> {
    let members = cgroupfs::processes(cgroup);
    let is_inside = |live: &Live| {
        cgroupfs::locate(live).is_some_and(|own| own.starts_with(cgroup))
            || live.guards().any(|guard| members.contains(&guard.pid) && procfs::exists(guard))
    };
    let workloads: Vec<Live> = sweep::inventory(store)?.into_iter().map(|entry| entry.live).filter(is_inside).collect();
    for live in &workloads {
        guard::stop::ask_to_stop(store, live, Some(Duration::ZERO)).log_failure();
    }
    let deadline = clock::awake() + RECORD_TIMEOUT;
    let mut stopped = Vec::new();
    for live in workloads {
        let timeout = deadline.saturating_sub(clock::awake());
        let record = guard::stop::await_record(store, &live, Some(timeout)).log_failure();
        stopped.push((live, record));
    }
    Ok(stopped)
}

#[cfg(test)]
mod tests {
    use crate::model::caps::Limits;
    use serde_json::json;

    use super::*;

    /// The snapshots of the suite can't have these, which need systemd.
    #[test]
    fn the_json_keeps_its_fields() {
        let (name, caps) = (SliceName::agent(), Limits { memory_bytes: Some(1), pids: Some(2), cpus: Some(0.5) });
        let killed = Killed { slice: name.clone(), records: Vec::new(), others: 3, empty: true };
        assert_eq!(json!(killed), json!({"slice": "agent.slice", "records": [], "others": 3, "empty": true}));
        let slice = Slice {
            name,
            installed: true,
            active: false,
            killable: true,
            configured: caps,
            limits: None,
            processes: 4,
            memory_bytes: Some(5),
        };
        let expected = json!({
            "name": "agent.slice", "installed": true, "active": false, "killable": true, "limits": null,
            "configured": {"memory_bytes": 1, "pids": 2, "cpus": 0.5}, "processes": 4, "memory_bytes": 5,
        });
        assert_eq!(json!(slice), expected);
    }
}
