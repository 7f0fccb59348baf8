//! What `ps` and `top` show beyond the live records: which services are stale, and which have just died.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use tenure_sys::clock;
use tenure_sys::log::LogFailure;

use super::caller::Caller;
use super::fresh::Assessor;
use super::list::{self, Listed};
use super::sharing;
use crate::model::error::Result;
use crate::model::names::{Id, SessionName};
use crate::model::record::{Kind, Outcome, Record};
use crate::model::status::{self, JUST_DIED, Status};
use crate::model::time::Timestamp;
use crate::store::live::{Entry, Live};

/// No further service is compared with the disk after this long, so that a list of many stays quick.
const COMPARE_FOR: Duration = Duration::from_millis(500);
/// How long a view that stays open goes by an earlier comparison.
const COMPARE_EVERY: Duration = Duration::from_secs(5);
/// How many of the journal's latest records are searched for services that have died.
const MAX_SEARCHED: usize = 2000;

/// The live workloads, oldest first, and after them the services that have just died.
pub fn list(caller: &Caller, all: bool) -> Result<Vec<Listed>> {
    let entries = list::entries(caller, all)?;
    let mut staleness = Staleness::default();
    staleness.update(caller, &entries);
    let mut listed = Vec::new();
    for entry in &entries {
        listed.push(Listed { shared: sharing::describe(caller, &entry.live), ..staleness.listed(entry) });
    }
    listed.extend(just_died(caller, all, &entries));
    Ok(listed)
}

/// Which services were stale when they were last compared with the disk.
#[derive(Default)]
pub struct Staleness(HashMap<(Id, u64), Comparison>);

struct Comparison {
    is_stale: bool,
    at: Duration,
}

fn generation_of(service: &Live) -> (Id, u64) {
    (service.record.id.clone(), service.record.lease.as_ref().map_or(0, |lease| lease.generation))
}

impl Staleness {
    /// Compares definitions and `sources`. It runs no git, so a worktree's other changes are not seen.
    pub(super) fn update(&mut self, caller: &Caller, entries: &[Entry]) {
        let is_comparable = |entry: &&Entry| entry.guarded && entry.live.ready && entry.live.origin.is_some();
        let mut services: Vec<&Live> = entries.iter().filter(is_comparable).map(|entry| &entry.live).collect();
        self.0.retain(|known, _| services.iter().any(|service| generation_of(service) == *known));
        // Those that have waited longest come first, in case the time runs out.
        services.sort_by_key(|service| self.0.get(&generation_of(service)).map(|known| known.at));
        let Some(mut assessor) = Assessor::new(caller).log_failure() else { return };
        let began = clock::awake();
        for service in services {
            let (generation, now) = (generation_of(service), clock::awake());
            if now > began + COMPARE_FOR || self.0.get(&generation).is_some_and(|it| now < it.at + COMPARE_EVERY) {
                break;
            }
            let is_stale = assessor.assess_declared(service).findings.fresh() == Some(false);
            self.0.insert(generation, Comparison { is_stale, at: clock::awake() });
        }
    }

    pub(super) fn listed(&self, entry: &Entry) -> Listed {
        let mut listed = Listed::of(entry);
        if self.0.get(&generation_of(&entry.live)).is_some_and(|known| known.is_stale) {
            listed.status.add_doubt("stale");
        }
        listed
    }
}

/// The services that have died and not been started again, oldest first. One is listed for as long as a service that
/// ran beside it is live. Otherwise it is listed for a few minutes, unless the others have been stopped since.
pub(super) fn just_died(caller: &Caller, all: bool, entries: &[Entry]) -> Vec<Listed> {
    let now = Timestamp::now();
    let live: Vec<&Record> = entries.iter().map(|entry| &entry.live.record).filter(|it| is_placed(it)).collect();
    let recently = now.minus(JUST_DIED);
    let since = live.iter().map(|service| service.started).fold(recently, Timestamp::min);
    // The live workloads are worth showing even if the journal can't be read.
    let ended = ended_services(caller, all, since).log_failure().unwrap_or_default();
    let mut dead = Vec::new();
    for (index, record) in ended.iter().enumerate().filter(|(_, record)| status::has_died(record)) {
        let others = live.iter().copied().chain(&ended[..index]);
        let others: Vec<&Record> = others.filter(|other| are_in_one_stack(other, record)).collect();
        let is_replaced = others.iter().any(|other| other.name == record.name);
        let is_outlived = others.iter().any(|other| other.ended.is_none() && Some(other.started) <= record.ended);
        let is_recent = record.ended >= Some(recently) && others.iter().all(|other| other.outcome != Outcome::Stopped);
        if !is_replaced && (is_outlived || is_recent) {
            let status = Status::of_dead(record, now);
            dead.push(Listed { record: record.clone(), is_ready: false, guards: Vec::new(), status, shared: None });
        }
    }
    dead.reverse();
    dead
}

/// A kept program has no place, and the proxy ends by itself when it is idle.
fn is_placed(record: &Record) -> bool {
    record.kind == Kind::Service && record.place.is_some() && record.session != SessionName::shared()
}

fn are_in_one_stack(one: &Record, other: &Record) -> bool {
    let places = one.place.as_ref().zip(other.place.as_ref());
    one.session == other.session && places.is_some_and(|(one, other)| one.is_same(other))
}

/// The services that have ended since that time, newest first.
fn ended_services(caller: &Caller, all: bool, since: Timestamp) -> Result<Vec<Record>> {
    let store = caller.store()?;
    if !store.has_had_services() {
        return Ok(Vec::new());
    }
    let mut is_in_sight = sharing::is_in_sight_of(caller, store);
    let (mut services, mut searched) = (Vec::new(), 0);
    store.scan(0, |row| {
        searched += 1;
        if searched > MAX_SEARCHED || row.ended().is_some_and(|ended| ended < since) {
            return ControlFlow::Break(());
        }
        // Most records are of tasks, and reading one field costs far less than reading them all.
        if row.kind() == Some(Kind::Service)
            && let Some(record) = row.record()
            && is_placed(&record)
            && (all || is_in_sight(&record))
        {
            services.push(record);
        }
        ControlFlow::Continue(())
    })?;
    Ok(services)
}
