//! What a keeper does for a service: its lease, its generations, its log, and those who wait for it.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tenure_sys::environment::Environment;
use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::spawn::Program;
use tenure_sys::{clock, sockets};

use super::dependents;
use super::event_sources::{Source, Sources};
use super::helper::Helper;
use super::lease_timer::LeaseTimer;
use super::readiness::{LogMatcher, Readiness};
use super::snapshot::{self, Noted};
use super::tree::Tree;
use crate::backend::os::ProbeRunner;
use crate::model::error::{Cannot, Error, Result};
use crate::model::lease::marker;
use crate::model::names::Id;
use crate::model::record::Lease;
use crate::model::spec::{Ready, ServiceSpec};
use crate::model::time::Timestamp;
use crate::net::ready::Finding;
use crate::net::{binding, url};
use crate::role::{self, Role};
use crate::store::Store;
use crate::store::live::Live;
use crate::store::log::LogWriter;
use crate::store::mailbox::{Connection, Reply};
use crate::store::services::ServiceFolder;
use crate::store::state::WorkloadState;
use crate::wire;
use crate::workspace::place;

const MAX_WAITERS: usize = 4096;
/// How often a lease that has run out is looked at again, while a `with` holds it.
const HELD_LEASE_PAUSE: Duration = Duration::from_millis(250);
/// How long it lasts after a service that held it has ended. That one may be about to start with a new definition.
const AFTER_DEPENDENT: Duration = Duration::from_secs(2);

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
    pub fn add_sources<'a>(&'a self, sources: &mut Sources<'a>) -> Option<Duration> {
        let paused_until = self.log.paused_until(clock::awake());
        if !self.spec.foreground && paused_until.is_none() {
            sources.add(Source::Output, Some(self.output.as_fd()));
        }
        sources.add(Source::Lease, Some(self.timer.as_fd()));
        sources.add(Source::Dependent, self.dependent.as_ref().map(AsFd::as_fd));
        sources.add(Source::Snapshot, self.snapshot.as_ref().map(AsFd::as_fd));
        sources.add(Source::Readiness, self.readiness.as_ref().map(Readiness::source));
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

    /// Whether a generation's probe will run where a sweep would not find it. That is known only after the spawn, which
    /// may be what gives the service its cgroup.
    pub fn has_loose_probe(&self, live: &Live) -> bool {
        matches!(self.spec.ready, Ready::Command(_)) && ProbeRunner::new(live, Environment::default()).is_loose()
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

    /// Has a helper note the sources that this generation starts from. Returns whether there is one to wait for.
    pub fn start_snapshot(&mut self, live: &Live, tree: &mut Tree<'_>) -> bool {
        let (Some(origin), Some(lease)) = (live.origin.clone(), &live.record.lease) else { return false };
        if !snapshot::has_work(&origin, &self.cwd) {
            return false;
        }
        let (store, folder, cwd, marker) =
            (self.store.clone(), self.folder.clone(), self.cwd.clone(), lease.marker.clone());
        // A later generation may follow an edit, which the group's look came before.
        let group = if self.has_started_snapshot { None } else { tree.plan.start_group.clone() };
        self.has_started_snapshot = true;
        let started = Helper::start(Role::Sources, tree, move |result| {
            let noted = snapshot::take(&store, &folder, &origin, &cwd, &marker, group.as_ref());
            wire::send(result, &noted).log_failure();
        });
        self.snapshot = started.log_failure();
        self.snapshot.is_some()
    }

    /// For when that helper has written or gone. Returns whether it is done.
    pub fn take_snapshot(&mut self, live: &mut Live) -> bool {
        let Some(helper) = &mut self.snapshot else { return false };
        match helper.receive().map(|mut messages| messages.pop()) {
            Some(None) => return false,
            Some(Some((sources, build))) => {
                live.build = build;
                if let Some(snapshot) = &mut live.snapshot {
                    snapshot.sources = sources;
                }
            }
            None => {}
        }
        self.snapshot = None;
        true
    }

    pub fn start_readiness_test(
        &mut self,
        live: &Live,
        mut environment: Environment,
        tree: &mut Tree<'_>,
    ) -> Result<()> {
        // A back end may run another program in the command's place, and that one's role is not the probe's.
        environment.remove(role::VARIABLE);
        let probes = ProbeRunner::new(live, environment);
        let started =
            Readiness::start(&self.spec, self.store.clone(), live.clone(), probes, self.earlier_listeners.take(), tree);
        self.readiness = Some(started.cannot("start the readiness test")?);
        self.report_log_match();
        Ok(())
    }

    /// For when the test's helper has written or gone. It is an error if that was killed, since the generation would
    /// then never become ready.
    pub fn take_finding(&mut self) -> Result<Option<Finding>> {
        let Some(readiness) = &mut self.readiness else { return Ok(None) };
        match readiness.helper.receive() {
            Some(mut findings) => Ok(findings.pop()),
            None => Err(Error::system("the readiness test was killed before it had a result")),
        }
    }

    pub fn end_readiness_test(&mut self, tree: &mut Tree<'_>) {
        if let Some(readiness) = self.readiness.take() {
            tree.end_helper(readiness.helper.pid);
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
    }

    pub fn copy_output(&mut self) {
        self.log.copy_from(&self.output, |output| {
            if let Some(matcher) = &mut self.log_matcher {
                matcher.take_output(output);
            }
        });
        self.report_log_match();
    }

    fn report_log_match(&mut self) {
        if let Some(readiness) = &self.readiness
            && self.log_matcher.take_if(|matcher| matcher.has_matched).is_some()
        {
            readiness.report_log_match();
        }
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

    /// For when the lease's timer has fired.
    pub fn has_expired(&mut self, state: &mut WorkloadState) -> bool {
        if !self.timer.has_expired(&mut state.live) {
            state.save();
            return false;
        }
        self.dependent = dependents::find(&self.store, &state.live);
        if self.dependent.is_some() {
            return false;
        }
        let is_held = binding::runs_bound_to(&self.store, &state.live).is_ok_and(|runs| !runs.is_empty());
        !(is_held && self.timer.start(Some(HELD_LEASE_PAUSE)).is_ok())
    }

    pub fn on_dependent_ended(&mut self) {
        self.dependent = None;
        self.timer.start(Some(AFTER_DEPENDENT)).log_failure();
    }

    pub fn renew(&mut self, ttl: Option<Duration>, state: &mut WorkloadState) -> Reply {
        self.dependent = None;
        let reply = self.timer.renew(ttl, &mut state.live);
        state.save();
        reply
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
