//! Two hundred sessions with a service each.

use std::collections::HashSet;
use std::ops::Range;

use crate::measure::{Report, Target, race};
use crate::rig::Rig;
use crate::{Result, idle};

/// Callers that ask for a port at the same moment.
const AT_ONCE: usize = 20;

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let few = Rig::new(&rig.tenure)?;
    start(&few, 0..20)?;
    let mut ports = Vec::new();
    for first in (0..200).step_by(AT_ONCE) {
        ports.extend(start(rig, first..first + AT_ONCE)?);
    }
    let twice = ports.len() - ports.iter().collect::<HashSet<_>>().len();
    report.figure("ports given twice, of 200", twice as f64, "", Target::AtMost(0.0), "");
    let times = race(100, &mut [rig.tenure("ps --all"), few.tenure("ps --all")])?;
    report.ratio("ps --all: 200 sessions / 20", times[0], times[1], Target::AtMost(10.0));
    idle::report_wake_ups(report, &idle::guards(rig)?)
}

fn start(rig: &Rig, sessions: Range<usize>) -> Result<Vec<u64>> {
    let serve = |number| {
        rig.json(&format!("serve web --session s{number} --json -- FIXTURE listen 0")).ok()?["lease"]["port"].as_u64()
    };
    let ports: Option<Vec<u64>> = std::thread::scope(|scope| {
        let callers: Vec<_> = sessions.map(|number| scope.spawn(move || serve(number))).collect();
        callers.into_iter().map(|caller| caller.join().ok()?).collect()
    });
    Ok(ports.ok_or("a service did not start")?)
}
