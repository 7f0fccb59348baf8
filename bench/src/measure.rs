//! Timing, and the lines that are printed.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::Result;

pub fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort_unstable();
    samples[samples.len() / 2]
}

pub fn time(command: &mut Command) -> Result<Duration> {
    let began = Instant::now();
    let status = command.stdout(Stdio::null()).status()?;
    if status.success() { Ok(began.elapsed()) } else { Err(format!("{command:?} ended with {status}").into()) }
}

/// The median time of each command. They take turns, so that a slow moment hits them all.
pub fn race(rounds: usize, commands: &mut [Command]) -> Result<Vec<Duration>> {
    let warm_up = rounds / 10;
    let mut samples = vec![Vec::new(); commands.len()];
    for round in 0..warm_up + rounds {
        // Every other round is reversed, since a command pays for the kernel's deferred clean-up of the one before it.
        let mut order: Vec<_> = (0..commands.len()).collect();
        if round % 2 == 1 {
            order.reverse();
        }
        for index in order {
            let took = time(&mut commands[index])?;
            if round >= warm_up {
                samples[index].push(took);
            }
        }
    }
    Ok(samples.into_iter().map(median).collect())
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// Shown for comparison only.
    None,
}

#[derive(Default)]
pub struct Report {
    missed: usize,
}

impl Report {
    pub fn all_met(&self) -> bool {
        self.missed == 0
    }

    pub fn figure(&mut self, what: &str, value: f64, unit: &str, target: Target, detail: &str) {
        let (met, goal) = match target {
            Target::AtMost(limit) => (value <= limit, format!("at most {limit}")),
            Target::AtLeast(limit) => (value >= limit, format!("at least {limit}")),
            Target::None => (true, String::new()),
        };
        self.missed += usize::from(!met);
        let verdict = if goal.is_empty() { goal } else { format!("{} ({goal})", if met { "ok" } else { "MISSED" }) };
        println!("  {what:<62} {value:>8.2} {unit:<3} {verdict:<22} {detail}");
    }

    pub fn ratio(&mut self, what: &str, time: Duration, peer: Duration, target: Target) {
        self.figure(what, time.div_duration_f64(peer), "x", target, &format!("{time:.2?} / {peer:.2?}"));
    }

    pub fn skipped(&self, what: &str, why: &str) {
        println!("  {what:<62} skipped: {why}");
    }
}
