//! The relay stands for the command outside its container. It has the container made, carries
//! streams and signals in and out, notes what happens, and exits as the command did.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use serde_json::Value;
use tenure_sys::signals::{self, Received, Signals};
use tenure_sys::{fd, process, procfs, sockets, startup};

use super::channel::{Channel, Job, News, Order, RelayOrders};
use super::describe::{self, Overrides};
use super::engine::Engine;
use super::notes::Account;
use super::{additions, streams};
use crate::backend::cgroup::{cgroupfs, controllers};
use crate::model::caps::Limits;
use crate::model::container::ContainerSpec;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Identity;
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::spec::OnExit;
use crate::role::Role;
use crate::stderr::say;
use crate::store::live::ContainerRef;
use crate::wire::{self, Version};

/// How long init has to call, once the engine has started it.
const INIT_TIMEOUT: Duration = Duration::from_secs(60);
/// Init's own deadline comes this long after the keeper's.
const LIFETIME_MARGIN: Duration = Duration::from_secs(10);
/// What a workload is given, but for `TENURE_HOME`, which is out of a container's reach.
const TASK_VARIABLES: [&str; 4] = ["TENURE_SESSION", "TENURE_WORKLOAD", "TENURE_ATTEMPT", "TRACEPARENT"];
const SERVICE_VARIABLES: [&str; 3] = ["TENURE_SERVICE", "TENURE_GENERATION", "TENURE_MARKER"];

pub(super) struct Relay {
    pub orders: RelayOrders,
    pub account: Account,
    /// What asks the command to stop.
    stop_signal: Signal,
}

/// The relay's life. `encoded` are its orders, from the role's variable.
pub(in crate::backend) fn run(encoded: &str) -> ! {
    let (Ok(orders), Ok(arguments)) = (wire::decode::<RelayOrders>(encoded.as_bytes()), startup::own_arguments())
    else {
        say("the container's relay can't read what it is to run");
        process::exit_now(125)
    };
    if !process::die_with(orders.keeper) {
        process::exit_now(125)
    }
    let command = arguments.into_iter().skip(3).collect();
    Role::ContainerRelay.assume(&["relay", orders.notes.workload.as_str()]);
    let Ok(Account { order, usage, .. }) = orders.notes.read() else { process::exit_now(125) };
    let attempt = std::env::var("TENURE_ATTEMPT").ok().and_then(|attempt| attempt.parse().ok()).unwrap_or(1);
    let account = Account { attempt, order, usage, ..Account::default() };
    let mut relay = Relay { stop_signal: orders.spec.signal, orders, account };
    let exit = relay.run_container(command).unwrap_or_else(|error| {
        relay.account.refusal = Some(error.into());
        if let Err(error) = relay.save() {
            say(error);
        }
        Exit::with_code(125)
    });
    signals::exit_as(exit)
}

impl Relay {
    pub fn save(&self) -> Result<()> {
        self.orders.notes.write(&self.account).cannot("note the container's state")
    }

    pub fn wanted_limits(&self) -> Limits {
        let is_image = matches!(self.orders.spec.container, Some(ContainerSpec::Image(_)));
        self.orders.spec.limits.or(describe::DEFAULT_LIMITS.only(|_| is_image)).tightest(self.orders.outer_limits)
    }

