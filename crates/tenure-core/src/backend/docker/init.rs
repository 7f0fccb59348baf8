//! The first process in a container. When it exits the kernel kills all the others, so its exit is
//! the container's lifetime: no keeper, engine or program in the image is needed for that.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tenure_sys::environment::Environment;
use tenure_sys::process::{self, Change};
use tenure_sys::signals::{Inheritance, Signals};
use tenure_sys::spawn::{Parent, Program};
use tenure_sys::{clock, procfs};

use super::channel::{self, Channel, Job, News, Order};
use crate::backend::leftovers;
use crate::model::process::Pid;
use crate::model::record::{Exit, Usage};
use crate::model::signal::Signal;
use crate::model::spec::OnExit;
use crate::model::verdict::Refusal;
use crate::role::Role;
use crate::stderr::say;

struct Init {
    job: Job,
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
        channel.send(&News::Here { net_namespace: procfs::realm().net_namespace });
        let job = channel.receive::<Job>().filter(|job| !job.command.is_empty());
        // The relay has given up, and says why itself.
        let Some(job) = job else { process::exit_now(125) };
        let mut environment = Environment::default();
        for (name, value) in &job.variables {
            environment.set(name, value);
        }
        let program = Program::new(&job.command, environment, inheritance)?;
        let leader = Some(program.spawn(Parent::ThisProcess, None)?.release());
        let end_at = job.lifetime.map(|lifetime| clock::awake() + lifetime);
        Ok(Self { job, channel, program, leader, status: 137, rest_at: None, rest_asked: false, end_at })
    }

    fn watch(mut self, signals: &Signals) -> io::Result<u8> {
        while process::has_children() && self.end_at.is_none_or(|end| clock::awake() < end) {
            let rest_at = self.rest_at.filter(|_| !self.rest_asked);
            if rest_at.is_some_and(|at| clock::awake() >= at) {
                self.ask_rest();
                continue;
            }
            let timeout = rest_at.into_iter().chain(self.end_at).min().map(|at| at.saturating_sub(clock::awake()));
            let [ordered, _] = self.channel.wait(signals.as_fd(), timeout)?;
            if ordered {
                let Some(order) = self.channel.receive() else { break };
                self.obey(&order);
            }
            // Sender 0 is outside the container, as with `docker stop`.
            for received in signals.take().into_iter().filter(|it| it.sender == 0 && it.signal != Signal::CHLD) {
                self.obey(&Order::SignalCommand(received.signal));
            }
            self.reap();
        }
        self.channel.send(&News::Used(usage()));
        Ok(self.status)
    }

    fn obey(&mut self, order: &Order) {
        match (order, self.leader) {
            (Order::SignalCommand(signal), Some(leader)) => drop(process::signal_child(leader, *signal)),
            // With no command left, the rest are about to be asked, each once.
            (Order::SignalCommand(_), None) => {}
            (Order::SignalAll(signal), _) => process::signal_namespace(*signal),
            (Order::WindDown, Some(_)) => self.ask_rest_within(self.job.grace / 2),
            (Order::WindDown, None) => self.ask_rest_within(Duration::ZERO),
        }
    }

    fn ask_rest_within(&mut self, delay: Duration) {
        self.rest_at = self.rest_at.into_iter().chain([clock::awake() + delay]).min();
    }

    fn reap(&mut self) {
        // Bounded, so that a tree which forks and exits without end can't hold off an order.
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
            .map(|failure| Refusal::of_failed_start(failure, &self.job.command[0].to_string_lossy()));
        let out_of_memory = cgroup_figure("memory.events", "oom_kill ").is_some_and(|kills| kills > 0);
        self.channel.send(&refusal.map_or(News::Exited { exit, out_of_memory }, News::Refused));
        if self.job.on_exit == OnExit::Kill || self.rest_at.is_some() {
            self.ask_rest_within(Duration::ZERO);
            self.end_at = self.end_at.into_iter().chain([clock::awake() + self.job.grace]).min();
        }
    }

    fn ask_rest(&mut self) {
        self.rest_asked = true;
        let rest: Vec<_> =
            procfs::all_pids().into_iter().filter(|pid| *pid != 1 && Some(*pid) != self.leader).collect();
        self.channel.send(&News::Leftovers(leftovers::listing(rest.iter().copied(), self.job.omit_arguments)));
        for identity in rest.into_iter().filter_map(procfs::identity) {
            let _ = process::signal(identity, &[self.job.signal, Signal::CONT]);
        }
    }
}

/// A figure of the container's cgroup, which is the root of its cgroup namespace.
fn cgroup_figure(file: &str, key: &str) -> Option<u64> {
    procfs::own_cgroup().filter(|own| own == "/")?;
    let text = std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

fn usage() -> Usage {
    let (cpu, largest) = process::children_usage().unzip();
    let peak_memory_bytes = cgroup_figure("memory.peak", "").or(largest);
    Usage { wall_seconds: None, cpu_seconds: cpu.map(|cpu| cpu.as_secs_f64()), peak_memory_bytes }
}
