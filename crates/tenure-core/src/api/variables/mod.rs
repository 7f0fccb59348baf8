//! The variables that a `tenure.toml` gives to the commands of `with` and `exec`, and that `env` prints.

mod addresses;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub(super) use self::addresses::{check_distinct, port_variable, url_variable};
use super::caller::Caller;
use super::config::{Definition, Project, Template, Variables, Wait, detect};
use super::find::{self, Found};
use super::references::{self, Addresses, Availability};
use super::{places, sharing, sweep};
use crate::model::error::Result;
use crate::model::names::Name;
use crate::model::place::Purpose;
use crate::model::record::Kind;
use crate::model::spec::{Ready, Spec};

/// The variables of one file, with its env files read and its references not filled in yet.
pub(super) struct Unfilled {
    /// It works in the session that has the file's services.
    pub owner: Caller,
    pub project: Rc<Project>,
    entry: Option<Name>,
    variables: Variables,
}

impl Unfilled {
    /// Those of the top-level keys. `None` if the file has neither.
    pub fn top_level(owner: Caller, project: Rc<Project>) -> Result<Option<Self>> {
        if project.env.is_empty() {
            return Ok(None);
        }
        let variables = project.env.read(&owner, &Wait::default())?;
        Ok(Some(Self { owner, project, entry: None, variables }))
    }

    /// Those of the top-level keys of the caller's own file.
    pub fn of_callers_file(caller: &Caller) -> Result<Option<Self>> {
        match Project::in_use_if_it_has_env(caller)? {
            Some(project) => Self::top_level(owner_of(caller, &project)?, Rc::new(project)),
            None => Ok(None),
        }
    }

    /// All that one entry gets.
    pub fn of_entry(owner: Caller, project: &Rc<Project>, entry: &Definition) -> Result<Self> {
        let variables = entry.env.read(&owner, &entry.wait(&|| false))?;
        Ok(Self { owner, project: project.clone(), entry: Some(entry.name.clone()), variables })
    }

    /// Adds the variables that `into` does not have yet. `addresses` are those that the caller has settled on already.
    pub fn fill(self, mut addresses: Addresses, into: &mut BTreeMap<String, String>) -> Result<()> {
        let Self { owner, project, entry, mut variables } = self;
        variables.values.retain(|name, _| !into.contains_key(name));
        if entry.is_none() {
            let service = replace_port_of_file(&owner, &project, &mut variables);
            // Only `with` has settled on addresses here.
            if let Some(name) = service
                && !addresses.is_empty()
                && !addresses.contains_key(name)
            {
                owner.inform(format!("PORT is that of {name}, and this run's result says nothing of requests to it"));
            }
        }
        let referred: BTreeSet<&Name> = variables.values.values().flat_map(|value| value.references()).collect();
        for service in referred {
            if addresses.contains_key(service) {
                continue;
            }
            let (address, availability) = references::look_up(&owner, &project, service)?;
            addresses.insert(service.clone(), address);
            let users = variables.values.iter().filter(|(_, value)| value.references().any(|name| name == service));
            let users = users.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
            match availability {
                Availability::Live => {}
                Availability::NotRunning => owner.inform(format!(
                    "{service} is not running, so nothing answers at its address in {users} until `tenure up {service}`"
                )),
                Availability::Elsewhere => owner.warn(format!(
                    "{service} is in another network, so an address where nothing listens is given to {users}: use \
                     `tenure with {service}`"
                )),
                Availability::PortTaken(port) => references::warn_of_taken_port(&owner, service, port, &users),
            }
        }
        references::warn_of_other_port(&owner, &project, entry.as_ref(), &variables, |service| {
            let known = addresses.get(service).map(|address| address.port);
            known.or_else(|| references::look_up(&owner, &project, service).ok().map(|(address, _)| address.port))
        });
        let stable_urls = references::stable_urls(&owner, &project, variables.values.values())?;
        for (name, value) in variables.values {
            into.insert(name, value.with_stable_urls(&stable_urls).fill(|service| addresses.get(service)));
        }
        Ok(())
    }
}

