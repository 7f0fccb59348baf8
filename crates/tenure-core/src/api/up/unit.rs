//! What `up` works out before anything starts: it reads files, reserves ports, and finds the services that are live.

use std::path::PathBuf;
use std::process::Command;

use super::Verb;
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project, Template, Variables};
use crate::api::defaults::GivenBy;
pub(super) use crate::api::references::Addresses;
use crate::api::references::{self, Availability};
use crate::api::serve::{self, Prepared, Served, Start};
use crate::api::{fresh, places, proxy, run};
use crate::guard::launch;
use crate::model::error::Result;
use crate::model::fresh::{Change, Demand};
use crate::model::names::Name;
use crate::model::place::CONFIG_LABEL;
use crate::model::record::Record;
use crate::model::spec::{Ready, Spec};
use crate::model::text::{clip, fill_port, has_port};
use crate::plan::Plan;
use crate::store::Store;

/// A definition whose files have been read. It holds no lock and no port yet.
pub(super) struct Draft<'a> {
    pub definition: &'a Definition,
    pub plan: Plan,
    folder: PathBuf,
    variables: Variables,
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

impl<'a> Draft<'a> {
    pub fn new(caller: &Caller, project: &Project, definition: &'a Definition) -> Result<Self> {
        // The digest is taken before the variables are read, so that an edit in between counts as a change.
        let config = definition.config(tenure_sys::random());
        let (folder, variables) = (definition.folder()?, definition.env.read(caller, &definition.wait(&|| false))?);
        references::warn_of_other_port(caller, project, Some(&definition.name), &variables, |_| None);
        let mut plan = plan(caller, project, definition)?;
        let needed = project.select(std::slice::from_ref(&definition.name))?.into_iter().map(|it| &it.name);
        plan.needs = needed.filter(|name| **name != definition.name).cloned().collect();
        if let Some(origin) = &mut plan.origin {
            origin.folder = folder.clone().into();
            origin.config = Some(config);
            origin.needs = plan.needs.clone();
            origin.uses_port |= variables.values.values().any(|value| has_port(&value.fill(|_| None)));
        }
        Ok(Self { definition, plan, folder, variables })
    }

    /// Fills in the references of its plan, and returns the command that starts its front.
    pub fn complete(&mut self, caller: &Caller, project: &Project, addresses: &Addresses) -> Result<Command> {
        let port_of = |name: &Name| addresses.get(name).map(|address| address.port);
        references::warn_of_other_port(caller, project, Some(&self.definition.name), &self.variables, port_of);
        let stable_urls = references::stable_urls(caller, project, self.definition.templates())?;
        let fill = |template: &Template| template.with_stable_urls(&stable_urls).fill(|name| addresses.get(name));
        let spec = &mut self.plan.spec;
        spec.command = self.definition.command.iter().map(|word| fill(word).into()).collect();
        let fill_for_record =
            |word: &Template| word.with_stable_urls(&stable_urls).fill_for_record(|name| addresses.get(name));
        let recorded: Vec<_> = self.definition.command.iter().map(|word| fill_for_record(word).into()).collect();
        if recorded != spec.command {
            self.plan.recorded_command = Some(recorded);
        }
        if let Some((service, line)) = spec.service.as_mut().zip(self.definition.ready_command.as_ref()) {
            service.ready = Ready::Command(fill(line));
        }
        if let Some((service, line)) = spec.service.as_mut().zip(self.definition.health_command.as_ref()) {
            service.health = Some(Ready::Command(fill(line)));
        }
        if let Some(origin) = &mut self.plan.origin {
            if !stable_urls.is_empty() {
                origin.proxy_port = Some(proxy::port(caller, &caller.store()?.entries()?)?);
            }
            for name in self.definition.references().filter(|name| **name != self.definition.name) {
                if let Some(address) = addresses.get(name) {
                    origin.addresses.insert(name.clone(), address.port);
                }
            }
        }
        let own_port = addresses.get(&self.definition.name).map_or("{port}".into(), |own| own.port.to_string());
        let mut command = launch::own_command();
        command.current_dir(&self.folder).env("PWD", &self.folder);
        command.envs(self.variables.values.iter().map(|(name, value)| (name, fill_port(&fill(value), &own_port))));
        Ok(command)
    }
}

/// The entry with its defaults, and what the caller should be warned of.
pub(super) fn spec_of(project: &Project, definition: &Definition) -> Result<(Spec, Vec<String>)> {
    definition.settings.clone().complete(GivenBy::Project, definition.spec.clone(), project.defaults()?)
}

/// As much of a plan as can be made without the entry's folder and env files.
fn plan(caller: &Caller, project: &Project, definition: &Definition) -> Result<Plan> {
    let (mut spec, warnings) = spec_of(project, definition)?;
    for warning in warnings {
        caller.warn(warning);
    }
    spec.labels.insert(CONFIG_LABEL.into(), clip(&project.path.to_string_lossy(), 256).into_owned());
    spec.written_digest = Some(spec.command_digest());
    run::plan_at(caller, spec, project.place())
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
                (references::of_record(caller.store()?, project, &served.record), Work::Live(served))
            }
            Some(Prepared::New(start)) => {
                start.announce_port();
                (start.port().map(|port| references::expected(project, &definition.name, port)), Work::Service(start))
            }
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
    let change = Change::Definition(vec!["command".into()]);
    let is_replaced = is_from_file && fresh::would_restart(project, definition, change, Demand::IfDeclared);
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
            let (address, availability) = references::look_up(caller, project, name)?;
            if let Availability::PortTaken(port) = availability {
                references::warn_of_taken_port(caller, name, port, "what refers to it");
            }
            addresses.insert(name.clone(), address);
        }
    }
    Ok(())
}
