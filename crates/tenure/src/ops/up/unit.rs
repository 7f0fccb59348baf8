//! All that `up` settles before anything starts: files, ports, and what is there already.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use super::{LABEL, live_in_scope};
use crate::keeper::{Plan, launch};
use crate::model::error::Result;
use crate::model::names::Name;
use crate::model::record::{Kind, Outcome, Record};
use crate::model::spec::{Ready, Spec};
use crate::model::text::{clip, fill_port};
use crate::net::allocate;
use crate::ops::caller::Caller;
use crate::ops::config::{Address, Definition, Project, Template};
use crate::ops::find::{self, Found, Target};
use crate::ops::run;
use crate::ops::serve::{self, Prepared, Served, Start};

pub(super) type Addresses = BTreeMap<Name, Address>;

/// What a command is started with, once the addresses are known.
pub(super) struct Recipe<'a> {
    pub definition: &'a Definition,
    folder: PathBuf,
    variables: BTreeMap<String, Template>,
}

/// A definition whose files have been read. It holds nothing yet.
pub(super) struct Draft<'a> {
    recipe: Recipe<'a>,
    plan: Plan,
}

pub(super) struct Unit<'a> {
    pub recipe: Recipe<'a>,
    pub work: Work<'a>,
}

pub(super) enum Work<'a> {
    Done(Box<Served>),
    Service(Box<Start<'a>>),
    Step(Box<Plan>),
}

pub(super) fn label(project: &Project) -> String {
    clip(&project.path.to_string_lossy(), 256).into_owned()
}

impl<'a> Draft<'a> {
    pub fn new(caller: &Caller, project: &Project, definition: &'a Definition) -> Result<Self> {
        let recipe = Recipe { definition, folder: definition.folder()?, variables: definition.variables()? };
        let mut spec = definition.settings.clone().apply_with_defaults(definition.spec.clone())?;
        spec.labels.insert(LABEL.into(), label(project));
        spec.written_digest = Some(spec.command_digest());
        Ok(Self { recipe, plan: run::plan(caller, spec)? })
    }
}

impl Recipe<'_> {
    /// Fills in the references of `spec`, and returns the command that starts its front.
    pub fn complete(&self, spec: &mut Spec, addresses: &Addresses) -> Command {
        let fill = |template: &Template| template.fill(|name| addresses.get(name));
        spec.command = self.definition.command.iter().map(|word| fill(word).into()).collect();
        if let Some((service, line)) = spec.service.as_mut().zip(self.definition.ready_command.as_ref()) {
            service.ready = Ready::Command(fill(line));
        }
        let own_port = addresses.get(&self.definition.name).map_or("{port}".into(), |own| own.port.to_string());
        let mut command = launch::own_command();
        command.current_dir(&self.folder).env("PWD", &self.folder);
        command.envs(self.variables.iter().map(|(name, value)| (name, fill_port(&fill(value), &own_port))));
        command
    }
}

pub(super) fn address_of(record: &Record) -> Option<Address> {
    let lease = record.lease.as_ref()?;
    let expected = Address::expected(lease.port?);
    Some(Address { url: lease.url.clone().unwrap_or(expected.url), ..expected })
}

/// `asked` are the names that the caller gave.
pub(super) fn prepare<'a>(
    caller: &'a Caller,
    project: &Project,
    mut drafts: Vec<Draft<'a>>,
    asked: &[Name],
) -> Result<(Vec<Unit<'a>>, Addresses)> {
    // Turns are taken in one order, so that two callers never wait for each other.
    drafts.sort_by_key(|draft| &draft.recipe.definition.name);
    let (mut units, mut addresses) = (Vec::new(), Addresses::new());
    for Draft { recipe, plan } in drafts {
        let prepared = (!recipe.definition.is_step()).then(|| serve::prepare(caller, plan.clone())).transpose()?;
        let (address, work) = match prepared {
            None => (None, Work::Step(Box::new(plan))),
            Some(Prepared::Existing(served)) => (address_of(&served.record), Work::Done(served)),
            Some(Prepared::New(start)) => (start.port().map(Address::expected), Work::Service(start)),
        };
        addresses.extend(address.map(|address| (recipe.definition.name.clone(), address)));
        units.push(Unit { recipe, work });
    }
    for name in units.iter().flat_map(|unit| unit.recipe.definition.references()) {
        if !addresses.contains_key(name) {
            addresses.insert(name.clone(), address_for_later(caller, project, name)?);
        }
    }
    for index in 0..units.len() {
        let definition = units[index].recipe.definition;
        if definition.is_step()
            && !asked.contains(&definition.name)
            && let Some(record) = standing_success(caller, project, &definition.name, &units)
        {
            let served = Served { record, log_tail: String::new(), existed: true, setback: None };
            units[index].work = Work::Done(Box::new(served));
        }
    }
    Ok((units, addresses))
}

/// A service that is referred to and not asked for. If it is not live, it will get this port when it starts.
fn address_for_later(caller: &Caller, project: &Project, name: &Name) -> Result<Address> {
    let live = live_in_scope(caller)?;
    let mut named = live.iter().filter(|live| live.record.name.as_ref() == Some(name));
    if let Some(address) = named.find_map(|live| address_of(&live.record)) {
        return Ok(address);
    }
    let (store, service) = (caller.store()?, project.get(name).and_then(|definition| definition.spec.service.as_ref()));
    let (folder, wish) = (store.service_folder(caller.scope(), name), service.and_then(|service| service.port));
    let port = match wish.filter(|_| service.is_some_and(|service| service.strict_port)) {
        Some(port) => port,
        None => allocate::reserve(store, &folder, wish)?.port,
    };
    folder.remember_port(port);
    Ok(Address::expected(port))
}

/// A step's last run, if it succeeded and none of the services before or after it has to be, or has been, started since.
fn standing_success(caller: &Caller, project: &Project, step: &Name, units: &[Unit<'_>]) -> Option<Record> {
    let Ok(Found::Ended(last)) = find::find(caller, &Target::Name(step.clone()), Some(Kind::Task)) else { return None };
    let services = units.iter().filter(|unit| !unit.recipe.definition.is_step());
    let mut standing = services.filter_map(|Unit { recipe, work }| {
        let (name, live) = (&recipe.definition.name, if let Work::Done(served) = work { Some(served) } else { None });
        if project.depends(step, name) {
            return Some(live.is_some_and(|live| live.record.started <= last.started));
        }
        project.depends(name, step).then_some(live.is_some())
    });
    let stands = standing.next() == Some(true) && standing.all(|stands| stands);
    (stands && last.outcome == Outcome::Succeeded && last.session == *caller.scope()).then_some(*last)
}
