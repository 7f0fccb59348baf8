//! What `up` works out before anything starts: it reads files, reserves ports, and finds the services that are live.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use tenure_sys::log::LogFailure;

use super::{Verb, live_in_place};
use crate::api::caller::Caller;
use crate::api::config::{Address, Definition, Project, Template};
use crate::api::defaults::GivenBy;
use crate::api::serve::{self, Prepared, Served, Start};
use crate::api::{places, run};
use crate::guard::launch;
use crate::model::error::Result;
use crate::model::names::Name;
use crate::model::place::CONFIG_LABEL;
use crate::model::record::{Kind, Record};
use crate::model::spec::Ready;
use crate::model::stack;
use crate::model::text::{clip, fill_port, has_port};
use crate::net::{address, allocate, presence};
use crate::plan::Plan;
use crate::store::Store;

pub(super) type Addresses = BTreeMap<Name, Address>;

/// A definition whose files have been read. It holds no lock and no port yet.
pub(super) struct Draft<'a> {
    pub definition: &'a Definition,
    pub plan: Plan,
    folder: PathBuf,
    variables: BTreeMap<String, Template>,
}

pub(super) struct Unit<'a> {
    pub definition: &'a Definition,
    pub work: Work<'a>,
}

pub(super) enum Work<'a> {
    /// The service is live. It is checked for staleness only once its needs are met, since a step may change its
    /// sources.
    Live(Box<Served>),
    Service(Box<Start<'a>>),
    Step,
}

pub(super) fn label(project: &Project) -> String {
    clip(&project.path.to_string_lossy(), 256).into_owned()
}

impl<'a> Draft<'a> {
    pub fn new(caller: &Caller, project: &Project, definition: &'a Definition) -> Result<Self> {
        // The digest is taken before the variables are read, so that an edit in between counts as a change.
        let config = definition.config(tenure_sys::random());
        let (folder, variables) = (definition.folder()?, definition.variables(|line| caller.warn(line))?);
        let mut plan = plan(caller, project, definition)?;
        if let Some(origin) = &mut plan.origin {
            origin.folder = folder.clone().into();
            origin.config = Some(config);
            let needed = project.select(std::slice::from_ref(&definition.name))?.into_iter().map(|it| &it.name);
            origin.needs = needed.filter(|name| **name != definition.name).cloned().collect();
            origin.uses_port |= variables.values().any(|value| has_port(&value.fill(|_| None)));
        }
        Ok(Self { definition, plan, folder, variables })
    }

    /// Fills in the references of its plan, and returns the command that starts its front.
    pub fn complete(&mut self, addresses: &Addresses) -> Command {
        let fill = |template: &Template| template.fill(|name| addresses.get(name));
        let spec = &mut self.plan.spec;
        spec.command = self.definition.command.iter().map(|word| fill(word).into()).collect();
        if let Some((service, line)) = spec.service.as_mut().zip(self.definition.ready_command.as_ref()) {
            service.ready = Ready::Command(fill(line));
        }
        if let Some(origin) = &mut self.plan.origin {
            for name in self.definition.references().filter(|name| **name != self.definition.name) {
                if let Some(address) = addresses.get(name) {
                    origin.addresses.insert(name.clone(), address.port);
                }
            }
        }
        let own_port = addresses.get(&self.definition.name).map_or("{port}".into(), |own| own.port.to_string());
        let mut command = launch::own_command();
        command.current_dir(&self.folder).env("PWD", &self.folder);
        command.envs(self.variables.iter().map(|(name, value)| (name, fill_port(&fill(value), &own_port))));
        command
    }
}

/// As much of a plan as can be made without the entry's folder and env files.
fn plan(caller: &Caller, project: &Project, definition: &Definition) -> Result<Plan> {
    let (mut spec, warnings) =
        definition.settings.clone().complete(GivenBy::Project, definition.spec.clone(), project.folder())?;
    for warning in warnings {
        caller.warn(warning);
    }
    spec.labels.insert(CONFIG_LABEL.into(), label(project));
    if caller.in_worktree_stack() {
        spec.labels.insert(stack::SCOPE_LABEL.into(), stack::WORKTREE.into());
    }
    spec.written_digest = Some(spec.command_digest());
    run::plan_at(caller, spec, project.place())
}

