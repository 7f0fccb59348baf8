//! The first process in a container. When it exits the kernel kills all the others, so its exit is
//! the container's lifetime: no keeper, engine or program in the image is needed for that.
//!
//! It follows the steps of [`Teardown`], and its own exit is the step that kills.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use tenure_sys::environment::Environment;
use tenure_sys::log::LogFailure;
use tenure_sys::process::{self, Change};
use tenure_sys::signals::{Inheritance, Signals};
use tenure_sys::spawn::{Parent, Program};
use tenure_sys::{clock, procfs};

use super::channel::{self, Channel, InitConfig, InitEvent, InitRequest};
use crate::backend::leftovers;
use crate::model::process::Pid;
use crate::model::record::{Exit, Usage};
use crate::model::signal::Signal;
use crate::model::spec::OnExit;
use crate::model::teardown::{Teardown, Time};
use crate::model::verdict::Refusal;
use crate::role::Role;
use crate::stderr::say;

struct Init {
    config: InitConfig,
    channel: Channel,
    program: Program,
    /// The command, until it is reaped.
    leader: Option<Pid>,
    status: u8,
    teardown: Option<Teardown>,
    /// Whether all but the command have been asked to stop.
    rest_asked: bool,
    /// When the container ends, even if nobody has asked for that.
    expires_at: Option<Time>,
}

pub(in crate::backend) fn run() -> ! {
    let inheritance = Inheritance::start_afresh();
    Role::ContainerInit.assume(&["init"]);
    let status = Signals::open().and_then(|signals| Init::start(inheritance)?.watch(&signals));
    process::exit_now(status.unwrap_or_else(|cause| {
        say(format_args!("cannot start the command in its container: {cause}"));
        125
    }))
}

impl Init {
    fn start(inheritance: Inheritance) -> io::Result<Self> {
        let mut channel = Channel::new(UnixStream::connect(channel::SOCKET)?);
        channel.send(&InitEvent::Here { net_namespace: procfs::realm().net_namespace });
        let config = channel.receive::<InitConfig>().filter(|config| !config.command.is_empty());
        // Without a command the relay has given up, and it reports the reason itself.
        let Some(config) = config else { process::exit_now(125) };
        let mut environment = Environment::default();
        for (name, value) in &config.variables {
            environment.set(name, value);
        }
        let program = Program::new(&config.command, environment, inheritance)?;
        let leader = Some(program.spawn(Parent::ThisProcess, None)?.release());
        let expires_at = config.lifetime.map(|lifetime| clock::awake() + lifetime);
        Ok(Self { config, channel, program, leader, status: 137, teardown: None, rest_asked: false, expires_at })
    }

    fn watch(mut self, signals: &Signals) -> io::Result<u8> {
        while process::has_children() {
            let now = clock::awake();
            self.advance(now);
            let is_time_to_kill = self.leader.is_none() && matches!(self.teardown, Some(Teardown::Killing { .. }));
            if is_time_to_kill || self.expires_at.is_some_and(|end| now >= end) {
                break;
            }
            let wake_at = [self.step_deadline(), self.expires_at].into_iter().flatten().min();
            let timeout = wake_at.map(|at| at.saturating_sub(clock::awake()));
            let [has_request, ..] = self.channel.wait([Some(signals.as_fd()), None], timeout)?;
            if has_request {
                let Some(request) = self.channel.receive() else { break };
                self.handle(&request);
            }
            // Sender 0 is outside the container, as with `docker stop`.
            for received in signals.take().into_iter().filter(|it| it.sender == 0 && it.signal != Signal::CHLD) {
                self.handle(&InitRequest::SignalCommand(received.signal));
            }
            self.reap();
        }
        self.channel.send(&InitEvent::Used(usage()));
        Ok(self.status)
    }

    fn handle(&mut self, request: &InitRequest) {
        match (request, self.leader) {
            (InitRequest::SignalCommand(signal), Some(leader)) => {
                process::signal_child(leader, *signal).log_failure();
            }
            // The command has ended. The other processes are about to be asked to stop, and must be asked only once.
            (InitRequest::SignalCommand(_), None) => {}
            (InitRequest::SignalAll(signal), _) => process::signal_namespace(*signal),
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

    /// When the current step is over. While the command runs, the time to kill is the keeper's to choose.
    fn step_deadline(&self) -> Option<Time> {
        match self.teardown? {
            Teardown::AskingAll { .. } | Teardown::Killing { .. } if self.leader.is_some() => None,
            step => Some(step.deadline()),
        }
    }

    /// Takes the next step if it is due, and asks the other processes to stop once their turn has come.
    fn advance(&mut self, now: Time) {
        let Some(mut step) = self.teardown else { return };
        if self.step_deadline().is_some_and(|deadline| now >= deadline) {
            step = step.next(now).unwrap_or(step);
            self.teardown = Some(step);
        }
        if !self.rest_asked && !matches!(step, Teardown::AskingLeader { .. }) {
            self.ask_rest();
        }
    }

    fn reap(&mut self) {
        // The loop is bounded, so that a tree which forks and exits without end can't hold off a request.
        for (pid, change) in std::iter::from_fn(process::next_change).take(4096) {
            if let Change::Ended(exit) = change
                && self.leader.take_if(|leader| *leader == pid).is_some()
            {
                self.on_exit(exit);
            }
        }
    }

    fn on_exit(&mut self, exit: Exit) {
        self.status = exit.status() as u8;
        let refusal = self
            .program
            .failure()
            .map(|failure| Refusal::of_failed_start(failure, &self.config.command[0].to_string_lossy()));
        let out_of_memory = cgroup_figure("memory.events", "oom_kill ").is_some_and(|kills| kills > 0);
        self.channel.send(&refusal.map_or(InitEvent::Exited { exit, out_of_memory }, InitEvent::Refused));
        if self.config.on_exit == OnExit::Kill || self.teardown.is_some() {
            self.start_asking_all();
        }
    }

    fn ask_rest(&mut self) {
        self.rest_asked = true;
        let rest: Vec<_> =
            procfs::all_pids().into_iter().filter(|pid| *pid != 1 && Some(*pid) != self.leader).collect();
        self.channel.send(&InitEvent::Leftovers(leftovers::listing(rest.iter().copied(), self.config.omit_arguments)));
        for identity in rest.into_iter().filter_map(procfs::identity) {
            process::signal(identity, &[self.config.signal, Signal::CONT]).log_failure();
        }
    }
}

/// A figure of the container's cgroup, which is the root of its cgroup namespace.
fn cgroup_figure(file: &str, key: &str) -> Option<u64> {
    if procfs::own_cgroup()? != "/" {
        return None;
    }
    let text = std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

fn usage() -> Usage {
    let (cpu, largest) = process::children_usage().unzip();
    let peak_memory_bytes = cgroup_figure("memory.peak", "").or(largest);
    Usage { wall_seconds: None, cpu_seconds: cpu.map(|cpu| cpu.as_secs_f64()), peak_memory_bytes }
}
