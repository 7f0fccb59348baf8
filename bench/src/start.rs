//! The cost of wrapping a command that does nothing, for one caller and for many.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::Result;
use crate::measure::{Report, Target, median, race, time};
use crate::rig::{Rig, installed};

const ROUNDS: usize = 2000;
const CALLERS: usize = 16;
const RUNS_EACH: usize = 50;
const TURNS: usize = 9;

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let timeout = installed("timeout").ok_or("GNU timeout is not installed")?;
    let peer = || rig.command(&timeout, "10 /bin/true");
    let plain = || rig.tenure("run -- /bin/true");
    let mut rows = vec![(format!("run -- /bin/true ({})", rig.backends()?[0]), plain(), Target::AtMost(1.0))];
    for words in ["run --timeout 10 -- /bin/true", "run --backend subreaper -- /bin/true"] {
        rows.push((words.into(), rig.tenure(words), Target::None));
    }
    if let Some(packaged) = std::env::var_os("TENURE_BENCH_INSTALLED") {
        let command = rig.command(packaged, "run -- /bin/true");
        rows.push(("run -- /bin/true, from `cargo install`".into(), command, Target::None));
    }
    for (what, command, target) in rows {
        let times = race(ROUNDS, &mut [command, peer()])?;
        report.ratio(&format!("{what} / timeout"), times[0], times[1], target);
    }

    let turns = (0..TURNS).map(|_| Ok((crowd(&plain)?, crowd(&peer)?)));
    let (ours, peers) = turns.collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let what = format!("runs a second from {CALLERS} callers / timeout's");
    report.ratio(&what, median(peers), median(ours), Target::AtLeast(0.9));
    Ok(())
}

/// The time that all the callers take together.
fn crowd(command: &(dyn Fn() -> Command + Sync)) -> Result<Duration> {
    let caller = || (0..RUNS_EACH).try_for_each(|_| time(&mut command()).map(drop)).map_err(|error| error.to_string());
    let began = Instant::now();
    std::thread::scope(|scope| {
        let callers: Vec<_> = (0..CALLERS).map(|_| scope.spawn(caller)).collect();
        callers.into_iter().try_for_each(|caller| caller.join().map_err(|_| "a caller panicked")?)
    })?;
    Ok(began.elapsed())
}