    fn run_container(&mut self, command: Vec<OsString>) -> Result<Exit> {
        self.remove_earlier()?;
        let engine = Engine::locate()?;
        let listener = self.orders.notes.listen().cannot("make a socket for the container")?;
        let additions = additions::gather(&self.orders, self.account.attempt).cannot("find Tenure's own program")?;
        let (id, overrides) = match self.orders.spec.container.clone() {
            Some(ContainerSpec::Image(image)) => {
                (self.make_from_image(&engine, &image, &additions)?, Overrides::default())
            }
            Some(ContainerSpec::Compose(service)) => self.make_from_compose(&engine, &service, &additions)?,
            None => return Err(Error::usage("the docker back end needs --image")),
        };
        let signals = Signals::open().cannot("receive signals")?;
        self.give_up_if_signalled(&signals);
        let output = engine.attach(&id).and_then(streams::connect).cannot("attach to the container")?;
        engine.start(&id).cannot("start the container")?;
        let (mut channel, init, net_namespace) = meet_init(listener, &output)?;

        // Init waits for its job, so nothing runs unless all of this holds.
        let inspected = engine.inspect(&id).cannot("inspect the container")?;
        self.check_limits(&inspected)?;
        let command =
            if command.is_empty() { self.own_command(&engine, &inspected, overrides)? } else { self.fill(command) };
        self.give_up_if_signalled(&signals);
        let cgroup = init.and_then(|init| procfs::cgroup_of(init.pid)).filter(|cgroup| cgroup.contains(&id));
        self.account.image = inspected["Config"]["Image"].as_str().unwrap_or_default().into();
        self.account.running = Some(ContainerRef {
            id,
            init,
            cgroup: cgroup.as_deref().and_then(cgroupfs::id_of),
            net_namespace,
            shares_network: describe::shares_network(&inspected),
            published: describe::published(&inspected),
        });
        self.save()?;
        channel.send(&self.job(command));
        self.orders.notes.notify();
        self.pass_messages(&mut channel, &signals);
        if self.account.exit.is_none() {
            // The kernel may have picked init itself, as when files in /tmp are what fills the memory.
            let folder = cgroup.as_deref().and_then(cgroupfs::folder_of);
            self.account.out_of_memory = folder.is_some_and(|folder| controllers::refusals(&folder).killed > 0);
            let _ = self.save();
        }

        // The engine may still hold output.
        while fd::wait([Some(output.as_fd()), Some(signals.as_fd())], None).is_ok_and(|[done, _]| !done) {
            signals.take();
        }
        // Init went first, and the kernel then kills the rest.
        Ok(self.account.exit.unwrap_or(Exit::by_signal(Signal::KILL)))
    }

    /// A signal that came before the command can only mean that it is not to start.
    fn give_up_if_signalled(&self, signals: &Signals) {
        let ends = [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT, self.orders.spec.signal];
        let ending =
            signals.take().into_iter().find(|it| ends.contains(&it.signal) && !signals::was_ignored(it.signal));
        if let Some(received) = ending {
            signals::exit_as(Exit::by_signal(received.signal));
        }
    }

    fn check_limits(&mut self, inspected: &Value) -> Result<()> {
        self.account.limits = describe::limits(inspected, controllers::has_swap());
        self.account.unenforced = describe::dropped(self.wanted_limits(), self.account.limits);
        self.account.unenforced.extend(self.orders.spec.slice.as_ref().map(|_| "slice".into()));
        match describe::dropped(self.orders.spec.limits, self.account.limits).first() {
            Some(cap) if !self.orders.spec.best_effort => Err(Error::system(format!(
                "the engine can't enforce --{cap}: `docker info` says what it lacks, and --best-effort runs without it"
            ))),
            _ => Ok(()),
        }
    }

    fn own_command(&mut self, engine: &Engine, inspected: &Value, overrides: Overrides) -> Result<Vec<OsString>> {
        let image =
            engine.inspect_image(inspected["Image"].as_str().unwrap_or_default()).cannot("inspect the image")?;
        self.account.own_command = describe::own_command(&image, overrides);
        if self.account.own_command.is_empty() {
            return Err(Error::usage("the image has no command of its own: give one"));
        }
        if self.stop_signal == Signal::TERM {
            self.stop_signal = describe::stop_signal(inspected).unwrap_or(Signal::TERM);
        }
        Ok(self.account.own_command.iter().map(OsString::from).collect())
    }

    /// A Compose service listens where its file says, and is told no port.
    fn port_inside(&self) -> Option<u16> {
        let Some(ContainerSpec::Image(image)) = &self.orders.spec.container else { return None };
        Some(image.port_inside(self.orders.spec.service.as_ref()?.port?))
    }

    fn fill(&self, command: Vec<OsString>) -> Vec<OsString> {
        crate::model::text::with_port(&command, self.port_inside())
    }

