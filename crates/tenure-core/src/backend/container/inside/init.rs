//! The loop of an init. It runs one command at most, and only when the relay says so. It ends that command when it
//! hears no heartbeat, which takes no keeper, API server or kubelet.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use tenure_sys::log::LogFailure;
use tenure_sys::signals::{Inheritance, Received, Signals};
use tenure_sys::{clock, fd, process, sockets};

use super::FinalReport;
use super::exec::Launcher;
use super::ports::Ports;
use crate::backend::container::copy::duplicate;
use crate::backend::container::link::{Destination, Link, Message};
use crate::backend::container::protocol::{InitConfig, InitEvent, InitRequest};
use crate::backend::container::streams::{Stream, Streams};
use crate::backend::container::supervisor::{self, InitKind, Supervisor};
use crate::backend::container::timing::{ABANDONED_GRACE, LINGER, Timing};
use crate::model::error::Error;
use crate::model::signal::Signal;
use crate::model::teardown::Time;
use crate::model::time::MAX_DURATION;
use crate::model::verdict::Disruption;

/// How long an abandoned init goes on killing before it exits.
const LAST_KILL_TIMEOUT: Duration = Duration::from_secs(3);
/// How often KILL is repeated.
const KILL_INTERVAL: Duration = Duration::from_millis(100);

/// How the relay reaches an init.
pub(crate) enum Transport {
    /// A pod's init takes a new connection at any time.
    Bridges(UnixListener, Launcher),
    /// The init of a Docker container on another machine uses the container's own input and output.
    Attached(Launcher),
    /// The init of an `exec` has one connection. When that ends, its caller is gone. The time is the most grace that the
    /// command gets when its service ends.
    Once(UnixStream, Duration),
}

/// One connection to the relay. None of it blocks.
struct Bridge {
    input: File,
    output: File,
}

impl Bridge {
    /// It has descriptors of its own, which the command does not inherit.
    fn new(input: impl AsFd, output: impl AsFd) -> io::Result<Self> {
        let bridge = Self { input: duplicate(input)?, output: duplicate(output)? };
        rustix::io::ioctl_fionbio(&bridge.input, true)?;
        rustix::io::ioctl_fionbio(&bridge.output, true)?;
        Ok(bridge)
    }
}

struct Init {
    kind: InitKind,
    /// The most grace that the command gets when init is told to stop.
    grace_if_stopped: Duration,
    timing: Timing,
    inheritance: Inheritance,
    signals: Signals,
    /// Without this, a connection that has ended can't be replaced.
    listener: Option<UnixListener>,
    launcher: Option<Launcher>,
    bridge: Option<Bridge>,
    link: Link,
    streams: Streams,
    ports: Ports,
    supervisor: Option<Supervisor>,
    disruption: Option<Disruption>,
    heard_at: Time,
    /// Until then a service needs no heartbeat.
    lease_end: Time,
    /// When the last process was seen to have ended.
    empty_since: Option<Time>,
    next_heartbeat: Time,
    next_kill: Time,
    /// Set once the heartbeat has timed out. Init exits then, whatever is left.
    give_up_at: Option<Time>,
    /// The relay has been sent all that there is to say.
    is_finished: bool,
}

pub(crate) fn run(inheritance: Inheritance, timing: Timing, transport: Transport) -> io::Result<FinalReport> {
    let (kind, listener, launcher, bridge, grace_if_stopped) = match transport {
        Transport::Bridges(listener, launcher) => {
            listener.set_nonblocking(true)?;
            (InitKind::Remote, Some(listener), Some(launcher), None, MAX_DURATION)
        }
        Transport::Attached(launcher) => {
            (InitKind::Remote, None, Some(launcher), Some(Bridge::new(io::stdin(), io::stdout())?), MAX_DURATION)
        }
        Transport::Once(connection, grace) => {
            (InitKind::Exec, None, None, Some(Bridge::new(&connection, &connection)?), grace)
        }
    };
    let now = clock::awake();
    let mut init = Init {
        kind,
        grace_if_stopped,
        timing,
        inheritance,
        signals: Signals::open()?,
        listener,
        launcher,
        bridge,
        link: Link::default(),
        streams: Streams::default(),
        ports: Ports::default(),
        supervisor: None,
        disruption: None,
        heard_at: now,
        lease_end: now,
        empty_since: None,
        next_heartbeat: now,
        next_kill: now,
        give_up_at: None,
        is_finished: false,
    };
    while init.take_turn()? {
        init.wait()?;
    }
    Ok(FinalReport { exit: init.supervisor.and_then(|supervisor| supervisor.exit), disruption: init.disruption })
}

