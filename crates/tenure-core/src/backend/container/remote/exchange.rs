//! What a relay does while the command runs: it carries streams, signals and connections, and sends the heartbeat.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::signals::{self, Inheritance, Received, Signals};
use tenure_sys::{clock, debug, fd, process};

use super::caller::CallerStreams;
use super::connection::Connection;
use super::lease::ServiceLease;
use super::ports::Ports;
use crate::backend::container::attempt::Attempt;
use crate::backend::container::link::{Link, Message};
use crate::backend::container::notes::Status;
use crate::backend::container::protocol::{InitConfig, InitEvent, InitRequest};
use crate::backend::container::relay::{self, Reaction, RelayConfig};
use crate::backend::container::streams::Streams;
use crate::backend::container::timing::{GRACE_MARGIN, LINGER, Timing};
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Result};
use crate::model::record::{ContainerInfo, Exit};
use crate::model::signal::Signal;
use crate::model::spec::OnExit;
use crate::model::teardown::Time;
use crate::model::verdict::Disruption;
use crate::store::live::Published;

/// A connection that breaks at once is not made again any sooner than this.
const SHORTEST_CONNECTION: Duration = Duration::from_secs(1);

/// What differs between a pod, a Docker container on another machine, and an `exec`.
pub(crate) trait Remote {
    type Connection: Connection;

    fn attempt(&mut self) -> &mut Attempt;

    fn save(&mut self) -> Result<()>;

    /// How long a connection may be silent before it is given up.
    fn longest_silence(&self, timing: Timing) -> Duration;

    /// Why init has been told to stop, which it does not know itself.
    fn reason_for_stop(&mut self) -> Disruption;

    /// Returns a new connection, with what has already come on it. `None` if the container has ended or `lost_at` has
    /// come. The attempt has then been completed from what can be seen without init.
    fn reconnect(&mut self, lost_at: Time) -> Option<(Self::Connection, Vec<u8>)>;

    /// The keeper has asked the command to stop. Returns what init is to do about that now.
    fn stop(&mut self, signal: Signal) -> Vec<InitRequest> {
        vec![InitRequest::SignalCommand(signal), InitRequest::WindDown]
    }

    /// Called at each turn, for any work of its own beside the command. Returns what init is to do.
    fn advance(&mut self) -> Vec<InitRequest> {
        Vec::new()
    }

    /// [`Self::advance`] is due when the first is readable, or after the second.
    fn next_advance(&self) -> (Option<BorrowedFd<'_>>, Option<Duration>) {
        (None, None)
    }

    /// Called once nothing more will be heard from init.
    fn finish(&mut self) {}
}

pub(crate) struct Start {
    pub config: InitConfig,
    pub folder: Option<PathBuf>,
    pub container: ContainerInfo,
    pub limits: Limits,
    pub published: Vec<Published>,
}

struct Exchange<'a, S, R> {
    config: &'a RelayConfig<S>,
    remote: &'a mut R,
    signals: Signals,
    link: Link,
    streams: Streams,
    ports: Ports,
    service: ServiceLease,
    heard_at: Time,
    /// When the lease of a service ends, as init was last told.
    lease_end: Time,
    /// Init has said all that it has to say.
    is_finished: bool,
}

/// Sends the command, and returns when its attempt is over.
pub(crate) fn run<S: Status, R: Remote>(
    config: &RelayConfig<S>,
    remote: &mut R,
    first: (R::Connection, Vec<u8>),
    start: Start,
) -> Result<()> {
    Inheritance::take_over();
    let signals = Signals::open().cannot("receive signals")?;
    let mut streams = Streams::default();
    let caller = CallerStreams::connect(&mut streams).cannot("copy the command's streams")?;
    let ports = Ports::new(start.published, config.listen_for_exec(&start.container)?);

    remote.attempt().grace.get_or_insert(start.config.grace + GRACE_MARGIN);
    // From here on the command may have run, and nobody may take that back.
    (remote.attempt().container, remote.attempt().limits) = (Some(start.container), start.limits);
    if let Err(error) = remote.save() {
        remote.attempt().container = None;
        return Err(error);
    }
    config.notes.notify();
    debug!("sends the command");
    let mut link = Link::default();
    let is_merged = caller.is_merged;
    link.send(&Message::Start {
        config: start.config,
        folder: start.folder,
        timing: config.timing,
        is_merged,
        ports: ports.inside(),
    });

    let (service, now) = (ServiceLease::of(config), clock::awake());
    let mut exchange = Exchange {
        config,
        remote,
        signals,
        link,
        streams,
        ports,
        service,
        heard_at: now,
        lease_end: now,
        is_finished: false,
    };
    let mut next = Some(first);
    while let Some((connection, received)) = next {
        let began = clock::awake();
        exchange.converse(connection, received).log_failure();
        if exchange.is_finished {
            break;
        }
        std::thread::sleep(SHORTEST_CONNECTION.saturating_sub(clock::awake() - began));
        next = exchange.remote.reconnect(config.timing.lost_at(exchange.heard_at, exchange.lease_end));
    }
    exchange.remote.finish();
    exchange.remote.save().log_failure();
    exchange.write_rest(&caller).cannot("wait for the command's reader")?;
    if !caller.finish() {
        remote.attempt().disruption.get_or_insert(Disruption::OutputFailed);
    }
    Ok(())
}

