//! The part of a container's init that runs the command and follows the steps of [`Teardown`].

use std::io;
use std::path::Path;
use std::time::Duration;

use tenure_sys::environment::Environment;
use tenure_sys::log::LogFailure;
use tenure_sys::process::{self, Change};
use tenure_sys::signals::Inheritance;
use tenure_sys::spawn::{Parent, Program};
use tenure_sys::{clock, procfs};

use super::protocol::{InitConfig, InitEvent, InitRequest};
use crate::backend::cgroup::controllers;
use crate::backend::walk::{self, Member};
use crate::backend::{leftovers, subreaper};
use crate::model::process::Pid;
use crate::model::record::{Exit, Usage};
use crate::model::signal::Signal;
use crate::model::spec::OnExit;
use crate::model::teardown::{Teardown, Time};
use crate::model::verdict::Refusal;
use crate::role::Role;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InitKind {
    /// The container is on the keeper's kernel. While the command runs, the time to kill is the keeper's to choose.
    Local,
    /// The keeper may be out of reach, so init keeps the grace period. A process that was started from outside may be
    /// the one that leads to the relay, and is left alone.
    Remote,
    /// Init is not the first process, and has only its own descendants. It keeps the grace period too.
    Exec,
}

pub(crate) struct Supervisor {
    pub config: InitConfig,
    /// What the relay has not been told yet.
    pub events: Vec<InitEvent>,
    /// How the command has ended.
    pub exit: Option<Exit>,
    kind: InitKind,
    program: Program,
    /// The command, until it is reaped.
    leader: Option<Pid>,
    teardown: Option<Teardown>,
    /// Whether all but the command have been asked to stop.
    rest_asked: bool,
    /// When the container ends, even if nobody has asked for that.
    expires_at: Option<Time>,
    /// How many kills for memory the container had before the command.
    earlier_kills: u64,
}

impl Supervisor {
    /// The command gets this process's standard streams.
    pub fn start(config: InitConfig, inheritance: Inheritance, kind: InitKind) -> io::Result<Self> {
        let mut environment = Environment::default();
        for (name, value) in &config.variables {
            environment.set(name, value);
        }
        let program = Program::new(&config.command, environment, inheritance)?;
        let earlier_kills = memory_kills();
        let gated = program.spawn(Parent::ThisProcess, None)?;
        if kind == InitKind::Exec {
            // A `kill 0` of the command must miss the service, and the only process that can find all of its tree.
            let command = rustix::process::Pid::from_raw(gated.pid);
            rustix::process::setpgid(command, command)?;
        }
        let leader = Some(gated.release());
        let expires_at = config.lifetime.map(|lifetime| clock::awake() + lifetime);
        let events = Vec::new();
        Ok(Self {
            config,
            events,
            exit: None,
            kind,
            program,
            leader,
            teardown: None,
            rest_asked: false,
            expires_at,
            earlier_kills,
        })
    }

    /// When [`Self::advance`] or [`Self::is_time_to_kill`] is next due.
    pub fn deadline(&self) -> Option<Time> {
        [self.step_deadline(), self.expires_at].into_iter().flatten().min()
    }

    pub fn is_time_to_kill(&self, now: Time) -> bool {
        let is_last_step = matches!(self.teardown, Some(Teardown::Killing { .. })) && !self.waits_for_keeper();
        is_last_step || self.expires_at.is_some_and(|end| now >= end)
    }

    /// The command has exited, and nothing that it has left is being waited for.
    pub fn has_result(&self) -> bool {
        self.leader.is_none() && (self.teardown.is_some() || !process::has_children())
    }

    fn waits_for_keeper(&self) -> bool {
        self.kind == InitKind::Local && self.leader.is_some()
    }

