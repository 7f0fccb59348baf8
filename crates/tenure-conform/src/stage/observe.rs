//! What a script can find out with no help from the subject.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::{Service, Stage};
use crate::evidence::{CgroupSeen, Halt, Inventory, Listener, Probe, Reading, is_within};
use crate::http::{self, Answer};
use crate::kernel::procs::{self, PROC, Process};
use crate::kernel::{self, sockets};
use crate::text::Context;

/// Seconds between the probes of one service.
pub const PROBE_INTERVAL: f64 = 0.1;
/// Seconds that a server has to answer. Generous: a busy machine must not look like an outage.
const PROBE_PATIENCE: f64 = 5.0;

/// How much the observer may see. A sensitivity row takes evidence away.
#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    Full,
    /// Inventories read an empty folder, as if `/proc` were not mounted.
    NoInventory,
    /// Only whether a port answers, and the PID that each service says it has.
    PortAndPid,
}

impl Stage {
    fn fixtures(&self) -> Result<Vec<Process>, String> {
        let proc: PathBuf = match self.sight {
            Sight::Full => PROC.into(),
            Sight::NoInventory => self.home.clone(),
            Sight::PortAndPid => return Err("the observer has only ports and PIDs".into()),
        };
        procs::fixtures(&proc, &self.config.label).cannot("read the process table")
    }

    pub fn inventory(&self, step: &str) {
        let (step, processes) = (step.to_owned(), self.fixtures().into());
        self.log.note(&Inventory { step, processes });
    }

    /// Gives the fixtures of a role until `deadline` to end. It proves nothing: an inventory does.
    pub fn await_end(&self, leader: &str, deadline: u64) -> Result<(), Halt> {
        let mut starts = self.receiver.starts();
        starts.retain(|started| is_within(&started.role, leader));
        let processes: Vec<_> = starts.into_iter().filter_map(|s| s.process).collect();
        let ended = || (!processes.iter().any(Process::is_alive)).then_some(());
        self.wait_until(deadline, ended).map(drop)
    }

    /// Notes whether a cgroup exists, once it has had until `deadline` to go.
    pub fn watch_cgroup(&self, path: &str, deadline: u64) -> Result<(), Halt> {
        let exists = || kernel::cgroup_exists(path);
        self.wait_until(deadline, || (!exists().unwrap_or(false)).then_some(()))?;
        let (path, exists) = (path.to_owned(), exists().into());
        self.log.note(&CgroupSeen { path, exists });
        Ok(())
    }

    /// Whether a process descends from this trial, which alone gives the right to signal it.
    pub fn started_here(&self, process: &Process) -> bool {
        procs::own_descendants().is_ok_and(|ours| ours.iter().any(|own| own.is(process)))
    }

    pub fn listener(&self, port: u16) -> Reading<Vec<Process>> {
        let holders =
            self.fixtures().and_then(|fixtures| sockets::holders(port, fixtures).cannot("read the socket table"));
        let listener = Listener { port, holders: holders.into() };
        self.log.note(&listener);
        listener.holders
    }

    /// The holders of a port among the fixtures and their descendants, as a dev server's workers are.
    pub fn holders_in_trees(&self, port: u16) -> Result<Vec<Process>, String> {
        let mut table = procs::table(Path::new(PROC), Some(&self.config.label)).cannot("read the process table")?;
        let fixtures = table.iter().filter(|process| process.role.is_some());
        let below: Vec<_> = fixtures.flat_map(|fixture| procs::descendants(&table, fixture.pid)).collect();
        table.retain(|process| process.role.is_some() || below.contains(&process.pid));
        sockets::holders(port, table).cannot("read the socket table")
    }

    pub fn probe(&self, role: &str, port: u16) -> Reading<Answer> {
        let sent_ms = self.log.now();
        let mut answer = http::fetch(port, Duration::from_millis(self.ms(PROBE_PATIENCE)));
        if let (Sight::PortAndPid, Ok(answer)) = (self.sight, &mut answer) {
            (answer.instance, answer.marker) = (None, None);
        }
        let (role, answer) = (role.to_owned(), answer.into());
        let probe = Probe { role, port, sent_ms, answer };
        self.log.note(&probe);
        probe.answer
    }

    /// Probes the services before `script`, every [`PROBE_INTERVAL`] during it, and after it.
    pub fn probing<T>(&self, services: &[Service], script: impl FnOnce() -> T) -> T {
        let round = || {
            for service in services {
                self.probe(service.role, service.port);
            }
        };
        let done = AtomicBool::new(false);
        let interval = self.ms(PROBE_INTERVAL).max(1);
        round();
        let result = thread::scope(|scope| {
            scope.spawn(|| {
                loop {
                    // On a grid, so that a slow round delays no later one.
                    thread::sleep(Duration::from_millis(interval - self.log.now() % interval));
                    if done.load(Ordering::Relaxed) {
                        break;
                    }
                    round();
                }
            });
            let _stop = SetOnDrop(&done);
            script()
        });
        round();
        result
    }
}

/// Stops the prober even if the script panics, which the scope would otherwise wait for.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
