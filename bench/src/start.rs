//! The cost of wrapping a command that does nothing.

use crate::Result;
use crate::measure::{Report, Target, race};
use crate::rig::{Rig, installed};

const ROUNDS: usize = 2000;

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let timeout = installed("timeout").ok_or("GNU timeout is not installed")?;
    let mut rows = vec![
        (format!("run -- /bin/true ({})", rig.backends()?[0]), rig.tenure("run -- /bin/true"), Target::AtMost(1.25)),
        ("run --timeout 10 -- /bin/true".into(), rig.tenure("run --timeout 10 -- /bin/true"), Target::None),
        (
            "run --backend subreaper -- /bin/true".into(),
            rig.tenure("run --backend subreaper -- /bin/true"),
            Target::None,
        ),
    ];
    if let Some(packaged) = std::env::var_os("TENURE_BENCH_INSTALLED") {
        rows.push((
            "run -- /bin/true, from `cargo install`".into(),
            rig.command(packaged, "run -- /bin/true"),
            Target::None,
        ));
    }
    rows.extend(
        installed("tini")
            .map(|tini| ("tini -s -- /bin/true".into(), rig.command(tini, "-s -- /bin/true"), Target::None)),
    );
    for (what, command, target) in rows {
        let times = race(ROUNDS, &mut [command, rig.command(&timeout, "10 /bin/true")])?;
        report.ratio(&format!("{what} / timeout"), times[0], times[1], target);
    }
    Ok(())
}