    pub fn shorten_grace(&mut self, grace: Duration, now: Time) {
        self.config.grace = self.config.grace.min(grace);
        if let Some(teardown) = &mut self.teardown {
            teardown.shorten(grace, now);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.teardown.is_some()
    }

    /// The processes that are this init's to end, with the command.
    fn members(&self) -> Vec<Pid> {
        if self.kind == InitKind::Exec {
            return subreaper::members(&mut |_| false).into_iter().map(Member::pid).collect();
        }
        let mut all = procfs::all_pids();
        all.retain(|pid| *pid != 1 && !(self.kind == InitKind::Remote && is_from_outside(*pid)));
        all
    }

    /// The members are stopped first, so that they can't fork after the listing. Repeat this until none is left.
    pub fn kill_all(&mut self) {
        self.signal_all(Signal::STOP);
        if !self.rest_asked {
            self.list_rest();
        }
        send(self.members(), &[Signal::KILL]);
    }

    fn signal_all(&self, signal: Signal) {
        if self.kind == InitKind::Exec {
            return send(self.members(), &[signal]);
        }
        // An `exec` in the container is suspended with the service, and gets no other signal of it.
        let spared = if matches!(signal, Signal::STOP | Signal::CONT) { Vec::new() } else { exec_trees() };
        if !spared.is_empty() {
            return send(self.members().into_iter().filter(|pid| !spared.contains(pid)).collect(), &[signal]);
        }
        process::signal_namespace(signal);
        // A bridge can block every other signal.
        if self.kind == InitKind::Remote && signal == Signal::STOP {
            send(procfs::all_pids().into_iter().filter(|pid| is_from_outside(*pid)).collect(), &[Signal::CONT]);
        }
    }

    pub fn handle(&mut self, request: &InitRequest) {
        match (request, self.leader) {
            (InitRequest::SignalCommand(signal), Some(leader)) => {
                process::signal_child(leader, *signal).log_failure();
            }
            // The command has ended. The other processes are about to be asked to stop, and must be asked only once.
            (InitRequest::SignalCommand(_), None) => {}
            // Only the init of a local container gets this, and it acts on it itself.
            (InitRequest::Exec, _) => {}
            (InitRequest::SignalAll(signal), _) => self.signal_all(*signal),
            (InitRequest::WindDown, _) if self.teardown.is_some() => {}
            (InitRequest::WindDown, Some(_)) => {
                self.teardown = Some(Teardown::asking_leader(self.config.grace, clock::awake()));
            }
            (InitRequest::WindDown, None) => self.start_asking_all(),
        }
    }

    fn start_asking_all(&mut self) {
        let now = clock::awake();
        self.teardown = Some(Teardown::asking_all(now + self.config.grace, now));
    }

    /// When the current step is over.
    fn step_deadline(&self) -> Option<Time> {
        match self.teardown? {
            Teardown::AskingAll { .. } | Teardown::Killing { .. } if self.waits_for_keeper() => None,
            step => Some(step.deadline()),
        }
    }

    /// Takes the next step if it is due, and asks the other processes to stop once their turn has come.
    pub fn advance(&mut self, now: Time) {
        let Some(mut step) = self.teardown else { return };
        if self.step_deadline().is_some_and(|deadline| now >= deadline) {
            step = step.next(now).unwrap_or(step);
            self.teardown = Some(step);
        }
        if !self.rest_asked && !matches!(step, Teardown::AskingLeader { .. }) {
            self.ask_rest();
        }
    }

    pub fn reap(&mut self) {
        // The loop is bounded, so that a tree which forks and exits without end can't hold off a request.
        for (pid, change) in std::iter::from_fn(process::next_change).take(4096) {
            if let Change::Ended(exit) = change
                && self.leader.take_if(|leader| *leader == pid).is_some()
            {
                self.on_exit(exit);
            }
        }
        // A service whose own processes have all ended does not wait for an `exec`.
        if self.leader.is_none() && self.teardown.is_none() {
            let children = subreaper::children();
            if !children.is_empty() && children.into_iter().all(is_exec_init) {
                self.start_asking_all();
            }
        }
    }

    fn on_exit(&mut self, exit: Exit) {
        self.exit = Some(exit);
        let event = match self.program.failure() {
            Some(failure) => {
                InitEvent::Refused(Refusal::of_failed_start(failure, &self.config.command[0].to_string_lossy()))
            }
            None => InitEvent::Exited { exit, out_of_memory: memory_kills() > self.earlier_kills },
        };
        self.events.push(event);
        if matches!(self.teardown, Some(Teardown::Killing { .. })) && self.kind != InitKind::Local {
            return;
        }
        if self.config.on_exit == OnExit::Kill || self.teardown.is_some() {
            self.start_asking_all();
        }
    }

    fn ask_rest(&mut self) {
        send(self.list_rest(), &[self.config.signal, Signal::CONT]);
    }

    /// Reports all but the command as leftovers, and returns them.
    fn list_rest(&mut self) -> Vec<Pid> {
        self.rest_asked = true;
        let mut rest = self.members();
        rest.retain(|pid| Some(*pid) != self.leader);
        // An `exec` is a task of its own, so its processes are no leftovers of the service. Its init stops them.
        if self.kind != InitKind::Exec {
            let of_execs = exec_trees();
            rest.retain(|pid| !of_execs.contains(pid));
            send(of_execs.into_iter().filter(|pid| is_exec_init(*pid)).collect(), &[Signal::TERM]);
        }
        self.events.push(InitEvent::Leftovers(leftovers::listing(rest.iter().copied(), self.config.omit_arguments)));
        rest
    }
}

fn send(pids: Vec<Pid>, signals: &[Signal]) {
    for identity in pids.into_iter().filter_map(procfs::identity) {
        process::signal(identity, signals).log_failure();
    }
}

fn is_exec_init(pid: Pid) -> bool {
    let has_its_name = |name: &str| name.as_bytes() == Role::ExecInit.process_name().to_bytes();
    procfs::stat(pid).is_some_and(|stat| stat.parent == 1 && has_its_name(&stat.name))
}

/// The processes of every `exec` in the container.
pub(crate) fn exec_trees() -> Vec<Pid> {
    let mut found = Vec::new();
    for init in procfs::all_pids().into_iter().filter(|pid| is_exec_init(*pid)).filter_map(procfs::identity) {
        found.extend(walk::from_root(init, &mut |_| false).into_iter().map(Member::pid));
    }
    found
}

fn memory_kills() -> u64 {
    cgroup_figure("memory.events", "oom_kill ").unwrap_or(0)
}

/// Whether the container runtime has started the process, as for `kubectl exec`. Its parent then has no number here.
pub(crate) fn is_from_outside(pid: Pid) -> bool {
    procfs::stat(pid).is_some_and(|stat| stat.parent == 0)
}

/// A figure of the container's cgroup, which is the root of its cgroup namespace.
fn cgroup_figure(file: &str, key: &str) -> Option<u64> {
    if procfs::own_cgroup()? != "/" {
        return None;
    }
    controllers::keyed_number(Path::new("/sys/fs/cgroup"), file, key)
}

/// The container's own peak counts only for the init that has all of the container.
pub(crate) fn usage(has_container: bool) -> Usage {
    let mut usage = subreaper::usage();
    if has_container && let Some(peak) = cgroup_figure("memory.peak", "") {
        usage.peak_memory_bytes = Some(peak);
    }
    usage
}