    fn job(&self, command: Vec<OsString>) -> Job {
        let spec = &self.orders.spec;
        let own = TASK_VARIABLES.iter().chain(SERVICE_VARIABLES.iter().filter(|_| spec.service.is_some()));
        let asked = if let Some(ContainerSpec::Image(image)) = &spec.container { &image.variables[..] } else { &[] };
        let port = self.port_inside().map(|port| ("PORT".to_owned(), Some(port.to_string())));
        let named = port.into_iter().chain(asked.iter().cloned()).chain(own.map(|name| ((*name).to_owned(), None)));
        let variables = named.filter_map(|(name, value)| {
            let value = value.map(OsString::from).or_else(|| std::env::var_os(&name))?;
            Some((name, value))
        });
        Job {
            version: Version::CURRENT,
            command,
            variables: variables.collect(),
            signal: spec.signal,
            grace: spec.grace,
            on_exit: spec.on_exit,
            lifetime: spec.timeout.map(|timeout| timeout + spec.grace + LIFETIME_MARGIN),
            omit_arguments: spec.omit_arguments,
        }
    }

    /// Returns when init has gone.
    fn pass_messages(&mut self, channel: &mut Channel, signals: &Signals) {
        while let Ok([told, signalled]) = channel.wait(signals.as_fd(), None) {
            if signalled {
                signals.take().into_iter().for_each(|received| self.pass_on(channel, received));
            }
            if told {
                let Some(news) = channel.receive() else { return };
                self.note(news);
            }
        }
    }

    fn pass_on(&self, channel: &Channel, Received { signal, sender, by_kernel, .. }: Received) {
        let by_keeper = sender == self.orders.keeper;
        match signal {
            Signal::CHLD => {}
            _ if !by_keeper && signals::was_ignored(signal) => {}
            // In there the group is orphaned, and the kernel would discard this signal.
            Signal::TSTP | Signal::TTIN | Signal::TTOU => {
                channel.send(&Order::SignalAll(Signal::STOP));
                signals::stop_self(signal, || false);
                channel.send(&Order::SignalAll(Signal::CONT));
            }
            _ if by_keeper && signal == self.orders.spec.signal => {
                channel.send(&Order::SignalCommand(self.stop_signal));
                channel.send(&Order::WindDown);
            }
            _ if self.orders.spec.stop_on.contains(&signal) => {
                channel.send(&Order::SignalCommand(signal));
                channel.send(&Order::WindDown);
            }
            // A terminal signals a whole job.
            _ if by_kernel => channel.send(&Order::SignalAll(signal)),
            _ => channel.send(&Order::SignalCommand(signal)),
        }
    }

    fn note(&mut self, news: News) {
        let account = &mut self.account;
        let is_over = matches!(news, News::Exited { .. }) && self.orders.spec.on_exit == OnExit::Kill;
        match news {
            News::Here { .. } => {}
            News::Refused(refusal) => account.refusal = Some(refusal),
            News::Exited { exit, out_of_memory } => (account.exit, account.out_of_memory) = (Some(exit), out_of_memory),
            News::Leftovers(leftovers) => account.leftovers = leftovers,
            News::Used(used) => {
                let total = &mut account.usage;
                total.cpu_seconds = used.cpu_seconds.map(|seconds| seconds + total.cpu_seconds.unwrap_or(0.0));
                total.peak_memory_bytes = total.peak_memory_bytes.max(used.peak_memory_bytes);
            }
        }
        // On a full disk the keeper still has this process's own exit.
        let _ = self.save();
        if is_over {
            // The engine's time to wind up is not the command's, and must not make it a timeout.
            self.orders.notes.notify();
        }
    }
}

/// Takes one call and no other. Returns the line, init as it is seen from here, and its network namespace.
fn meet_init(listener: UnixListener, output: &File) -> Result<(Channel, Option<Identity>, u64)> {
    let absent = || {
        Error::system(
            "Tenure's init did not start in the container: the engine must run on this kernel and see these files, \
             and the container's user must be allowed to run this program",
        )
    };
    let [called, _] = fd::wait([Some(listener.as_fd()), Some(output.as_fd())], Some(INIT_TIMEOUT)).cannot("wait")?;
    let (stream, _) = called.then(|| listener.accept()).ok_or_else(absent)?.cannot("hear from the container")?;
    let init = sockets::peer(&stream).and_then(procfs::identity);
    let mut channel = Channel::new(stream);
    match channel.receive() {
        Some(News::Here { net_namespace }) => Ok((channel, init, net_namespace)),
        _ => Err(absent()),
    }
}