impl Init {
    /// Returns whether the loop goes on.
    fn take_turn(&mut self) -> io::Result<bool> {
        self.accept();
        for message in self.receive() {
            self.handle(message)?;
        }
        let is_told_to_stop = self.signals.take().iter().any(|received| self.is_stop_request(received));
        if is_told_to_stop {
            self.disrupt(Disruption::Stopped, self.grace_if_stopped);
        }
        let now = clock::awake();
        if self.give_up_at.is_none() && now >= self.abandoned_at() {
            self.give_up_at = Some(now + ABANDONED_GRACE + LAST_KILL_TIMEOUT);
            self.disrupt(Disruption::Abandoned, ABANDONED_GRACE);
        }
        self.supervise(now);
        self.ports.look_if_due(&mut self.link);
        self.streams.pump(&mut self.link);
        let is_empty = !process::has_children();
        if self.supervisor.is_some() && is_empty {
            let empty_since = *self.empty_since.get_or_insert(now);
            if now >= empty_since + LINGER {
                self.streams.drop_connections();
            }
        }
        if self.empty_since.is_some() && !self.streams.has_sources() && !self.is_finished {
            self.link.send(&Message::Event(InitEvent::Used(supervisor::usage(self.kind == InitKind::Remote))));
            self.link.send(&Message::Finished);
            self.streams = Streams::default();
            self.is_finished = true;
        }
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + self.timing.heartbeat_interval();
            self.link.acknowledge();
        }
        self.send();

