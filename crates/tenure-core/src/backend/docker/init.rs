//! The first process in a container. When it exits the kernel kills all the others, so its exit is
//! the container's lifetime: no keeper, engine or program in the image is needed for that.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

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
    /// When all but the command are asked to stop.
    rest_at: Option<Duration>,
    rest_asked: bool,
    end_at: Option<Duration>,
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
        let end_at = config.lifetime.map(|lifetime| clock::awake() + lifetime);
        Ok(Self { config, channel, program, leader, status: 137, rest_at: None, rest_asked: false, end_at })
    }

    fn watch(mut self, signals: &Signals) -> io::Result<u8> {
        while process::has_children() && self.end_at.is_none_or(|end| clock::awake() < end) {
            let rest_at = if self.rest_asked { None } else { self.rest_at };
            if rest_at.is_some_and(|at| clock::awake() >= at) {
                self.ask_rest();
                continue;
            }
            let wake_at = [rest_at, self.end_at].into_iter().flatten().min();
            let timeout = wake_at.map(|at| at.saturating_sub(clock::awake()));
            let [has_request, _] = self.channel.wait(signals.as_fd(), timeout)?;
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
            (InitRequest::WindDown, Some(_)) => self.ask_rest_within(self.config.grace / 2),
            (InitRequest::WindDown, None) => self.ask_rest_within(Duration::ZERO),
        }
    }

    fn ask_rest_within(&mut self, delay: Duration) {
        let at = clock::awake() + delay;
        self.rest_at = Some(self.rest_at.map_or(at, |planned| planned.min(at)));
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
        if self.config.on_exit == OnExit::Kill || self.rest_at.is_some() {
            self.ask_rest_within(Duration::ZERO);
            let end = clock::awake() + self.config.grace;
            self.end_at = Some(self.end_at.map_or(end, |planned| planned.min(end)));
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
