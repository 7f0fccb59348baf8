//! One file for each live workload. It is alive while front or keeper holds a lock on that file.

mod cleanup;
mod containment;
mod entries;
mod file;
mod listing;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::procfs;

pub(crate) use self::containment::*;
pub(crate) use self::entries::Entry;
pub(crate) use self::file::LiveFile;
use super::mailbox::Address;
use crate::model::attribution::Build;
use crate::model::monitoring::Monitoring;
use crate::model::names::{Id, Name, SessionName};
use crate::model::origin::{Origin, Snapshot};
use crate::model::process::{Identity, Realm};
use crate::model::record::{Exit, Kind, Record};
use crate::model::sandbox::{CallSandbox, is_by_term};
use crate::model::spec::DEFAULT_GRACE;

/// What others need to know of a running workload.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Live {
    pub record: Record,
    #[serde(flatten)]
    pub realm: Realm,
    pub front: Option<Identity>,
    pub keeper: Option<Identity>,
    pub leader: Option<Identity>,
    pub cgroup: Option<CgroupRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tracking: Option<Tracking>,
    /// The Docker container, while the command runs in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerRef>,
    /// The private network that its guards are in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Name>,
    /// The workloads that it was started in, innermost first.
    pub enclosing: Vec<Id>,
    /// When this workload ends, its session ends too.
    pub owns_session: bool,
    /// A service that keeps its caller's terminal, and ends with the tasks around it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_foreground: bool,
    /// A program kept from a task: it is `leader`, and its keeper may tend others too.
    pub kept: bool,
    /// The session of that task, which the program's environment still names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_from: Option<SessionName>,
    /// Set for what a task has left to its session. That is all under the keeper but these other kept programs, and
    /// `leader` is only one process of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub all_but: Option<Vec<Identity>>,
    /// A service's current generation has passed its readiness test.
    pub ready: bool,
    /// As `ready`, but it stays set while that generation is stopped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_ready: bool,
    /// The address that the URL in a service's lease was made from. It counts only while there is such a URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listening: Option<std::net::SocketAddr>,
    /// The current generation became ready while a process outside its tree had its port.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unproven_address: bool,
    /// A `cmd:` probe may be running outside the back end, where nothing would find it once both guards are dead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_loose_probe: bool,
    /// How the command of a service's current generation has failed. Processes that it started may live on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_command: Option<Exit>,
    pub grace: Duration,
    pub command_digest: u64,
    /// What a service's current generation was started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
    /// `None` for a task, a kept program, and a service of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<Origin>>,
    /// What a service's current generation found on disk before it started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    #[serde(default, skip_serializing_if = "Monitoring::is_default")]
    pub monitoring: Monitoring,
}

impl Live {
    pub fn new(record: Record) -> Self {
        Self {
            record,
            realm: procfs::realm().clone(),
            front: None,
            keeper: None,
            leader: None,
            cgroup: None,
            tracking: None,
            container: None,
            network: None,
            enclosing: Vec::new(),
            owns_session: false,
            in_foreground: false,
            kept: false,
            kept_from: None,
            all_but: None,
            ready: false,
            was_ready: false,
            listening: None,
            has_loose_probe: false,
            has_unproven_address: false,
            failed_command: None,
            grace: DEFAULT_GRACE,
            command_digest: 0,
            build: None,
            origin: None,
            snapshot: None,
            monitoring: Monitoring::default(),
        }
    }

    /// Whether a service had got ready and was in no trouble, so that it counts as stopped if its call is.
    pub fn was_in_order(&self) -> bool {
        let has_failed = self.failed_command.is_some_and(|exit| !is_by_term(exit));
        self.was_ready && !has_failed && !self.monitoring.has_not_recovered && self.monitoring.crashes <= 1
    }

    /// Whether a keep rule has leased it, so that it is `leader` with its descendants.
    pub fn is_one_program(&self) -> bool {
        self.kept && self.all_but.is_none()
    }

    pub fn call_sandbox(&self) -> Option<CallSandbox> {
        self.origin.as_ref()?.call_sandbox
    }

    /// Whether it is a service that no caller waits for.
    pub fn is_detached(&self) -> bool {
        self.record.kind == Kind::Service && !self.in_foreground
    }

    /// Whether it was started as an entry that needs `other`, however indirectly.
    pub fn needs(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.record, &other.record);
        let (Some(origin), Some(name)) = (&self.origin, &theirs.name) else { return false };
        let (Some(own_place), Some(their_place)) = (&own.place, &theirs.place) else { return false };
        own.session == theirs.session && own_place.is_same(their_place) && origin.needs.contains(name)
    }

    pub fn address(&self) -> Address {
        Address { id: self.record.id.clone(), session: self.record.session.clone() }
    }

    /// Its front and keeper. There are none if their PIDs are of another boot or PID namespace.
    pub fn guards(&self) -> impl Iterator<Item = Identity> + use<> {
        let guards = if self.realm.same_pids(procfs::realm()) { [self.front, self.keeper] } else { [None, None] };
        guards.into_iter().flatten()
    }
}
