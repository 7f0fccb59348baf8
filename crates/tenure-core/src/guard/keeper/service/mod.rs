//! What a keeper does for a service: it begins each generation, keeps the log, and answers those who wait.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod lease;
mod readiness;
mod snapshot;

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tenure_sys::environment::Environment;
use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::spawn::Program;
use tenure_sys::{clock, sockets};

use self::readiness::{LogMatcher, Readiness};
use self::snapshot::Noted;
use super::event_sources::{EventSources, Source};
use super::helper::Helper;
use super::lease_timer::LeaseTimer;
use crate::model::error::{Cannot, Error, Result};
use crate::model::lease::marker;
use crate::model::names::Id;
use crate::model::record::Lease;
use crate::model::spec::ServiceSpec;
use crate::model::time::Timestamp;
use crate::net::url;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::log::LogWriter;
use crate::store::mailbox::{Connection, Reply};
use crate::store::services::ServiceFolder;
use crate::store::state::WorkloadState;
use crate::workspace::place;

const MAX_WAITERS: usize = 4096;

pub(super) struct Service {
    spec: ServiceSpec,
    store: Store,
    folder: ServiceFolder,
    /// The path of the folder that each generation starts in.
    cwd: PathBuf,
    /// While it is open, the inode of the service's place can't pass to a new folder.
    _place: Option<File>,
    timer: LeaseTimer,
    /// A service that needs this one, once the term has run out.
    dependent: Option<Connection>,
    log: LogWriter,
    /// The generation that the log has no closing line for yet.
    pub unclosed_generation: Option<u64>,
    output: Pipe,
    /// It is never written to. Some servers quit when their stdin ends.
    stdin: File,
    /// While a generation is starting.
    snapshot: Option<Helper<Noted>>,
    has_started_snapshot: bool,
    /// From a generation's start until it is ready.
    readiness: Option<Readiness>,
    /// For `--ready log:`, from before a generation runs. A container can print its line before the keeper has heard
    /// that it has started.
    log_matcher: Option<LogMatcher>,
    /// The inodes of the listeners on the offered port just before this generation was spawned, if those are known.
    earlier_listeners: Option<Vec<u64>>,
    /// The reply tokens of the callers that wait for it to be ready.
    waiters: Vec<Id>,
}

impl Service {
    /// Starts the lease, and gives `program` its input and output.
    pub fn new(spec: &ServiceSpec, state: &mut WorkloadState, program: &mut Program) -> Result<Self> {
        let record = &state.live.record;
        let store = state.store.clone()?;
        let folder = store.folder_of(record).ok_or_else(|| Error::usage("a service needs a name"))?;
        let held_place = record.place.as_ref().and_then(|place| File::open(place.path()).ok());
        let (input, stdin) = fd::input_pipe().cannot("make a pipe")?;
        let (output, its_output) = fd::pipe().cannot("make a pipe")?;
        fd::set_nonblocking(&output).cannot("make a pipe")?;
        if spec.foreground {
            program.keep_process_group();
        } else {
            program.detached = Some((input, its_output));
        }
        let mut timer = LeaseTimer::new()?;
        state.live.record.lease = Some(Lease { expires: timer.start(spec.ttl)?, ..Lease::default() });
        Ok(Self {
            spec: spec.clone(),
            log: LogWriter::open(&folder).cannot("open the service's log")?,
            store,
            folder,
            cwd: std::env::current_dir().unwrap_or_default(),
            _place: held_place,
            timer,
            dependent: None,
            unclosed_generation: None,
            output,
            stdin,
            snapshot: None,
            has_started_snapshot: false,
            readiness: None,
            log_matcher: None,
            earlier_listeners: None,
            waiters: Vec::new(),
        })
    }

