//! The loop of `up`: start all whose needs are met, wait for any of them, and undo it after a failure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::step::Step;
use super::unit::{self, Addresses, Unit, Work};
use super::{Event, Failure, Upped, live_in_scope, stop_in_order};
use crate::keeper::launch::Launched;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::{Id, Name};
use crate::model::record::{Outcome, Record};
use crate::ops::caller::Caller;
use crate::ops::config::Project;
use crate::ops::serve::{PROGRESS_EVERY, Served, Starting};
use crate::sys::clock;
use crate::sys::fd::{self, AsFd, BorrowedFd};
use crate::sys::interrupts::Interrupts;

enum Flight<'a> {
    Service(Box<Starting<'a>>),
    Step(Box<Step>),
}

impl Flight<'_> {
    fn launched(&self) -> &Launched {
        match self {
            Self::Service(starting) => &starting.launched,
            Self::Step(step) => &step.launched,
        }
    }

    fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let pipe = if let Self::Step(step) = self { step.pipe.as_ref() } else { None };
        pipe.map(AsFd::as_fd).into_iter().chain([self.launched().as_fd()])
    }

    fn latest_line(&mut self) -> String {
        match self {
            Self::Service(starting) => starting.output.latest_line(),
            Self::Step(step) => step.output.latest_line(),
        }
    }

    /// The result if it has come, else the flight back.
    fn land(self) -> Result<Result<Served>, Self> {
        match self {
            Self::Service(starting) if starting.launched.has_record(Duration::ZERO) => {
                Ok(starting.finish().map(|(served, _front)| served))
            }
            Self::Service(_) => Err(self),
            Self::Step(mut step) => match step.poll() {
                Some(record) => Ok(step.finish(record)),
                None => Err(Self::Step(step)),
            },
        }
    }
}

struct Running<'a, 't> {
    caller: &'a Caller,
    waiting: Vec<Unit<'a>>,
    flights: Vec<(&'a Name, Flight<'a>)>,
    records: BTreeMap<Name, Record>,
    addresses: Addresses,
    /// Who was given each service's address.
    told: BTreeMap<&'a Name, &'a Name>,
    started: BTreeSet<Id>,
    failure: Option<Failure>,
    tell: &'t mut dyn FnMut(Event<'_>),
}

pub(super) fn run<'a>(
    caller: &'a Caller,
    project: &Project,
    waiting: Vec<Unit<'a>>,
    addresses: Addresses,
    tell: &mut dyn FnMut(Event<'_>),
) -> Result<Upped> {
    let interrupts = Interrupts::catch().cannot("watch for Ctrl-C")?;
    let (flights, records, told, started) = Default::default();
    let mut up = Running { caller, waiting, flights, records, addresses, told, started, failure: None, tell };
    let began = clock::awake();
    let mut next_progress = began + PROGRESS_EVERY;
    up.start_all_that_can();
    while !up.flights.is_empty() {
        let sources: Vec<_> =
            up.flights.iter().flat_map(|(_, flight)| flight.sources()).chain([interrupts.as_fd()]).collect();
        // Everything is looked at below, whatever woke this.
        let _ = fd::wait_many(&sources, Some(PROGRESS_EVERY));
        interrupts.take().into_iter().for_each(|signal| up.fail(Failure::Interrupted(signal)));
        up.collect();
        up.start_all_that_can();
        if clock::awake() >= next_progress {
            next_progress = clock::awake() + PROGRESS_EVERY;
            up.show_progress(clock::awake() - began);
        }
    }
    interrupts.take().into_iter().for_each(|signal| up.fail(Failure::Interrupted(signal)));
    drop(interrupts);
    if up.failure.is_some() {
        up.undo(project).err().into_iter().for_each(|error| (up.tell)(Event::Note(&error.to_string())));
    }
    let records = project.services.iter().filter_map(|service| up.records.remove(&service.name)).collect();
    Ok(Upped { records, failure: up.failure })
}

