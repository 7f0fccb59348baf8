//! What other supervisors take to run a command that does nothing. `bench/chart` draws these lines.

use std::process::{Command, Stdio};

use crate::Result;
use crate::measure::{Report, Target, race, time};
use crate::rig::{Rig, installed};

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let timeout = installed("timeout").ok_or("GNU timeout is not installed")?;
    let mut compare = |name: &str, command: Option<Command>, rounds| -> Result {
        let what = format!("{name} / timeout");
        match command {
            Some(command) => {
                let times = race(rounds, &mut [command, rig.command(&timeout, "10 /bin/true")])?;
                report.ratio(&what, times[0], times[1], Target::None);
            }
            None => report.skipped(&what, "it does not run here"),
        }
        Ok(())
    };
    let rounds = if systemd_run(rig).is_some() { 100 } else { 2000 };
    let packaged = crate::start::install(rig, &rig.tenure, "packaged")?;
    compare("tenure run", Some(rig.command(packaged, "run -- /bin/true")), rounds)?;
    compare("tini -s", installed("tini").map(|tini| rig.command(tini, "-s -- /bin/true")), rounds)?;
    // Like Tenure, it ends the whole tree and writes a record.
    let words = "run --inherit-stdio --jsonl events -- /bin/true";
    compare("processkit-cli run", installed("processkit-cli").map(|program| rig.command(program, words)), rounds)?;
    compare("systemd-run --scope", systemd_run(rig), 100)?;
    // Its daemon starts during the warm-up. It does not wait for the command, and so is flattered.
    let compared = compare("pm2 start", pm2(rig, "start /bin/true --interpreter none --no-autorestart --force"), 20);
    pm2(rig, "kill").as_mut().map(time).transpose()?;
    compared
}

/// `None` where no manager answers.
fn systemd_run(rig: &Rig) -> Option<Command> {
    let manager = if rustix::process::geteuid().is_root() { "--system" } else { "--user" };
    let command = || {
        let mut command = rig.command(installed("systemd-run")?, &format!("{manager} --scope --quiet /bin/true"));
        command.envs(std::env::vars_os().filter(|(name, _)| name == "XDG_RUNTIME_DIR"));
        Some(command)
    };
    time(command()?.stderr(Stdio::null())).ok()?;
    command()
}

fn pm2(rig: &Rig, words: &str) -> Option<Command> {
    let mut command = rig.command(installed("pm2")?, words);
    command.env("PM2_HOME", rig.folder.path().join("pm2")).env("PATH", std::env::var_os("PATH")?);
    // Otherwise it asks its makers for the latest version.
    command.env("PM2_DISCRETE_MODE", "true").env("PM2_DISABLE_VERSION_CHECK", "true");
    Some(command)
}
