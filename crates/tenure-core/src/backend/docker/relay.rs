//! The relay stands for the command outside its container. It has the container made, carries
//! streams and signals in and out, notes what happens, and exits as the command did.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use serde_json::Value;
use tenure_sys::log::LogFailure;
use tenure_sys::signals::{self, Signals};
use tenure_sys::{fd, process, procfs, sockets};

use super::channel::{Channel, RelayConfig};
use super::describe::{self, Overrides};
use super::engine::Engine;
use super::hooks::{Hooks, RunningHooks, Stage};
use super::notes::ContainerStatus;
use super::{additions, forward, rootless, streams};
use crate::backend::cgroup::{cgroupfs, controllers};
use crate::backend::container::exec_socket::ExecListener;
use crate::backend::container::protocol::{InitConfig, InitEvent, port_inside};
use crate::backend::container::{DEFAULT_LIMITS, relay};
use crate::model::caps::Limits;
use crate::model::container::ContainerSpec;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Identity;
use crate::model::record::{ContainerInfo, Exit};
use crate::model::signal::Signal;
use crate::model::spec::DEFAULT_GRACE;
use crate::model::text::with_port;
use crate::model::time::format_duration;
use crate::role::Role;
use crate::stderr::say;
use crate::store::live::{ContainerRef, Published};

/// How long init has to connect, once the engine has started it.
const INIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Relay {
    pub config: RelayConfig,
    pub status: ContainerStatus,
    pub is_rootless: bool,
    /// The signal that asks the command to stop.
    pub stop_signal: Signal,
    pub grace: Duration,
    /// What is still to be run before the command is asked to stop.
    pub pre_stop: Option<Hooks>,
    pub running_hooks: Option<RunningHooks>,
    pub has_failed_post_start: bool,
}

/// The relay's entry point. `encoded` is its configuration, from the role's variable.
pub(in crate::backend) fn run(encoded: &str) -> ! {
    let (config, command) = relay::read_launch::<RelayConfig>(encoded);
    if !process::die_with(config.keeper) {
        process::exit_now(125)
    }
    Role::ContainerRelay.assume(&["relay", config.notes.workload.as_str()]);
    let Ok(ContainerStatus { request, usage, .. }) = config.notes.read() else { process::exit_now(125) };
    let status = ContainerStatus { attempt: relay::attempt(), request, usage, ..ContainerStatus::default() };
    let (stop_signal, grace) = (config.spec.signal, config.spec.grace);
    let mut relay = Relay {
        config,
        status,
        is_rootless: false,
        stop_signal,
        grace,
        pre_stop: None,
        running_hooks: None,
        has_failed_post_start: false,
    };
    let exit = relay.run_container(command).unwrap_or_else(|error| {
        relay.status.refusal = Some(error.into());
        if let Err(error) = relay.save() {
            say(error);
        }
        Exit::with_code(125)
    });
    signals::exit_as(exit)
}

impl Relay {
    pub fn save(&self) -> Result<()> {
        self.config.notes.write(&self.status).cannot("note the container's state")
    }

    fn wanted_limits(&self) -> Limits {
        let is_image = matches!(self.config.spec.container, Some(ContainerSpec::Image(_)));
        let defaults = if is_image { DEFAULT_LIMITS } else { Limits::default() };
        self.config.spec.limits.or(defaults).tightest(self.config.outer_limits)
    }

    pub fn limits_to_ask_for(&self) -> Limits {
        if self.is_rootless { rootless::possible(self.wanted_limits()) } else { self.wanted_limits() }
    }

    /// A workload stays with the engine of its first attempt, which has its images, volumes and neighbours.
    fn engine(&self) -> Result<Engine> {
        match &self.status.request {
            Some(earlier) => Ok(earlier.engine.clone()),
            None => Engine::locate(),
        }
    }

