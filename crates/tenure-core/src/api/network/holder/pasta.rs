//! pasta, which is a private network's way out. It forwards no port in either direction.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Condvar, Mutex};
use std::time::Duration;
use std::{fs, io, thread};

use tenure_sys::log::LogFailure;
use tenure_sys::network::Namespaces;
use tenure_sys::{clock, process, procfs};

use super::locked;
use crate::model::process::{Identity, Pid};
use crate::model::signal::Signal;
use crate::model::text::clip;
use crate::stderr::say;
use crate::store::log_unless_missing;

/// Without `--no-map-gw`, the gateway's address would lead to the host's loopback.
const OPTIONS: &str = "--foreground --quiet --config-net --no-map-gw -t none -u none -T none -U none";
const START_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// After a failure to start, the pause doubles up to the longest. The machine may come online, or get pasta.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Pasta {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    process: Option<Identity>,
    has_tried: bool,
    problem: Option<String>,
    is_stopped: bool,
}

impl Pasta {
    /// Starts pasta again whenever it ends, until [`Self::stop`].
    pub fn keep_running(&self, network: &Namespaces, folder: &Path) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let mut state = locked(&self.state);
            if state.is_stopped {
                return;
            }
            let (running, problem) = split(start(network, &folder.join("pasta.pid")));
            if problem != state.problem
                && let Some(why) = &problem
            {
                say(why);
            }
            state.process = running.as_ref().and_then(|child| procfs::identity(child.id() as Pid));
            (state.has_tried, state.problem) = (true, problem);
            drop(state);
            self.changed.notify_all();
            let began = clock::awake();
            if let Some(mut child) = running {
                // Its complaints go to the service's log.
                if let Some(mut complaints) = child.stderr.take() {
                    io::copy(&mut complaints, &mut io::stderr()).log_failure();
                }
                child.wait().log_failure();
                locked(&self.state).process = None;
                self.changed.notify_all();
            }
            if clock::awake() - began > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    pub fn wait_for_first_try(&self) {
        drop(self.changed.wait_while(locked(&self.state), |state| !state.has_tried));
    }

    /// Why there is no way out, although the machine has a route.
    pub fn problem(&self) -> Option<String> {
        locked(&self.state).problem.clone()
    }

    /// Returns once pasta has gone.
    pub fn stop(&self) {
        let mut state = locked(&self.state);
        state.is_stopped = true;
        if let Some(pasta) = state.process {
            process::signal(pasta, &[Signal::KILL]).log_failure();
        }
        drop(self.changed.wait_timeout_while(state, START_TIMEOUT, |state| state.process.is_some()));
    }
}

/// Starts pasta and ends it again. Returns what [`Pasta::problem`] would.
pub(in crate::api::network) fn try_once(network: &Namespaces) -> Option<String> {
    let pid_file = std::env::temp_dir().join(format!("tenure-pasta-{:x}", tenure_sys::random()));
    let (running, problem) = split(start(network, &pid_file));
    if let Some(mut child) = running {
        child.kill().and_then(|()| child.wait()).log_failure();
    }
    log_unless_missing(fs::remove_file(pid_file));
    problem
}

fn split(started: Result<Option<Child>, String>) -> (Option<Child>, Option<String>) {
    match started {
        Ok(running) => (running, None),
        Err(why) => (None, Some(why)),
    }
}

/// Returns once pasta is ready, which is when it writes its PID. `None` if the machine is offline.
fn start(network: &Namespaces, pid_file: &Path) -> Result<Option<Child>, String> {
    if !has_route() {
        return Ok(None);
    }
    log_unless_missing(fs::remove_file(pid_file));
    let mut command = Command::new("pasta");
    command.args(OPTIONS.split(' ')).arg("--pid").arg(pid_file);
    network.aim_pasta(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()));
    let mut pasta = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => "pasta is not installed; it is in the package passt".to_owned(),
        _ => format!("pasta can't be run: {error}"),
    })?;
    let deadline = clock::awake() + START_TIMEOUT;
    while matches!(pasta.try_wait(), Ok(None)) && clock::awake() < deadline {
        if pid_file.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(Some(pasta));
        }
        thread::sleep(POLL_INTERVAL);
    }
    pasta.kill().and_then(|()| pasta.wait()).log_failure();
    let mut complaints = Vec::new();
    if let Some(stderr) = pasta.stderr.take() {
        stderr.take(4096).read_to_end(&mut complaints).log_failure();
    }
    let complaints = String::from_utf8_lossy(&complaints);
    let lines: Vec<&str> = complaints.lines().filter(|line| !line.contains("syslog")).collect();
    Err(format!("pasta did not start ({})", clip(&lines.join("; "), 300)))
}

/// Whether any interface but loopback has a route.
fn has_route() -> bool {
    let table = |name: &str| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    // An interface that is up has link-local and multicast routes, which lead nowhere.
    let leads_out = |line: &str| !line.ends_with(" lo") && !line.starts_with("fe80") && !line.starts_with("ff00");
    table("route").lines().count() > 1 || table("ipv6_route").lines().any(leads_out)
}
