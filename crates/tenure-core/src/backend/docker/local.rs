//! The relay of a container on this kernel. The engine carries its streams and publishes its ports, and a socket carries
//! signals in and init's reports out.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use serde_json::Value;
use tenure_sys::log::LogFailure;
use tenure_sys::signals::{self, Received, Signals};
use tenure_sys::{fd, procfs, sockets};

use super::background::Background;
use super::channel::Channel;
use super::engine::REMOTE_VARIABLE;
use super::lifecycle::Lifecycle;
use super::relay::{INIT_TIMEOUT, Made, Prepared, Relay, RelayConfig};
use super::{additions, describe, forward, rootless, streams};
use crate::backend::cgroup::{cgroupfs, controllers};
use crate::backend::container::exec_socket::ExecListener;
use crate::backend::container::protocol::{InitEvent, InitRequest};
use crate::backend::container::relay::{self, Reaction};
use crate::model::container::ContainerSpec;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Identity;
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::verdict::Disruption;
use crate::stderr::say;
use crate::store::live::{ContainerRef, Published};

pub(super) fn run(mut relay: Relay<'_>, command: Vec<OsString>) -> Result<()> {
    let config = relay.config;
    let listener = config.notes.listen().cannot("make a socket for the container")?;
    let additions = additions::for_local(config, relay.status.latest.number).cannot("find Tenure's own program")?;
    let made = relay.make(&additions)?;
    let signals = Signals::open().cannot("receive signals")?;
    relay.give_up_if_signalled(&signals);
    let output = relay.engine.attach(&made.id).and_then(streams::connect).cannot("attach to the container")?;
    relay.start(&made)?;
    let (channel, init, net_namespace) = accept_init(listener, &output)?;

    // Init waits to be sent its command, so nothing runs unless all of these checks pass.
    let inspected = relay.engine.inspect(&made.id).cannot("inspect the container")?;
    let mut limits = describe::limits(&inspected, controllers::has_swap());
    if relay.is_rootless
        && let Some(init) = init
    {
        limits = rootless::in_force(limits, &made.id, init.pid);
    }
    relay.check_limits(limits)?;
    let cgroup = init.and_then(|init| procfs::cgroup_of(init.pid)).filter(|cgroup| cgroup.contains(&made.id));
    let local = ContainerRef {
        id: made.id.clone(),
        init,
        cgroup: cgroup.as_deref().and_then(cgroupfs::id_of),
        net_namespace,
        shares_network: describe::shares_network(&inspected),
        published: publish(config, &made, &inspected)?,
    };
    let Prepared { container, config: init_config, lifecycle } = relay.prepare(made, &inspected, command)?;
    relay.give_up_if_signalled(&signals);
    let for_exec = config.listen_for_exec(&container)?;
    let attempt = &mut relay.status.latest;
    (attempt.container, attempt.local, attempt.grace) = (Some(container), Some(local), Some(lifecycle.grace));
    if let Err(error) = relay.save() {
        (relay.status.latest.container, relay.status.latest.local) = (None, None);
        return Err(error);
    }
    channel.send(&init_config);
    config.notes.notify();
    Running { relay: &mut relay, lifecycle, channel }.pass_messages(&signals, for_exec);

    let attempt = &mut relay.status.latest;
    if attempt.exit.is_none() {
        // Init has died first, and the kernel has then killed the command. The kernel may have picked init for its memory,
        // as when files in /tmp are what fills that.
        let folder = cgroup.as_deref().and_then(cgroupfs::folder_of);
        attempt.out_of_memory = folder.is_some_and(|folder| controllers::cap_counts(&folder).killed > 0);
        attempt.exit = Some(Exit::by_signal(Signal::KILL));
        relay.save().log_failure();
    }
    // The engine may still hold output.
    while fd::wait([Some(output.as_fd()), Some(signals.as_fd())], None).is_ok_and(|[done, _]| !done) {
        signals.take();
    }
    if let Err(cause) = output.result() {
        say(format_args!("cannot write the command's output: {cause}"));
        relay.status.latest.disruption = Some(Disruption::OutputFailed);
    }
    Ok(())
}

/// Returns the addresses that lead to the container from this process's network.
fn publish(config: &RelayConfig, made: &Made, inspected: &Value) -> Result<Vec<Published>> {
    let on_host = describe::published(inspected);
    let Some(host) = &config.host else { return Ok(on_host) };
    if inspected["HostConfig"]["NetworkMode"] == "host" {
        return Err(Error::usage(
            "a container on the host's network would not have this private network's localhost: publish its ports \
             instead, or start it from outside",
        ));
    }
    let wanted = match (&made.compose, &config.spec.container) {
        (Some(service), _) => service.private_ports.clone(),
        (None, Some(ContainerSpec::Image(image))) => relay::wanted_ports(image, config.offered_port()),
        (None, _) => Vec::new(),
    };
    forward::start(host, &wanted, &on_host)?;
    Ok(wanted)
}

/// Accepts exactly one connection. Returns the channel, init as it is seen from here, and its network namespace.
fn accept_init(listener: UnixListener, output: &Background) -> Result<(Channel, Option<Identity>, u64)> {
    let absent = || {
        Error::system(format!(
            "Tenure's init did not start in the container: the container's user must be allowed to run this program, \
             and an engine that does not see these files needs {REMOTE_VARIABLE}=1"
        ))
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

struct Running<'a, 'b> {
    relay: &'a mut Relay<'b>,
    lifecycle: Lifecycle,
    channel: Channel,
}

impl Running<'_, '_> {
    /// Returns when init has gone.
    fn pass_messages(mut self, signals: &Signals, for_exec: Option<ExecListener>) {
        loop {
            let requests = self.lifecycle.advance();
            self.send(&requests);
            self.relay.note_hooks(&self.lifecycle);
            let (hooks, time_left) = self.lifecycle.next_advance();
            let others = [Some(signals.as_fd()), hooks, for_exec.as_ref().map(AsFd::as_fd)];
            let Some([has_event, signalled, _, has_exec]) = self.channel.wait(others, time_left).log_failure() else {
                break;
            };
            if has_event {
                let Some(event) = self.channel.receive() else { break };
                self.note(event);
            }
            if has_exec && let Some(connection) = for_exec.as_ref().and_then(ExecListener::accept) {
                self.channel.send_with_descriptor(&InitRequest::Exec, connection.as_fd()).log_failure();
            }
            if signalled {
                for received in signals.take() {
                    self.pass_on(received);
                }
            }
        }
        self.lifecycle.finish();
        self.relay.note_hooks(&self.lifecycle);
    }

    fn send(&self, requests: &[InitRequest]) {
        for request in requests {
            self.channel.send(request);
        }
    }

    fn pass_on(&mut self, received: Received) {
        let requests = match relay::reaction(received, self.relay.config.keeper, &self.relay.config.spec) {
            Reaction::Ignore => return,
            Reaction::Suspend => {
                self.channel.send(&InitRequest::SignalAll(Signal::STOP));
                signals::stop_self(received.signal, || false);
                vec![InitRequest::SignalAll(Signal::CONT)]
            }
            Reaction::Stop => self.lifecycle.stop(),
            Reaction::Send(requests) => requests,
        };
        self.send(&requests);
    }

    fn note(&mut self, event: InitEvent) {
        let config = self.relay.config;
        let is_over = config.ends_the_command(&event);
        self.relay.status.latest.note(event);
        self.lifecycle.update(&mut self.relay.status.latest, &config.spec);
        self.relay.save().log_failure();
        if is_over {
            config.notes.notify();
        }
    }
}