    fn run_container(&mut self, command: Vec<OsString>) -> Result<Exit> {
        self.remove_earlier()?;
        let engine = self.engine()?;
        self.is_rootless = engine.is_rootless().cannot("use the engine")?;
        let listener = self.config.notes.listen().cannot("make a socket for the container")?;
        let additions = additions::gather(&self.config, self.status.attempt).cannot("find Tenure's own program")?;
        let (id, private_ports, compose) = match self.config.spec.container.clone() {
            Some(ContainerSpec::Image(image)) => {
                let id = self.make_from_image(&engine, &image, &additions)?;
                (id, relay::wanted_ports(&image, additions.offered), None)
            }
            Some(ContainerSpec::Compose(name)) => {
                let (id, service) = self.make_from_compose(&engine, &name, &additions)?;
                (id, service.private_ports.clone(), Some(service))
            }
            Some(ContainerSpec::Exec(_)) | None => return Err(Error::usage("the docker back end needs --image")),
        };
        let signals = Signals::open().cannot("receive signals")?;
        self.give_up_if_signalled(&signals);
        let output = engine.attach(&id).and_then(streams::connect).cannot("attach to the container")?;
        let started = match &compose {
            Some(service) => service.start(&id),
            None => engine.start(&id),
        };
        started.cannot("start the container")?;
        let (channel, init, net_namespace) = accept_init(listener, &output)?;

        // Init waits to be sent its command, so nothing runs unless all of these checks pass.
        let inspected = engine.inspect(&id).cannot("inspect the container")?;
        self.check_limits(&inspected, &id, init)?;
        let published = self.publish(&inspected, private_ports)?;
        let mut overrides = Overrides::default();
        let mut post_start = None;
        if let Some(service) = compose {
            if service.has_grace_period() {
                self.take_grace_period(&inspected);
            }
            overrides = service.overrides;
            post_start = Hooks::of(Stage::PostStart, &engine, &id, service.post_start);
            self.pre_stop = Hooks::of(Stage::PreStop, &engine, &id, service.pre_stop);
        }
        (self.status.grace, self.status.is_in_post_start) = (Some(self.grace), post_start.is_some());
        let command = if command.is_empty() {
            self.own_command(&engine, &inspected, overrides)?
        } else {
            with_port(&command, port_inside(&self.config.spec))
        };
        self.give_up_if_signalled(&signals);
        let cgroup = init.and_then(|init| procfs::cgroup_of(init.pid)).filter(|cgroup| cgroup.contains(&id));
        self.status.image = inspected["Config"]["Image"].as_str().unwrap_or_default().into();
        let container = ContainerInfo { id: id.clone(), image: self.status.image.clone() };
        self.status.running = Some(ContainerRef {
            id,
            init,
            cgroup: cgroup.as_deref().and_then(cgroupfs::id_of),
            net_namespace,
            shares_network: describe::shares_network(&inspected),
            published,
        });
        let for_exec =
            self.config.spec.service.as_ref().map(|_| ExecListener::bind(&self.config.notes.folder, &container));
        let for_exec = for_exec.transpose().cannot("listen for `tenure exec`")?;
        self.save()?;
        channel.send(&InitConfig::new(&self.config.spec, command, self.grace));
        self.finish_start(post_start)?;
        self.pass_messages(channel, &signals, for_exec.as_ref());
        drop(for_exec);
        if self.status.exit.is_none() {
            // The kernel may have picked init itself, as when files in /tmp are what fills the memory.
            let folder = cgroup.as_deref().and_then(cgroupfs::folder_of);
            self.status.out_of_memory = folder.is_some_and(|folder| controllers::refusals(&folder).killed > 0);
            self.save().log_failure();
        }

        // The engine may still hold output.
        while fd::wait([Some(output.as_fd()), Some(signals.as_fd())], None).is_ok_and(|[done, _]| !done) {
            signals.take();
        }
        // If no exit was reported, init has died first, and the kernel has then killed the command.
        Ok(self.status.exit.unwrap_or(Exit::by_signal(Signal::KILL)))
    }

