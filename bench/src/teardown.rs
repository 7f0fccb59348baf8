//! Ending many descendants, each in an OS session of its own, against one `killpg` of as many.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process_group, set_child_subreaper, wait};

use crate::Result;
use crate::measure::{Report, Target, median};
use crate::rig::{Rig, start_until_ready};

const ROUNDS: usize = 5;

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    set_child_subreaper(Some(getpid()))?;
    for backend in rig.backends()? {
        let mut each = Vec::new();
        for count in [100, 1000, 3000] {
            let pairs = (0..ROUNDS).map(|_| Ok((by_tenure(rig, backend, count)?, by_killpg(rig, count)?)));
            let (ours, peers) = pairs.collect::<Result<(Vec<_>, Vec<_>)>>()?;
            let ours = median(ours);
            report.ratio(
                &format!("{count} descendants ({backend}) / killpg"),
                ours,
                median(peers),
                if count == 1000 { Target::AtMost(1.5) } else { Target::None },
            );
            each.push(ours / count);
        }
        report.ratio(
            &format!("time for each of 3000 / each of 100 ({backend})"),
            each[2],
            each[0],
            Target::AtMost(1.5),
        );
    }
    Ok(set_child_subreaper(None)?)
}

/// From the command's cue to exit until `run` has returned.
fn by_tenure(rig: &Rig, backend: &str, count: u32) -> Result<Duration> {
    let mut run = start_until_ready(
        &mut rig.tenure(&format!("run --quiet --backend {backend} -- FIXTURE sleepers {count} apart")),
    )?;
    let began = Instant::now();
    run.wait()?;
    let took = began.elapsed();
    let ended = &rig.json("history --limit 1 --json")?[0]["cleanup"]["ended_count"];
    if *ended == count { Ok(took) } else { Err(format!("{ended} of {count} were ended").into()) }
}

/// From the signal until every process has been reaped.
fn by_killpg(rig: &Rig, count: u32) -> Result<Duration> {
    let leader = start_until_ready(&mut rig.fixture(&format!("sleepers {count} together"))?)?;
    let began = Instant::now();
    kill_process_group(Pid::from_child(&leader), Signal::KILL)?;
    for _ in 0..=count {
        wait(WaitOptions::empty())?;
    }
    Ok(began.elapsed())
}
