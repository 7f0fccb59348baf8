//! What a keeper does for a service: its lease, its generations, its log and its readiness.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::process::{self, Alone};
use tenure_sys::spawn::Program;
use tenure_sys::{helper, procfs};

use super::lease_clock::LeaseClock;
use super::ledger::Ledger;
use super::machine::Event;
use super::snapshot;
use super::watch::Keeper;
use crate::backend::darwin::Tracker;
use crate::model::error::{Cannot, Error, Result};
use crate::model::lease::marker;
use crate::model::names::Id;
use crate::model::process::Pid;
use crate::model::record::Lease;
use crate::model::spec::ServiceSpec;
use crate::model::time::Timestamp;
use crate::model::verdict::Cause;
use crate::net::ready::{Finding, Probe};
use crate::net::{address, binding};
use crate::store::Store;
use crate::store::live::Live;
use crate::store::log::{LogReader, LogWriter};
use crate::store::mailbox::{self, Inbox, Reply};
use crate::store::services::ServiceFolder;
use crate::workspace::place;

const MAX_WAITERS: usize = 4096;
/// How often a lease that has run out is looked at again, while a `with` holds it.
const HOLD: Duration = Duration::from_millis(250);

pub(super) struct Service {
    store: Store,
    folder: ServiceFolder,
    /// The path of the folder that each generation starts in.
    cwd: PathBuf,
    /// While it is open, the inode of the service's place can't pass to a new folder.
    _place: Option<File>,
    offered: Option<u16>,
    clock: LeaseClock,
    log: LogWriter,
    output: Pipe,
    /// Never written to. Some servers quit when their stdin ends.
    _stdin: File,
    /// At the start of the current generation's output.
    new_output: Option<LogReader>,
    prober: Option<Pid>,
    findings: (Inbox, Pipe),
    waiters: Vec<Id>,
}

impl Service {
    pub fn new(spec: &ServiceSpec, ledger: &mut Ledger<'_>, program: &mut Program) -> Result<Self> {
        let record = &ledger.live.record;
        let store = ledger.store().ok_or("there is none").cannot("use the state folder")?.clone();
        let folder = store.folder_of(record).ok_or_else(|| Error::usage("a service needs a name"))?;
        let held_place = record.place.as_ref().and_then(|place| File::open(place.path()).ok());
        let pipes = || {
            let (input, output, findings) = (fd::input_pipe()?, fd::pipe()?, fd::pipe()?);
            fd::set_nonblocking(&output.0)
                .and_then(|()| fd::set_nonblocking(&findings.0))
                .map(|()| (input, output, findings))
        };
        let (input, output, findings) = pipes().cannot("make a pipe")?;
        program.detached = Some((input.0, output.1));
        let mut clock = LeaseClock::new()?;
        ledger.live.record.lease = Some(Lease { expires: clock.start(spec.ttl)?, ..Lease::default() });
        Ok(Self {
            log: LogWriter::open(&folder).cannot("open the service's log")?,
            store,
            folder,
            cwd: std::env::current_dir().unwrap_or_default(),
            _place: held_place,
            offered: spec.port,
            clock,
            output: output.0,
            _stdin: input.1,
            new_output: None,
            prober: None,
            findings: (Inbox::new(findings.0), findings.1),
            waiters: Vec::new(),
        })
    }

    /// Output, findings and the lease's alarm.
    pub fn sources(&self) -> [BorrowedFd<'_>; 3] {
        [self.output.as_fd(), self.findings.0.as_fd(), self.clock.as_fd()]
    }

    pub fn begin_generation(&mut self, alone: Alone, live: &mut Live) -> Result<()> {
        let generation = self.folder.next_generation().cannot("count the service's generation")?;
        let record = &mut live.record;
        let marker = marker(&record.session, record.title(), generation, tenure_sys::random());
        let port = self.offered.map(|port| port.to_string());
        let variables = [
            ("PORT", port.as_deref()),
            ("TENURE_SERVICE", Some(record.title())),
            ("TENURE_GENERATION", Some(&generation.to_string())),
            ("TENURE_MARKER", Some(&marker)),
        ];
        variables.iter().for_each(|(name, value)| alone.set_variable(name, value.map(AsRef::as_ref)));

        let expires = record.lease.as_ref().and_then(|lease| lease.expires);
        self.enter_folder(live);
        if let Some(origin) = &live.origin {
            let (snapshot, build) = snapshot::take(alone, &self.store, &self.folder, origin, &self.cwd, &marker);
            (live.snapshot, live.build) = (Some(snapshot), build);
        }
        live.record.lease = Some(Lease { generation, port: self.offered, marker, expires, ..Lease::default() });
        live.ready = false;
        self.close_log();
        self.log.note(&format!("generation {generation} started at {}", Timestamp::now()));
        self.new_output = LogReader::from_end(&self.folder).ok();
        Ok(())
    }

    /// A build may have replaced the folder since the last generation. But if the whole place has
    /// been moved or removed, what is now at that path belongs to somebody else.
    fn enter_folder(&mut self, live: &Live) {
        if live.record.place.as_ref().is_some_and(|own| place::is_in_place(&own.folder)) {
            // If the folder is missing, the snapshot shows that this generation is in the old one.
            let _ = std::env::set_current_dir(&self.cwd);
        } else if let Ok(moved_to) = std::env::current_dir() {
            self.cwd = moved_to;
        }
    }

    pub fn copy_output(&mut self) {
        let _ = self.log.copy_from(&self.output);
    }

    /// Takes in what an ended generation left in the pipe.
    pub fn close_log(&mut self) {
        self.log.copy_rest(&self.output);
    }

