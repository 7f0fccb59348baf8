//! Running real workloads through this executable's own command line, and judging them from outside.
//!
//! They get a state folder of their own, so that no history or report has them.

use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;
use tenure_core::api::doctor::Check;
use tenure_core::model::process::Identity;
use tenure_core::model::signal::Signal;
use tenure_core::model::text::{clip, printable};
use tenure_sys::log::LogFailure;
use tenure_sys::{handover, process, procfs, startup};

use super::fixture;

/// A call takes milliseconds. This limit is for one that hangs, and leaves room for an emulated machine.
const TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const PREFIX: &str = "doctor-";
const ABANDONED_AFTER: Duration = Duration::from_secs(600);
const FIX: &str = "mend what this names, or report it with the output of `tenure doctor --json`";

pub(super) const RUN: &str = "run";

/// `state_folder` is the real one. The trial's is made inside it, to meet the same file system and sandbox.
pub(super) fn checks(state_folder: Option<&Path>) -> Vec<Check> {
    if let Some(folder) = state_folder {
        remove_abandoned(folder).log_failure();
    }
    let trial = Trial { home: state_folder.map(|real| real.join(format!("{PREFIX}{:016x}", tenure_sys::random()))) };
    let mut checks = vec![Check::new(RUN, trial.run(), FIX)];
    let can_run = checks[0].available;
    let needs = |what: &str| io::Error::other(format!("it was not tried, since no {what} can start"));
    checks.push(Check::new("leftover", if can_run { trial.leave() } else { Err(needs("run")) }, FIX));
    let (service, look_up) = match if can_run { trial.serve() } else { Err(needs("run")) } {
        Ok(service) => {
            let (answer, look_up) = (service.ask(), trial.look_up(&service));
            (answer.and(trial.stop(&service)), look_up)
        }
        Err(why) => (Err(why), Err(needs("service"))),
    };
    checks.extend([Check::new("service", service, FIX), Check::new("lookup", look_up, FIX)]);
    checks
}

/// A `doctor` that was killed has left its folder. Its processes have ended by themselves.
fn remove_abandoned(state_folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(state_folder)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
        {
            drop(Trial { home: Some(entry.path()) });
        }
    }
    Ok(())
}

struct Trial {
    home: Option<PathBuf>,
}

struct Service {
    id: String,
    port: u16,
    marker: String,
}

impl Trial {
    fn run(&self) -> io::Result<&'static str> {
        self.call("run", Some("fail"), fixture::STATUS)?;
        Ok("a command ran, and its exit status came back")
    }

    fn leave(&self) -> io::Result<&'static str> {
        let output = self.output_of("run", Some("leave"))?;
        let daemon = serde_json::from_slice::<Identity>(&output.stdout);
        if let Ok(daemon) = daemon
            && procfs::is_running(daemon)
        {
            process::signal(daemon, &[Signal::KILL]).log_failure();
            return Err(io::Error::other(format!("a daemon outlived its run{}", last_words(&output))));
        }
        check_status("run", &output, 0)?;
        daemon?;
        Ok("a daemon that a command had left was ended")
    }

    fn serve(&self) -> io::Result<Service> {
        let record = self.call("serve trial --json --ttl 1m --ready-timeout 10s", Some("listen"), 0)?;
        let record: Value = serde_json::from_slice(&record)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let port = serde_json::from_value(record["lease"]["port"].clone())?;
        Ok(Service { id: text(&record["id"]), port, marker: text(&record["lease"]["marker"]) })
    }

    fn look_up(&self, service: &Service) -> io::Result<&'static str> {
        let found: Value = serde_json::from_slice(&self.call(&format!("port {} --json", service.port), None, 0)?)?;
        match &found["listeners"][0] {
            listener if listener["workload"] == service.id => Ok("the service was named as the holder of its port"),
            Value::Null => Err(io::Error::other("the service's port was called free")),
            listener => Err(io::Error::other(format!("the owner of the service's port was {}", listener["owner"]))),
        }
    }

    fn stop(&self, service: &Service) -> io::Result<&'static str> {
        self.call("stop trial", None, 0)?;
        if service.ask().is_ok() {
            return Err(io::Error::other("a service still answered after it was stopped"));
        }
        Ok("a service started, answered and stopped")
    }

    /// Returns its stdout, if it exits with `status`.
    fn call(&self, line: &str, part: Option<&str>, status: u8) -> io::Result<Vec<u8>> {
        let output = self.output_of(line, part)?;
        check_status(line, &output, status)?;
        Ok(output.stdout)
    }

    /// Runs `tenure LINE`, with that part of the fixture as its command.
    fn output_of(&self, line: &str, part: Option<&str>) -> io::Result<Output> {
        let mut command = handover::own_command();
        command.args(line.split(' '));
        if let Some(part) = part {
            command.arg("--").arg(startup::own_program()).args([fixture::ROLE, part]);
        }
        if let Some(home) = &self.home {
            command.env("TENURE_HOME", home);
        }
        // The root has no project whose settings would apply, and no worktree to read.
        command.env("TENURE_SESSION", "doctor").current_dir("/");
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let began = Instant::now();
        while child.try_wait()?.is_none() {
            if began.elapsed() > TIMEOUT {
                child.kill()?;
                child.wait()?;
                return Err(io::Error::other(format!("{} hung for {} s", title(line), TIMEOUT.as_secs())));
            }
            thread::sleep(POLL_INTERVAL);
        }
        child.wait_with_output()
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if let Some(home) = self.home.as_ref().filter(|home| home.exists()) {
            // After a failure, only this folder tells of a service or a cgroup that is left.
            self.output_of("session end", None).log_failure();
            self.output_of("sweep", None).log_failure();
            fs::remove_dir_all(home).log_failure();
        }
    }
}

impl Service {
    fn ask(&self) -> io::Result<()> {
        let mut answer = String::new();
        let asked = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, self.port).into(), TIMEOUT).and_then(|stream| {
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.take(1024).read_to_string(&mut answer)
        });
        match asked {
            Ok(_) if answer == self.marker => Ok(()),
            Ok(_) => Err(io::Error::other("another program answered at the service's port")),
            Err(why) => Err(io::Error::other(format!("the service was called ready, and did not answer: {why}"))),
        }
    }
}

fn check_status(line: &str, output: &Output, expected: u8) -> io::Result<()> {
    if output.status.code() == Some(expected.into()) {
        return Ok(());
    }
    Err(io::Error::other(format!("{} ended with {}{}", title(line), output.status, last_words(output))))
}

fn title(line: &str) -> String {
    format!("`tenure {}`", line.split(' ').next().unwrap_or_default())
}

/// What a call has said on stderr, as the end of a sentence.
fn last_words(output: &Output) -> String {
    let text = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = text.lines().map(|line| line.trim().trim_start_matches("tenure: ")).collect();
    if lines.is_empty() { String::new() } else { format!(" ({})", printable(&clip(&lines.join("; "), 600))) }
}