impl<S: Status, R: Remote> Exchange<'_, S, R> {
    /// Returns when init has finished, or the connection has broken.
    fn converse(&mut self, mut connection: R::Connection, mut received: Vec<u8>) -> io::Result<()> {
        let timing = self.config.timing;
        let longest_silence = self.remote.longest_silence(timing);
        let (mut next_heartbeat, mut stale_at) = (Time::ZERO, clock::awake() + longest_silence);
        self.link.restart();
        loop {
            let is_open = connection.read(&mut received);
            let now = clock::awake();
            if !received.is_empty() {
                (self.heard_at, stale_at) = (now, now + longest_silence);
                self.take_in(&std::mem::take(&mut received))?;
            }
            is_open?;
            for signal in self.signals.take() {
                self.pass_on(signal, &mut connection)?;
            }
            for request in self.remote.advance() {
                self.request(request);
            }
            self.ports.accept(&mut self.streams, &mut self.link);
            self.streams.pump(&mut self.link);
            if now >= next_heartbeat {
                next_heartbeat = now + timing.heartbeat_interval();
                self.send_heartbeat();
            }
            self.flush(&mut connection)?;
            if self.is_finished {
                return Ok(());
            } else if now >= stale_at {
                return Err(io::Error::other("init is silent"));
            }
            let (own_source, own_time) = self.remote.next_advance();
            let timeout =
                next_heartbeat.min(stale_at).saturating_sub(clock::awake()).min(own_time.unwrap_or(Duration::MAX));
            let mut others = vec![connection.interest(), (self.signals.as_fd(), false)];
            others.extend(own_source.map(|source| (source, false)));
            others.extend(self.ports.event_sources(&self.streams).into_iter().map(|listener| (listener, false)));
            self.streams.wait(&others, timeout)?;
        }
    }

    fn send_heartbeat(&mut self) {
        self.link.acknowledge();
        self.ports.bind();
        if let Some(left) = self.service.time_left() {
            self.lease_end = clock::awake() + left;
            self.link.send(&Message::Lease(left));
        }
    }

    fn flush(&mut self, connection: &mut R::Connection) -> io::Result<()> {
        let taken = connection.write(&self.link.outgoing)?;
        self.link.outgoing.drain(..taken);
        Ok(())
    }

    fn take_in(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut messages = Vec::new();
        let result = self.link.receive(bytes, &mut messages);
        for message in messages {
            match self.streams.handle(message) {
                Some(Message::Event(event)) => self.note(event),
                Some(Message::Disrupted(Disruption::Stopped)) => {
                    self.remote.attempt().disruption = Some(self.remote.reason_for_stop());
                }
                Some(Message::Disrupted(disruption)) => self.remote.attempt().disruption = Some(disruption),
                Some(Message::Listening(ports)) => self.ports.set_listening(ports),
                Some(Message::Finished) => (self.remote.attempt().is_empty, self.is_finished) = (true, true),
                _ => {}
            }
        }
        result
    }

    fn note(&mut self, event: InitEvent) {
        let is_over = self.config.ends_the_command(&event);
        self.remote.attempt().note(event);
        self.remote.save().log_failure();
        if is_over {
            self.config.notes.notify();
        }
    }

    fn request(&mut self, request: InitRequest) {
        self.link.send(&Message::Request(request));
    }

    fn pass_on(&mut self, received: Received, connection: &mut R::Connection) -> io::Result<()> {
        // The relay's own write to a closed pipe raises this.
        if received.signal == Signal::PIPE && (received.sender == process::own_pid() || !signals::NAMES_SENDER) {
            return Ok(());
        }
        if self.remote.attempt().exit.is_some() && self.config.spec.on_exit == OnExit::Kill {
            self.exit_if_interrupted(received.signal);
        }
        match relay::reaction(received, self.config.keeper, &self.config.spec) {
            Reaction::Ignore => {}
            Reaction::Suspend => {
                self.request(InitRequest::SignalAll(Signal::STOP));
                let flushed = self.flush(connection);
                signals::stop_self(received.signal, || false);
                self.request(InitRequest::SignalAll(Signal::CONT));
                flushed?;
            }
            Reaction::Stop => {
                for request in self.remote.stop(received.signal) {
                    self.request(request);
                }
            }
            Reaction::Send(requests) => {
                for request in requests {
                    self.request(request);
                }
            }
        }
        Ok(())
    }

    /// Waits for the caller to read the output that has arrived.
    fn write_rest(&mut self, caller: &CallerStreams) -> io::Result<()> {
        self.ports = Ports::new(Vec::new(), None);
        self.streams.end_all();
        let linger_end = clock::awake() + LINGER;
        loop {
            let time_left = linger_end.checked_sub(clock::awake());
            if time_left.is_none() {
                self.streams.drop_connections();
            }
            self.streams.pump(&mut self.link);
            if !self.streams.has_sinks() && fd::is_ready(caller.event_source(), Duration::ZERO) {
                return Ok(());
            }
            for received in self.signals.take() {
                self.exit_if_interrupted(received.signal);
            }
            // A writer that has failed is found by the next write to its sink.
            let mut others = vec![(self.signals.as_fd(), false)];
            if !self.streams.has_sinks() {
                others.push((caller.event_source(), false));
            }
            self.streams.wait(&others, time_left.unwrap_or(Duration::MAX))?;
        }
    }

    /// With no command left to act on Ctrl-C, it can only mean that the caller will not wait for the rest.
    fn exit_if_interrupted(&self, signal: Signal) {
        let is_interrupt = matches!(signal, Signal::INT | Signal::QUIT) && signal != self.config.spec.signal;
        if is_interrupt && !signals::was_ignored(signal) {
            signals::exit_as(Exit::by_signal(signal));
        }
    }
}