    pub fn has_expired(&mut self, ledger: &mut Ledger<'_>) -> bool {
        if !self.clock.has_expired(&mut ledger.live) {
            ledger.save();
            return false;
        }
        let is_held = binding::runs_bound_to(&self.store, &ledger.live).is_ok_and(|runs| !runs.is_empty());
        !(is_held && self.clock.start(Some(HOLD)).is_ok())
    }

    pub fn renew(&mut self, ttl: Option<Duration>, ledger: &mut Ledger<'_>) -> Reply {
        let reply = self.clock.renew(ttl, &mut ledger.live);
        ledger.save();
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
}

impl Keeper<'_, '_> {
    /// Starts the helper that tests a new generation, so that no test can block the loop.
    pub(super) fn await_readiness(&mut self) {
        let live = &self.ledger.live;
        if self.plan.spec.container.is_some() && live.container.is_none() {
            // The pilot rings when there is something to test.
            return;
        }
        let (Some(service), Some(spec), Some(store), Some(keeper)) =
            (&mut self.service, &self.plan.spec.service, self.ledger.store(), live.keeper)
        else {
            return;
        };
        let (store, spec, container) = (store.clone(), spec.clone(), live.container.clone());
        let (cgroup, log) = (live.cgroup.as_ref().and_then(|cgroup| cgroup.of_sockets()), service.new_output.take());
        let tracker = Tracker::of(live);
        let generation = live.record.lease.as_ref().map_or(0, |lease| lease.generation);
        let started = service.findings.1.try_clone().and_then(|findings| {
            helper::start(self.post.alone, c"tenure-ready", move || {
                // A group of its own, so that a test command can be ended with it.
                let _ = process::start_os_session();
                let probe =
                    Probe { store: &store, spec: &spec, keeper, tracker, cgroup, container: container.as_ref(), log };
                let _ = probe.wait().map(|finding| mailbox::send(&findings, &(generation, finding)));
            })
        });
        match started.cannot("start the readiness test") {
            Ok(prober) => {
                service.prober = Some(prober);
                self.tree.helpers.push(prober);
            }
            Err(error) => self.refuse(error.into()),
        }
    }

    /// The generation is on its way out.
    pub(super) fn stop_probing(&mut self) {
        if let Some(prober) = self.service.as_mut().and_then(|service| service.prober.take()) {
            self.tree.end_helper(prober);
        }
        if std::mem::take(&mut self.ledger.live.ready) {
            self.ledger.save();
        }
    }

    pub(super) fn take_findings(&mut self) {
        let findings: Vec<(u64, Finding)> =
            self.service.as_mut().and_then(|service| service.findings.0.receive()).unwrap_or_default();
        for (generation, finding) in findings {
            let is_current = self.ledger.live.record.lease.as_ref().is_some_and(|lease| lease.generation == generation);
            match finding {
                _ if !is_current || !self.machine.is_running() => {}
                Finding::Ready(address) => self.on_ready(address),
                Finding::WrongPort => self.feed(Event::Abort(Cause::WrongPort)),
            }
        }
    }

    /// Without its helper a generation would never become ready.
    pub(super) fn check_prober(&mut self) {
        let is_gone = |prober: &mut Pid| !self.tree.helpers.contains(prober);
        if self.service.as_mut().and_then(|service| service.prober.take_if(is_gone)).is_some() {
            self.take_findings();
            if self.machine.is_running() && !self.ledger.live.ready {
                self.refuse(Error::system("the readiness test was killed before it had a result").into());
            }
        }
    }

    fn on_ready(&mut self, address: Option<SocketAddr>) {
        self.feed(Event::Ready);
        let (Some(service), Some(lease)) = (&mut self.service, &mut self.ledger.live.record.lease) else { return };
        if let Some(address) = address {
            (lease.port, lease.url) = (Some(address.port()), Some(address::url(address)));
            self.ledger.attachments.port.iter().for_each(|hold| hold.extend_to(address.port()));
        }
        lease.port.into_iter().for_each(|port| service.folder.remember_port(port));
        self.note_heir();
        self.ledger.live.ready = true;
        self.ledger.save();
        self.ledger.report_and_detach();
        self.tell_waiters(&Reply::Done);
    }

    /// Once a launcher has gone, a sweep without a cgroup needs another identity to start from.
    pub(super) fn note_heir(&mut self) {
        if self.service.is_some() && self.tree.leader.is_none() && self.machine.is_running() {
            let members = self.tree.own_members().into_iter().filter_map(|member| procfs::stat(member.pid()));
            self.ledger.live.leader = members.filter(|stat| !stat.dying).map(|stat| stat.identity).next();
            self.ledger.save();
        }
    }

    /// A service that has outlived its command ends as its last process did.
    pub(super) fn note_last_exit(&mut self) {
        if let Some(exit) = self.tree.last_exit.take().filter(|_| self.service.is_some() && self.machine.is_running()) {
            self.feed(Event::LastExited(exit));
            self.ledger.end_attempt(self.machine.ending().exit.unwrap_or(exit));
        } else if self.service.is_some() && self.ledger.live.tracking.is_some() && self.ledger.live.leader.is_some() {
            self.feed(Event::LastVanished);
        }
    }

    /// An attempt has ended and another will follow.
    pub(super) fn on_pause(&mut self) {
        self.ledger.save();
        // Those who wait for a first start wait through its attempts. Others should not wait out a crash loop.
        if !self.machine.ending().was_ready && self.ledger.attachments.report.is_none() {
            self.service.iter_mut().for_each(Service::close_log);
            self.tell_waiters(&Reply::Refused("it ended before it was ready, and will be started again".into()));
        }
    }

    fn tell_waiters(&mut self, reply: &Reply) {
        if let Some((service, store)) = self.service.as_mut().zip(self.ledger.store()) {
            service.waiters.drain(..).for_each(|waiter| store.reply(Some(&waiter), reply));
        }
    }
}
