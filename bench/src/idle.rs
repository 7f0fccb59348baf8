//! What a workload costs while nothing happens.

use std::fs;
use std::time::Duration;

use crate::Result;
use crate::measure::{Report, Target};
use crate::rig::{Rig, number_in_proc, start_until_ready};

const REST: Duration = Duration::from_secs(3);

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let mut run = start_until_ready(&mut rig.tenure("run --timeout 1h -- FIXTURE sleepers 0 apart"))?;
    let guards = guards(rig)?;
    report_wake_ups(report, &guards)?;
    // The witness shares front's memory, and would count it twice.
    let owners = guards
        .iter()
        .filter(|pid| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| !name.contains("witness")));
    let memory: u64 = owners.map(|pid| number_in_proc(pid, "smaps_rollup", "Pss_Anon:")).sum::<Result<_>>()?;
    report.figure("Pss_Anon of front and keeper", memory as f64, "kB", Target::AtMost(600.0), "");
    run.wait()?;
    Ok(())
}

/// Every process that runs Tenure's executable in the rig's folder.
pub fn guards(rig: &Rig) -> Result<Vec<u32>> {
    let folder = fs::canonicalize(rig.folder.path())?;
    let links = |pid: &u32, name: &str, to: &std::path::Path| {
        fs::read_link(format!("/proc/{pid}/{name}")).is_ok_and(|found| found == to)
    };
    let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let guards: Vec<u32> = pids.filter(|pid| links(pid, "exe", &rig.tenure) && links(pid, "cwd", &folder)).collect();
    if guards.len() < 2 { Err("Tenure's processes were not found".into()) } else { Ok(guards) }
}

pub fn report_wake_ups(report: &mut Report, pids: &[u32]) -> Result {
    let switches = || {
        let counts = pids.iter().flat_map(|pid| {
            ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"].map(|key| number_in_proc(pid, "status", key))
        });
        counts.sum::<Result<u64>>()
    };
    std::thread::sleep(REST / 10);
    let before = switches()?;
    std::thread::sleep(REST);
    report.figure(
        &format!("wake-ups of {} guard processes in {REST:?}", pids.len()),
        (switches()? - before) as f64,
        "",
        Target::AtMost(0.0),
        "",
    );
    Ok(())
}