/// The `PORT` of a top-level env file is the same in each worktree, so it may lead to another one's server. It becomes
/// the port of the service that it stands for. Without a `PORT`, an app would read the file's for itself.
/// Returns that service.
fn replace_port_of_file<'a>(owner: &Caller, project: &'a Project, variables: &mut Variables) -> Option<&'a Name> {
    let service = service_for_port(project, variables.port_of_file.as_ref()?.parse().ok());
    variables.values.remove("PORT")?;
    match service {
        Some(service) => _ = variables.values.insert("PORT".into(), Template::port_of(service)),
        None => owner.warn(
            "the env file's PORT is left out, since it may be another worktree's; set PORT in [env], with {NAME.port}"
                .into(),
        ),
    }
    service
}

/// The service that is offered this port, or else the only one that listens, or else `web`.
fn service_for_port(project: &Project, port: Option<u16>) -> Option<&Name> {
    let (mut offered, mut listening) = (Vec::new(), Vec::new());
    for entry in &project.services {
        let Some(service) = &entry.spec.service else { continue };
        if port.is_some() && service.port == port {
            offered.push(&entry.name);
        }
        // A database is not what an app's `PORT` means.
        let is_web_server = match &service.url {
            Some(url) => url.scheme().starts_with("http"),
            None => entry.name.as_str() == "web" || !may_be_database(&entry.spec),
        };
        if is_web_server && !matches!(service.ready, Ready::None) {
            listening.push(&entry.name);
        }
    }
    let candidates = if offered.is_empty() { listening } else { offered };
    match candidates[..] {
        [only] => Some(only),
        _ => candidates.into_iter().find(|name| name.as_str() == "web"),
    }
}

fn may_be_database(spec: &Spec) -> bool {
    spec.container.is_some() || spec.command.iter().any(|word| detect::names_a_database(&word.to_string_lossy()))
}

/// The caller, in the session whose services the file's names mean for it. That may be a descendant of its own.
fn owner_of(caller: &Caller, project: &Project) -> Result<Caller> {
    let (mut services, place) = (sweep::inventory(caller.store()?)?, project.place());
    services.retain(|entry| entry.live.record.kind == Kind::Service && places::is_in(&entry.live, &place));
    let live: BTreeSet<&Name> = services.iter().filter_map(|entry| entry.live.record.name.as_ref()).collect();
    let mut sessions = Vec::new();
    for name in live.into_iter().filter(|name| project.get(name).is_some()) {
        if let Ok(Found::Live(entries)) = find::by_name(caller, &services, name, Some(Kind::Service), Purpose::Use)? {
            sessions.extend(entries.into_iter().map(|entry| entry.live.record.session));
        }
    }
    let stack = sharing::session_of(project.folder());
    match sessions.first() {
        Some(first) if sessions.iter().all(|session| session == first) => Ok(caller.working_in(first)),
        // Unlike `up`, a look at the variables makes nobody a member of a worktree's stack.
        None if project.is_worktree_stack() && sharing::stacks(caller).contains(&stack) => {
            Ok(caller.working_in(&stack))
        }
        _ => Ok(caller.clone()),
    }
}

/// What `tenure env` prints, and the URL variables that are left out because several services would have them.
pub fn all(caller: &Caller) -> Result<(BTreeMap<String, String>, Vec<String>)> {
    // The file comes first, since a FIFO can take long, and the addresses must be those of afterwards.
    let of_file = Unfilled::of_callers_file(caller)?;
    let (mut variables, ambiguous) = addresses::of_all_services(caller)?;
    if let Some(of_file) = of_file {
        of_file.fill(Addresses::new(), &mut variables)?;
    }
    Ok((variables, ambiguous))
}