impl<'a> Running<'a, '_> {
    fn start_all_that_can(&mut self) {
        while let Some(index) = self
            .waiting
            .iter()
            .position(|unit| unit.recipe.definition.needs.iter().all(|need| self.records.contains_key(need)))
        {
            let unit = self.waiting.remove(index);
            self.start(unit).err().into_iter().for_each(|error| self.fail(Failure::Error(error)));
        }
    }

    fn start(&mut self, Unit { recipe, work }: Unit<'a>) -> Result<()> {
        let name = &recipe.definition.name;
        self.told.extend(recipe.definition.references().map(|service| (service, name)));
        let flight = match work {
            Work::Done(served) => return self.arrive(name, *served),
            Work::Service(mut start) => {
                let command = recipe.complete(start.spec_mut(), &self.addresses);
                Flight::Service(Box::new(start.begin(command)?))
            }
            Work::Step(mut plan) => {
                let command = recipe.complete(&mut plan.spec, &self.addresses);
                Flight::Step(Box::new(Step::begin(self.caller.store()?, name, *plan, command)?))
            }
        };
        self.flights.push((name, flight));
        Ok(())
    }

    fn collect(&mut self) {
        let mut landed = Vec::new();
        for (name, flight) in std::mem::take(&mut self.flights) {
            match flight.land() {
                Ok(result) => landed.push((name, result)),
                Err(flight) => self.flights.push((name, flight)),
            }
        }
        for (name, result) in landed {
            let arrived = result.and_then(|served| self.arrive(name, served));
            arrived.err().into_iter().for_each(|error| self.fail(Failure::Error(error)));
        }
    }

    fn arrive(&mut self, name: &Name, served: Served) -> Result<()> {
        self.records.insert(name.clone(), served.record.clone());
        if !served.is_up() && (served.record.lease.is_some() || served.record.outcome != Outcome::Succeeded) {
            self.fail(Failure::Start(Box::new(served)));
            return Ok(());
        }
        self.started.extend((!served.existed).then(|| served.record.id.clone()));
        (self.tell)(Event::Up(&served));
        let Some(actual) = unit::address_of(&served.record) else { return Ok(()) };
        let expected = self.addresses.insert(name.clone(), actual.clone()).filter(|expected| *expected != actual);
        let Some((expected, other)) = expected.zip(self.told.get(name)) else { return Ok(()) };
        let moved =
            format!("{other} was told {} before {name} started, but it listens on {}", expected.url, actual.url);
        if expected.port != actual.port {
            return Err(Error::failed(format!(
                "{moved}: pass $PORT or {{port}} to it, or put it in {other}'s `needs`"
            )));
        }
        (self.tell)(Event::Note(&moved));
        Ok(())
    }

    /// The first failure stays. Nothing more is started, and what is starting is asked to stop.
    fn fail(&mut self, failure: Failure) {
        if self.failure.is_none() || matches!(failure, Failure::Interrupted(_)) {
            self.failure = Some(failure);
        }
        self.waiting.clear();
        self.flights.iter().for_each(|(_, flight)| flight.launched().stop(true));
    }

    fn undo(&mut self, project: &Project) -> Result<()> {
        let mut live = live_in_scope(self.caller)?;
        live.retain(|live| self.started.contains(&live.record.id));
        for record in stop_in_order(self.caller, project, live)? {
            (self.tell)(Event::Note(&format!("{} is stopped again", record.title())));
            self.records.extend(record.name.clone().map(|name| (name, record)));
        }
        Ok(())
    }

    fn show_progress(&mut self, waited: Duration) {
        let names: Vec<_> = self.flights.iter().map(|(name, _)| name.as_str()).collect();
        if let Some((_, flight)) = self.flights.first_mut() {
            (self.tell)(Event::Waiting { names: &names, waited, latest: &flight.latest_line() });
        }
    }
}