/// Where a service listens now, or is expected to.
pub(super) fn address_of(store: &Store, record: &Record) -> Option<Address> {
    let found = match store.entry(&record.id).log_failure() {
        Some(Some(entry)) if record.kind == Kind::Service => presence::address_of(store, &entry.live),
        _ => None,
    };
    match found {
        Some(found) => Some(Address { url: address::url(found), port: found.port() }),
        None => record.port().map(Address::expected),
    }
}

pub(super) fn prepare<'a>(
    caller: &'a Caller,
    project: &Project,
    selected: &[&'a Definition],
    verb: Verb,
) -> Result<(Vec<Unit<'a>>, Addresses)> {
    // Every caller takes the services' locks in the order of their names, so that two callers can't deadlock.
    let mut definitions = selected.to_vec();
    definitions.sort_by_key(|definition| &definition.name);
    let (mut units, mut addresses) = (Vec::new(), Addresses::new());
    for definition in definitions {
        let prepared =
            if definition.is_step() { None } else { Some(serve::prepare(caller, plan(caller, project, definition)?)?) };
        let (address, work) = match prepared {
            None => (None, Work::Step),
            Some(Prepared::Existing(served)) => {
                if verb == Verb::Up {
                    check_command(caller.store()?, project, definition, &served.record)?;
                }
                (address_of(caller.store()?, &served.record), Work::Live(served))
            }
            Some(Prepared::New(start)) => (start.port().map(Address::expected), Work::Service(start)),
        };
        if let Some(address) = address {
            addresses.insert(definition.name.clone(), address);
        }
        units.push(Unit { definition, work });
    }
    for definition in selected {
        add_references(caller, project, definition, &mut addresses)?;
    }
    Ok((units, addresses))
}

/// Fails if the live service runs another command than the file has, unless `up` is going to replace it.
fn check_command(store: &Store, project: &Project, definition: &Definition, service: &Record) -> Result<()> {
    let Some(live) = store.entry(&service.id)?.map(|entry| entry.live) else { return Ok(()) };
    let is_from_file = places::config_folder(&live).is_some();
    let is_replaced = is_from_file && (definition.tracked.is_declared() || project.is_worktree_stack());
    if live.command_digest == definition.spec.command_digest() || is_replaced {
        return Ok(());
    }
    let title = service.title();
    let fix = if is_from_file {
        format!("`tenure restart {title}` applies the new one")
    } else {
        "choose another name".into()
    };
    Err(serve::another_command(service, &fix))
}

/// Adds the services that a definition refers to and that have no address yet.
pub(super) fn add_references(
    caller: &Caller,
    project: &Project,
    definition: &Definition,
    addresses: &mut Addresses,
) -> Result<()> {
    for name in definition.references() {
        if !addresses.contains_key(name) {
            addresses.insert(name.clone(), address_for_later(caller, project, name)?);
        }
    }
    Ok(())
}

/// The address of a service that is referred to but not being started. If it is not live, it will get this port when it
/// starts.
fn address_for_later(caller: &Caller, project: &Project, name: &Name) -> Result<Address> {
    let (store, live) = (caller.store()?, live_in_place(caller, project)?);
    let mut named = live.iter().filter(|live| live.record.name.as_ref() == Some(name));
    if let Some(address) = named.find_map(|live| address_of(store, &live.record)) {
        return Ok(address);
    }
    let service = project.get(name).and_then(|definition| definition.spec.service.as_ref());
    let folder = store.service_folder(caller.scope(), name, Some(&project.place()));
    let wanted = service.and_then(|service| service.port);
    let port = match wanted {
        Some(port) if service.is_some_and(|service| service.strict_port) => port,
        _ => allocate::reserve(store, &folder, wanted)?.port,
    };
    folder.remember_port(port);
    Ok(Address::expected(port))
}