        let is_unwanted = self.supervisor.is_none() && self.disruption.is_some();
        let has_given_up = self.give_up_at.is_some_and(|at| is_empty || now >= at);
        let is_done = self.is_finished && self.link.is_acknowledged();
        Ok(!(is_unwanted || has_given_up || is_done))
    }

    /// Sender 0 is outside the container, and 1 is the service's init. The node sends the image's own stop signal, which
    /// need not be TERM.
    fn is_stop_request(&self, received: &Received) -> bool {
        if self.kind == InitKind::Exec {
            return received.sender == 1 && received.signal == Signal::TERM;
        }
        received.sender == 0 && !matches!(received.signal, Signal::CHLD | Signal::CONT)
    }

    fn abandoned_at(&self) -> Time {
        if self.listener.is_none() && self.bridge.is_none() {
            return Time::ZERO;
        }
        self.lease_end.max(self.heard_at + self.timing.timeout)
    }

    fn handle(&mut self, message: Message) -> io::Result<()> {
        match self.streams.handle(message) {
            Some(Message::Start { config, folder, timing, is_merged, ports }) if self.supervisor.is_none() => {
                (self.ports, self.timing) = (Ports::new(ports), timing);
                self.start(config, folder, is_merged)?;
            }
            Some(Message::Request(request)) => self.request(&request),
            Some(Message::Lease(left)) => self.lease_end = clock::awake() + left,
            Some(Message::Connect { number, to }) => {
                let socket = self.connect(&to);
                if socket.and_then(|socket| self.streams.add_connection(number, socket)).log_failure().is_none() {
                    self.link.send(&Message::End(Stream::Connection(number)));
                    self.link.send(&Message::Closed(Stream::Connection(number)));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn connect(&mut self, to: &Destination) -> io::Result<OwnedFd> {
        match (to, &self.launcher, &self.supervisor) {
            (Destination::Port(port), ..) => self.ports.connect(*port, &mut self.link),
            (Destination::Exec, Some(launcher), Some(service)) if !service.is_stopping() => {
                let (near, far) = UnixStream::pair()?;
                launcher.start(far.into(), &service.config)?;
                Ok(near.into())
            }
            (Destination::Exec, ..) => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }

    fn wait(&self) -> io::Result<()> {
        let mut others = vec![(self.signals.as_fd(), false)];
        others.extend(self.listener.iter().map(|listener| (listener.as_fd(), false)));
        if let Some(bridge) = &self.bridge {
            others.push((bridge.input.as_fd(), false));
            if !self.link.outgoing.is_empty() {
                others.push((bridge.output.as_fd(), true));
            }
        }
        let now = clock::awake();
        let step = match &self.supervisor {
            Some(_) if !process::has_children() => {
                self.empty_since.map(|since| since + LINGER).filter(|end| now < *end)
            }
            Some(supervisor) if supervisor.is_time_to_kill(now) => Some(self.next_kill),
            Some(supervisor) => supervisor.deadline(),
            None => None,
        };
        let silence = self.give_up_at.unwrap_or(self.abandoned_at());
        let wake_at =
            [step, self.ports.next_look()].into_iter().flatten().fold(silence.min(self.next_heartbeat), Time::min);
        self.streams.wait(&others, wake_at.saturating_sub(now))
    }

    /// The newest bridge replaces the one before, whose connection may be dead without its knowing. The command itself
    /// may not connect, or it could be its own heartbeat.
    fn accept(&mut self) {
        if let Some(Ok((bridge, _))) = self.listener.as_ref().map(UnixListener::accept)
            && sockets::peer(&bridge).is_some_and(supervisor::is_from_outside)
            && let Ok(bridge) = Bridge::new(&bridge, &bridge)
        {
            self.bridge = Some(bridge);
            self.link.restart();
        }
    }

    fn receive(&mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        let Some(bridge) = &mut self.bridge else { return messages };
        let mut buffer = vec![0; 64 * 1024];
        match bridge.input.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(length) if length > 0 && self.link.receive(&buffer[..length], &mut messages).is_ok() => {
                self.heard_at = clock::awake();
            }
            _ => self.bridge = None,
        }
        messages
    }

    fn send(&mut self) {
        let Some(bridge) = &mut self.bridge else { return self.link.outgoing.clear() };
        // A bridge that has gone is dropped by a later read, after all that it has sent.
        if let Ok(length) = bridge.output.write(&self.link.outgoing) {
            self.link.outgoing.drain(..length);
        }
    }

    /// The command inherits pipes in place of this process's own streams. So nothing of it reaches the cluster's logs.
    fn start(&mut self, config: InitConfig, folder: Option<PathBuf>, is_merged: bool) -> io::Result<()> {
        if let Some(folder) = folder
            && let Err(cause) = std::env::set_current_dir(&folder)
        {
            let refusal = Error::usage(format!("--cwd: cannot enter {}: {cause}", folder.display()));
            self.link.send(&Message::Event(InitEvent::Refused(refusal.into())));
            self.link.send(&Message::Finished);
            self.is_finished = true;
            return Ok(());
        }
        let own_errors = io::stderr().as_fd().try_clone_to_owned()?;
        let ((input, to_input), (from_output, output)) = (fd::pipe()?, fd::pipe()?);
        dup2_stdin(input)?;
        dup2_stdout(&output)?;
        if is_merged {
            dup2_stderr(output)?;
        } else {
            let (from_errors, errors) = fd::pipe()?;
            dup2_stderr(errors)?;
            self.streams.add_source(Stream::Errors, from_errors)?;
        }
        self.streams.add_sink(Stream::Input, to_input)?;
        self.streams.add_source(Stream::Output, from_output)?;
        let started = Supervisor::start(config, self.inheritance, self.kind);
        dup2_stdin(File::open("/dev/null")?)?;
        dup2_stdout(&own_errors)?;
        dup2_stderr(&own_errors)?;
        self.supervisor = Some(started?);
        Ok(())
    }

    fn request(&mut self, request: &InitRequest) {
        if let Some(supervisor) = &mut self.supervisor {
            supervisor.handle(request);
        }
    }

    /// Stops the command on init's own account. The result of one that is over already stands.
    fn disrupt(&mut self, disruption: Disruption, most_grace: Duration) {
        let Some(supervisor) = &mut self.supervisor else {
            self.disruption = Some(disruption);
            return;
        };
        supervisor.shorten_grace(most_grace, clock::awake());
        if self.disruption.is_some() || supervisor.has_result() {
            return;
        }
        self.disruption = Some(disruption);
        self.link.send(&Message::Disrupted(disruption));
        supervisor.handle(&InitRequest::SignalCommand(supervisor.config.signal));
        supervisor.handle(&InitRequest::SignalCommand(Signal::CONT));
        supervisor.handle(&InitRequest::WindDown);
    }

    fn supervise(&mut self, now: Time) {
        let Some(supervisor) = &mut self.supervisor else { return };
        supervisor.reap();
        if process::has_children() {
            supervisor.advance(now);
            if supervisor.is_time_to_kill(now) && now >= self.next_kill {
                self.next_kill = now + KILL_INTERVAL;
                supervisor.kill_all();
            }
        }
        for event in supervisor.events.drain(..) {
            self.link.send(&Message::Event(event));
        }
    }
}
