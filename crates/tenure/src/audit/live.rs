//! Reading the running machine: processes from `/proc`, workloads from the state folder, the rest from systemd.

use std::io;
use std::time::{Duration, SystemTime};

use tenure_core::api::caller::Caller;
use tenure_core::api::shim::Places;
use tenure_core::api::slices::Manager;
use tenure_core::api::{list, slices};
use tenure_core::model::caps::Cap;
use tenure_core::model::error::Result;
use tenure_core::model::process::Pid;
use tenure_core::model::record::Record;
use tenure_core::model::slice::SliceName;
use tenure_core::model::text::shell_word;
use tenure_core::model::time::Timestamp;
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use super::machine;
use super::rules::{Finding, Kind, Rules, Verdict, unread};
use super::snapshot::{Machine, Process, Transient, Workload};

const SEE_DOCTOR: &str = "see `tenure doctor`";

pub(super) fn inspect(caller: &Caller, rules: &Rules) -> Vec<Finding> {
    let (mut findings, mut machine) = (Vec::new(), Machine::default());
    // Workloads are listed both before and after the processes, so that a guard which starts or ends meanwhile is still
    // recognised.
    let earlier = workloads(caller, false).log_failure().unwrap_or_default();
    machine.processes = procfs::all_pids().into_iter().filter_map(process).map(|it| (it.pid, it)).collect();
    match workloads(caller, true) {
        Ok(later) => machine.workloads = earlier.into_iter().chain(later).collect(),
        Err(error) => findings.push(unread("the state folder", error, SEE_DOCTOR)),
    }
    if procfs::own_cgroup().is_none_or(|own| !own.contains(".slice/")) {
        findings.push(unread("cgroups", "systemd's cgroup v2 hierarchy can't be seen from here", SEE_DOCTOR));
    }
    if procfs::stat(1).is_some_and(|first| first.name != "systemd") {
        findings.push(unread("processes", "this PID namespace hides the machine's", "audit from outside the sandbox"));
    }
    let asked = Manager::connect().and_then(|manager| {
        findings.extend(uncapped_slices(&manager, rules)?);
        findings.extend(shims(&manager)?);
        transient_services(&manager)
    });
    match asked {
        Ok(transient) => machine.transient = transient,
        Err(error) => findings.push(unread("systemd", error, SEE_DOCTOR)),
    }
    findings.extend(machine::judge(&machine, rules));
    findings
}

/// Returns `None` for a process that has gone or is another user's. That holds for root too, although its manager is
/// the system's.
fn process(pid: Pid) -> Option<Process> {
    let stat = procfs::stat(pid).filter(|stat| !stat.dying && procfs::real_user(pid) == Some(tenure_sys::user_id()))?;
    let process = Process {
        pid,
        parent: stat.parent,
        start: stat.identity.start,
        name: stat.name,
        arguments: procfs::arguments(pid),
        cgroup: procfs::cgroup_of(pid)?,
        has_terminal: stat.has_terminal,
        mark: procfs::variable(pid, "TENURE_WORKLOAD").and_then(|id| id.parse().ok()),
    };
    procfs::exists(stat.identity).then_some(process)
}

fn workloads(caller: &Caller, with_ended: bool) -> Result<Vec<Workload>> {
    let describe = |record: &Record, guards| Workload {
        id: record.id.clone(),
        title: record.title().into(),
        slice: record.containment.slice.as_ref().and_then(|slice| slice.parse().ok()),
        degraded: record.containment.unenforced.iter().any(|what| what == "slice"),
        guards,
        nested: record.parent.is_some(),
        command: record.command.join(" "),
        started: record.started,
        ended: record.ended,
    };
    let mut found = Vec::new();
    for listed in list::guarded(caller)? {
        found.push(describe(&listed.record, listed.guards));
    }
    if with_ended {
        list::each_recent(caller, |record| found.push(describe(&record, Vec::new())))?;
    }
    Ok(found)
}

fn uncapped_slices(manager: &Manager, rules: &Rules) -> io::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let is_top = |name: &&SliceName| !rules.killable.iter().any(|outer| outer != *name && name.is_within(outer));
    for name in rules.killable.iter().filter(is_top) {
        let slice = slices::describe(manager, name.clone(), &rules.killable)?;
        let held = slice.limits.unwrap_or(slice.configured);
        let lost: Vec<_> = slice.configured.caps().filter(|cap| !held.has(*cap)).map(Cap::name).collect();
        let (reason, fix) = if !lost.is_empty() {
            (format!("the kernel does not hold its cap on {}", lost.join(", ")), SEE_DOCTOR.into())
        } else if !held.is_empty() {
            continue;
        } else if slice.installed || (slice.active && !SliceName::standard().contains(name)) {
            let user = if slices::is_system() { "" } else { " --user" };
            ("it has no caps".into(), format!("systemctl{user} set-property {name} MemoryMax=50% TasksMax=15%"))
        } else if slice.active || *name == SliceName::agent() {
            // agent.slice counts even while it is inactive, because every scope that names no other slice goes there.
            ("it is not installed, so systemd makes it with no caps".into(), "run `tenure slices install`".into())
        } else {
            continue;
        };
        findings.push(Verdict::Escape.of(Kind::SliceWithoutCaps, name, reason, fix));
    }
    Ok(findings)
}

/// Services, and desktop programs, get their `PATH` from the manager and not from a shell's profile.
fn shims(manager: &Manager) -> io::Result<Option<Finding>> {
    let Ok(places) = Places::find() else { return Ok(None) };
    if places.installed().map_err(io::Error::other)?.is_empty() {
        return Ok(None);
    }
    let is_there =
        manager.environment()?.iter().filter_map(|it| it.strip_prefix("PATH=")).any(|path| places.is_on(path));
    if is_there {
        return Ok(None);
    }
    let folder = places.folder.to_string_lossy();
    let fix = if slices::is_system() {
        "add it to PATH in DefaultEnvironment= of /etc/systemd/system.conf".into()
    } else {
        format!(
            "put PATH={}:$PATH in ~/.config/environment.d/tenure.conf, and run `systemctl --user daemon-reload`",
            shell_word(&folder)
        )
    };
    let reason = "it is not on the PATH of systemd's manager, so what that starts goes round the shims";
    Ok(Some(Verdict::Escape.of(Kind::ShimsNotOnPath, &folder, reason, fix)))
}

fn transient_services(manager: &Manager) -> io::Result<Vec<Transient>> {
    let default_slice = if slices::is_system() { "system.slice" } else { "app.slice" };
    let folder = if slices::is_system() { "/run".into() } else { format!("/run/user/{}", tenure_sys::user_id()) };
    // A desktop starts each application, and the bus each of its services, as a transient unit.
    let is_desktops = |name: &str| name.starts_with("app-") || name.starts_with("dbus-");
    let mut found = Vec::new();
    for unit in manager.units(&["*.service"])?.into_iter().filter(|unit| !is_desktops(&unit.name)) {
        // Asking for each unit's properties would take a call for each of hundreds.
        let is_transient = std::path::Path::new(&folder).join("systemd/transient").join(&unit.name).exists();
        if is_transient && manager.property::<String>(&unit.name, "Service", "Slice")? == default_slice {
            let micros = manager.property(&unit.name, "Unit", "InactiveExitTimestamp")?;
            let started = Timestamp::at(SystemTime::UNIX_EPOCH + Duration::from_micros(micros));
            let description = manager.property(&unit.name, "Unit", "Description")?;
            found.push(Transient { unit: unit.name, description, started });
        }
    }
    Ok(found)
}
