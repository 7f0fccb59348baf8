//! One session of the soak, under `tenure session run`. It looks for leaks before the session's end can hide them.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::Value;

use super::{Bystander, CGROUP_VARIABLE, Counts, ROUNDS_VARIABLE, SIGNALS, add, folders_below};
use crate::Result;
use crate::rig::{number_in_proc, word_in_proc};

/// Each round has one lease and this many runs.
const RUNS_IN_A_ROUND: usize = 25;
const ROUNDS: usize = 625;
const FAILED: &str = "commands that failed without a kill";

struct Session<'a> {
    tenure: &'a str,
    random: u64,
    counts: Counts,
}

pub fn work(tenure: &str, seed: u64) -> Result<Counts> {
    let mut session = Session { tenure, random: seed, counts: Counts::from([(FAILED.into(), 0.0)]) };
    // It lives through the whole soak, and is renewed and restarted in every round.
    let (_, anchor) = session.serve("anchor")?;
    let keeper = parent(std::process::id().cast_signed())?;
    let guards = [keeper, parent(keeper)?, anchor, parent(anchor)?];
    let own_cgroup = std::env::var_os(CGROUP_VARIABLE)
        .map(|soak| Path::new(&soak).join(format!("tenure-{}", std::env::var("TENURE_WORKLOAD").unwrap_or_default())));
    let cgroups = || own_cgroup.as_deref().map_or(0, |cgroup| folders_below(cgroup).len()) as f64;
    let (descriptors_before, memory_before, cgroups_before) = (descriptors(&guards)?, memory(&guards)?, cgroups());
    let bystander = Bystander::beside_caller()?;

    for _ in 0..std::env::var(ROUNDS_VARIABLE).map_or(Ok(ROUNDS), |rounds| rounds.parse())? {
        (0..RUNS_IN_A_ROUND).try_for_each(|_| session.run())?;
        session.lease()?;
        session.expect("renew anchor --ttl 1h", &[0])?;
        session.expect("restart anchor", &[0])?;
    }

    // Every orphan of the session comes to its keeper, whose own children are this process and the anchor's front.
    let left = || children(keeper).len() as f64 - 2.0;
    for _ in 0..100 {
        let was_calm = left() == 0.0;
        session.expect("sweep", &[0])?;
        if was_calm {
            break;
        }
        sleep(Duration::from_millis(100));
    }
    let mut counts = session.counts;
    add(&mut counts, SIGNALS, bystander.signals()?.into());
    add(&mut counts, "processes left", left());
    add(&mut counts, "cgroups left", cgroups() - cgroups_before);
    add(&mut counts, "descriptors gained by long-lived guards", descriptors(&guards)? - descriptors_before);
    add(&mut counts, "kB of memory gained by long-lived guards, in all", memory(&guards)? - memory_before);
    Ok(counts)
}

impl Session<'_> {
    fn below(&mut self, bound: u64) -> u64 {
        // Knuth's linear congruential generator, whose high bits will do here.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) % bound
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(self.tenure);
        command.args(words.split(' ')).stdin(Stdio::null());
        command
    }

    fn check(&mut self, mut command: Command, codes: &[i32]) -> Result<Value> {
        let output = command.output()?;
        if !output.status.code().is_some_and(|code| codes.contains(&code)) {
            eprintln!("{command:?} ended with {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
            add(&mut self.counts, FAILED, 1.0);
        }
        Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
    }

    fn expect(&mut self, words: &str, codes: &[i32]) -> Result<Value> {
        self.check(self.command(words), codes)
    }

    fn run(&mut self) -> Result {
        add(&mut self.counts, "runs", 1.0);
        match self.below(100) {
            0..2 => return self.run_and_kill(),
            2..4 => self.expect("run --timeout 2ms -- sleep 3000", &[124]),
            4..10 => self.expect("run -- setsid --fork sleep 3000", &[0]),
            10..12 => self.expect("run --attempts 2 --backoff 0 -- false", &[1]),
            _ => self.expect("run -- true", &[0]),
        }
        .map(drop)
    }

    /// The kill comes at any time from before the start until the command sleeps.
    fn run_and_kill(&mut self) -> Result {
        let mut front = self.command("run -- sleep 3000").stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let scale = 100 << self.below(11);
        sleep(Duration::from_micros(self.below(scale)));
        let pid = front.id().cast_signed();
        self.kill(pid, children(pid).first().copied())?;
        front.wait()?;
        Ok(())
    }

    fn kill(&mut self, front: i32, keeper: Option<i32>) -> Result {
        add(&mut self.counts, "kills", 1.0);
        let (front, keeper) = (handle(front)?, keeper.map(handle).transpose()?);
        let steps = match (&keeper, self.below(3)) {
            (None, _) | (_, 0) => vec![(&front, Signal::KILL)],
            (Some(keeper), 1) => vec![(keeper, Signal::KILL)],
            (Some(keeper), _) => vec![(keeper, Signal::STOP), (&front, Signal::KILL), (keeper, Signal::KILL)],
        };
        // The keeper may have ended in between, of front's death.
        steps.into_iter().for_each(|(guard, signal)| _ = pidfd_send_signal(guard, signal));
        Ok(())
    }

    /// Returns the service's port and its keeper.
    fn serve(&mut self, name: &str) -> Result<(u64, i32)> {
        add(&mut self.counts, "leases", 1.0);
        let mut serve = self.command(&format!("serve {name} --json --"));
        serve.arg(std::env::current_exe()?).args(["fixture", "listen", "0"]);
        let port = self.check(serve, &[0])?["lease"]["port"].as_u64().ok_or("a service has no port")?;
        let server = self.expect(&format!("port {port} --json"), &[0])?["listeners"][0]["pid"].as_i64();
        Ok((port, parent(server.ok_or("a service's listener has no known owner")? as i32)?))
    }

    fn lease(&mut self) -> Result {
        let (port, keeper) = self.serve("web")?;
        match self.below(4) {
            0 => return self.expect("stop web", &[0]).map(drop),
            1 => return self.expect(&format!("port {port} --release"), &[0]).map(drop),
            // It may expire before its record can be read back.
            2 => drop(self.expect("renew web --ttl 20ms", &[0, 3])?),
            _ => self.kill(parent(keeper)?, Some(keeper))?,
        }
        self.expect("wait web", &[0, 1, 2]).map(drop)
    }
}

fn handle(pid: i32) -> Result<OwnedFd> {
    Ok(pidfd_open(Pid::from_raw(pid).ok_or("no such process")?, PidfdFlags::empty())?)
}

fn parent(pid: i32) -> Result<i32> {
    Ok(word_in_proc(pid, "status", "PPid:")?.parse()?)
}

fn children(pid: i32) -> Vec<i32> {
    let listed = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    listed.split_whitespace().flat_map(str::parse).collect()
}

fn memory(guards: &[i32]) -> Result<f64> {
    guards.iter().map(|guard| Ok(number_in_proc(guard, "status", "RssAnon:")? as f64)).sum()
}

/// Counted while each sleeps, since a guard that has just answered may still have the line open.
fn descriptors(guards: &[i32]) -> Result<f64> {
    let count = |guard: &i32| -> Result<f64> {
        while !fs::read_to_string(format!("/proc/{guard}/stat"))?.contains(") S ") {
            sleep(Duration::from_millis(10));
        }
        Ok(fs::read_dir(format!("/proc/{guard}/fd"))?.count() as f64)
    };
    guards.iter().map(count).sum()
}