    /// Returns when they must be added again, if one of them is left out for now.
    pub fn add_event_sources<'a>(&'a self, sources: &mut EventSources<'a>) -> Option<Duration> {
        let paused_until = self.log.paused_until(clock::awake());
        if !self.spec.foreground && paused_until.is_none() {
            sources.add(Source::Output, Some(self.output.as_fd()));
        }
        sources.add(Source::Lease, Some(self.timer.as_fd()));
        sources.add(Source::Dependent, self.dependent.as_ref().map(AsFd::as_fd));
        sources.add(Source::Snapshot, self.snapshot.as_ref().map(AsFd::as_fd));
        sources.add(Source::Readiness, self.readiness.as_ref().map(|test| test.helper.as_fd()));
        paused_until
    }

    /// The pipe that the service has as its input.
    pub fn stdin_inode(&self) -> Option<u64> {
        fd::inode_of(&self.stdin)
    }

    /// Comes before a generation is spawned, and sets its variables in `environment`.
    pub fn begin_generation(&mut self, live: &mut Live, environment: &mut Environment) -> Result<()> {
        let generation = self.folder.next_generation().cannot("count the service's generation")?;
        let record = &mut live.record;
        let marker = marker(&record.session, record.title(), generation, tenure_sys::random());
        environment.change("PORT", self.spec.port.map(|port| port.to_string()));
        environment.set("TENURE_SERVICE", record.title());
        environment.set("TENURE_GENERATION", generation.to_string());
        environment.set("TENURE_MARKER", &marker);

        let is_first = record.attempts.is_empty();
        let expires = record.lease.as_ref().and_then(|lease| lease.expires);
        record.lease = Some(Lease { generation, port: self.spec.port, marker, expires, ..Lease::default() });
        self.enter_folder(live);
        if live.origin.is_some() {
            // What was noted of the generation before must never be taken for this one's.
            (live.snapshot, live.build) = (Some(snapshot::of_folder(&self.cwd)), None);
        }
        (live.ready, live.was_ready, live.has_unproven_address) = (false, false, false);
        self.note(&format!("generation {generation} started at {}", Timestamp::now()));
        self.unclosed_generation = Some(generation);
        if self.spec.foreground {
            self.note("it runs in the foreground, so its output is not kept here");
        }
        self.log_matcher = LogMatcher::new(&self.spec.ready);
        // Any other port was chosen for the first generation because it was free.
        self.earlier_listeners =
            if is_first && !self.spec.strict_port { Some(Vec::new()) } else { self.listeners_now() };
        Ok(())
    }

    fn listeners_now(&self) -> Option<Vec<u64>> {
        Some(sockets::listeners(self.spec.port).log_failure()?.iter().map(|listener| listener.inode).collect())
    }

    /// A build may have replaced the folder since the last generation. But if the whole place has been moved or
    /// removed, what is now at that path belongs to somebody else.
    fn enter_folder(&mut self, live: &Live) {
        if live.record.place.as_ref().is_some_and(|own| place::is_in_place(&own.folder)) {
            // If the folder is missing, the snapshot shows that this generation is in the old one.
            std::env::set_current_dir(&self.cwd).log_failure();
        } else if let Ok(moved_to) = std::env::current_dir() {
            self.cwd = moved_to;
        }
    }

    /// Notes where the generation listens, and that it is ready.
    pub fn mark_ready(&self, address: Option<SocketAddr>, live: &mut Live) {
        if let Some(lease) = &mut live.record.lease {
            if let Some(address) = address {
                (lease.port, live.listening) = (Some(address.port()), Some(address));
                lease.url = Some(url::for_new_lease(self.spec.url.as_ref(), address));
            }
            if let Some(port) = lease.port {
                self.folder.remember_port(port);
            }
        }
        (live.ready, live.was_ready, live.has_loose_probe) = (true, true, false);
        live.monitoring.awaits_health = self.spec.health.is_some();
    }

    pub fn copy_output(&mut self) {
        self.log.copy_from(&self.output, |output| {
            if let Some(matcher) = &mut self.log_matcher {
                matcher.take_output(output);
            }
        });
        self.report_log_match();
    }

    /// Takes in what an ended generation has left in the pipe.
    pub fn copy_last_output(&mut self) {
        self.log.copy_rest(&self.output);
    }

    /// Adds a line in Tenure's own words to the log, after all output so far.
    pub fn note(&mut self, text: &str) {
        self.copy_last_output();
        self.log.note(text);
    }

    /// Returns a refusal if there is no room.
    pub fn add_waiter(&mut self, waiter: Option<&Id>) -> Option<Reply> {
        if self.waiters.len() >= MAX_WAITERS {
            return Some(Reply::Refused(format!("more than {MAX_WAITERS} callers are waiting for it")));
        }
        self.waiters.extend(waiter.cloned());
        None
    }

    pub fn tell_waiters(&mut self, reply: &Reply) {
        for waiter in self.waiters.drain(..) {
            self.store.reply(Some(&waiter), reply);
        }
    }
}