    /// Returns the addresses that lead to the container from this process's network.
    fn publish(&self, inspected: &Value, private_ports: Vec<Published>) -> Result<Vec<Published>> {
        let on_host = describe::published(inspected);
        let Some(host) = &self.config.host else { return Ok(on_host) };
        if inspected["HostConfig"]["NetworkMode"] == "host" {
            return Err(Error::usage(
                "a container on the host's network would not have this private network's localhost: publish its ports \
                 instead, or start it from outside",
            ));
        }
        forward::start(host, &private_ports, &on_host)?;
        Ok(private_ports)
    }

    /// A signal that came before the command can only mean that it is not to start.
    fn give_up_if_signalled(&self, signals: &Signals) {
        let ends = [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT, self.config.spec.signal];
        let ending =
            signals.take().into_iter().find(|it| ends.contains(&it.signal) && !signals::was_ignored(it.signal));
        if let Some(received) = ending {
            signals::exit_as(Exit::by_signal(received.signal));
        }
    }

    fn check_limits(&mut self, inspected: &Value, id: &str, init: Option<Identity>) -> Result<()> {
        self.status.limits = describe::limits(inspected, controllers::has_swap());
        if self.is_rootless
            && let Some(init) = init
        {
            self.status.limits = rootless::in_force(self.status.limits, id, init.pid);
        }
        self.status.unenforced = describe::dropped(self.wanted_limits(), self.status.limits);
        if self.config.spec.slice.is_some() {
            self.status.unenforced.push("slice".into());
        }
        match describe::dropped(self.config.spec.limits, self.status.limits).first() {
            Some(cap) if !self.config.spec.best_effort => Err(Error::system(format!(
                "the engine can't enforce --{cap}: `docker info` or `podman info` says what it lacks, and \
                 --best-effort runs without it"
            ))),
            _ => Ok(()),
        }
    }

    /// The file's `stop_grace_period` replaces only the default.
    fn take_grace_period(&mut self, inspected: &Value) {
        let Some(period) = describe::stop_timeout(inspected) else { return };
        if self.grace == DEFAULT_GRACE {
            self.grace = period;
        } else if self.grace < period {
            let [grace, period] = [self.grace, period].map(format_duration);
            say(format_args!("the Compose file's `stop_grace_period` of {period} gives way to a `grace` of {grace}"));
        }
    }

    fn own_command(&mut self, engine: &Engine, inspected: &Value, overrides: Overrides) -> Result<Vec<OsString>> {
        let image =
            engine.inspect_image(inspected["Image"].as_str().unwrap_or_default()).cannot("inspect the image")?;
        self.status.own_command = describe::own_command(&image, overrides);
        if self.status.own_command.is_empty() {
            return Err(Error::usage("the image has no command of its own: give one"));
        }
        if self.stop_signal == Signal::TERM
            && let Some(name) = describe::stop_signal(inspected)
        {
            match name.parse() {
                Ok(signal) => self.stop_signal = signal,
                Err(_) => {
                    say(format_args!("`stop_signal` is ignored: Tenure sends TERM, since it does not know {name:?}"))
                }
            }
        }
        Ok(self.status.own_command.iter().map(OsString::from).collect())
    }
}

/// Accepts exactly one connection. Returns the channel, init as it is seen from here, and its network namespace.
fn accept_init(listener: UnixListener, output: &File) -> Result<(Channel, Option<Identity>, u64)> {
    let absent = || {
        Error::system(
            "Tenure's init did not start in the container: the engine must run on this kernel and see these files, \
             and the container's user must be allowed to run this program",
        )
    };
    let [has_connected, _] =
        fd::wait([Some(listener.as_fd()), Some(output.as_fd())], Some(INIT_TIMEOUT)).cannot("wait")?;
    if !has_connected {
        return Err(absent());
    }
    let (stream, _) = listener.accept().cannot("hear from the container")?;
    let init = sockets::peer(&stream).and_then(procfs::identity);
    let mut channel = Channel::new(stream);
    match channel.receive() {
        Some(InitEvent::Here { net_namespace }) => Ok((channel, init, net_namespace)),
        _ => Err(absent()),
    }
}
