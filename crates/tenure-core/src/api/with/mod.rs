//! Binding a run to the services that it tests.

mod env;
mod health;
mod steps;
mod survey;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::environment::Environment;
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, process};

use self::survey::Member;
use self::survey::Survey;
pub use self::survey::Task;
use super::caller::Caller;
use super::config::Project;
use super::find::{self, Target};
use super::{lease, network, proxy, sandbox, sharing, up};
use crate::guard::attachments::Attachments;
use crate::model::attribution::Objection;
use crate::model::error::{Cannot, Error, Result};
use crate::model::fresh;
use crate::model::names::Name;
use crate::model::place::Purpose;
use crate::model::route::Route;
use crate::model::spec::Spec;
use crate::model::verdict::Refusal;
use crate::net::binding::Binding;
use crate::net::presence::{self, Presence};
use crate::net::url;
use crate::plan::Plan;
use crate::role::Role;
use crate::store::Store;

const MAX_SERVICES: usize = 32;
const THREAD_EXIT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Wanted {
    pub services: Vec<Target>,
    pub pinned: bool,
    pub require_marker: bool,
    pub fresh: bool,
}

#[derive(Serialize, Deserialize)]
struct Bound {
    binding: Binding,
    url: Option<String>,
}

impl Wanted {
    /// Refuses a request that is wrong regardless of which services are live.
    pub fn check(&self) -> Result<()> {
        let mut distinct: Vec<&Target> = Vec::new();
        for target in &self.services {
            if !distinct.contains(&target) {
                distinct.push(target);
            }
            if distinct.len() > MAX_SERVICES {
                return Err(Error::usage(format!("a run can be bound to at most {MAX_SERVICES} services")));
            }
        }
        let names =
            distinct.into_iter().filter_map(|target| if let Target::Name(name) = target { Some(name) } else { None });
        check_variables(&names.collect::<Vec<_>>())
    }
}

/// Moves this process to the private network that the services are in, or will be. This comes before the run is planned.
pub fn enter_network(caller: &Caller, wanted: &Wanted, spec: &mut Spec) -> Result<()> {
    // A run that finds no service, or no file, says so later.
    let mut missing = Vec::new();
    for target in &wanted.services {
        match find::live_service(caller, target, Purpose::Use) {
            Ok(entry) => network::go_beside(caller, &entry.live, spec)?,
            Err(_) => missing.push(target),
        }
    }
    if !missing.is_empty()
        && let Ok(Some(project)) = Project::in_use(caller)
        && missing.iter().any(|target| matches!(target, Target::Name(name) if project.get(name).is_some()))
    {
        up::enter_network(caller, &project)?;
    }
    Ok(())
}

/// Refuses names that would share their variables.
fn check_variables(names: &[&Name]) -> Result<()> {
    let variable = |name: &Name| lease::variables(name.as_str(), "", 0)[0].0.clone();
    for (index, name) in names.iter().enumerate() {
        if let Some(other) = names[..index].iter().find(|other| variable(other) == variable(name)) {
            return Err(Error::usage(format!("{other} and {name} would both be {}: rename one", variable(name))));
        }
    }
    Ok(())
}

/// Gets the services ready, exports their URLs, and returns what the front needs to watch them. `carry_out` does what
/// has to be done first, and tells of it in the caller's own way.
pub fn prepare(
    caller: &Caller,
    wanted: &Wanted,
    plan: &mut Plan,
    carry_out: &dyn Fn(&Task) -> Result<(), Refusal>,
) -> Result<Attachments, Refusal> {
    let first = Survey::take(caller, wanted)?;
    for task in &first.tasks {
        carry_out(task)?;
    }
    let mut latest = if first.tasks.is_empty() { None } else { Some(first.take_again(caller, wanted)?) };
    if latest.as_ref().unwrap_or(&first).await_listeners(caller)? {
        latest = Some(first.take_again(caller, wanted)?);
    }
    let survey = latest.as_ref().unwrap_or(&first);
    survey.check_all_up()?;
    Ok(attach(caller, wanted, survey, plan)?)
}

fn attach(caller: &Caller, wanted: &Wanted, survey: &Survey, plan: &mut Plan) -> Result<Attachments> {
    let store = caller.store()?;
    check_variables(&survey.members.iter().filter(|it| it.is_named).map(|it| &it.name).collect::<Vec<_>>())?;
    let mut findings: Vec<_> =
        survey.members.iter().map(|it| (it.name.clone(), it.assessment.findings.clone())).collect();
    findings.extend(survey.referred.iter().cloned());
    for line in fresh::warnings(&findings) {
        caller.warn(line);
    }
    for member in &survey.members {
        network::check_is_beside(caller, &member.service)?;
        sandbox::warn_if_hidden(caller, &member.service);
        sharing::note_service(caller, &member.service);
    }
    if !survey.tested.is_empty() {
        // If this fails, the only loss is that `report` can't say whether the code has changed since.
        store.note_tested(&plan.session, &plan.id, &survey.tested).log_failure();
    }

    let (files, mut named) = (env::read(caller, survey)?, Vec::new());
    await_single_thread()?;
    // The binding runs in a separate process. Starting the proxy leaves a thread behind, and this process must have
    // only one thread to become a front.
    let bound = Role::Binder.run_in_child(|| bind_all(caller, wanted, survey));
    let mut attachments = Attachments::default();
    for (Bound { mut binding, url }, member) in bound.cannot("look for the services")??.into_iter().zip(&survey.members)
    {
        let name = &member.name;
        if member.is_named {
            if let Some(address) = binding.address() {
                named.push(env::Named { member, address, pinned_url: url.clone().filter(|_| wanted.pinned) });
            }
            let address = url.zip(binding.address());
            let (url, port) = address.as_ref().map_or(("", 0), |(url, address)| (url, address.port()));
            plan.bound_to.push(name.clone());
            // Without an address, what an enclosing run exported must not stand in for one.
            for (variable, value) in lease::variables(name.as_str(), url, port) {
                plan.environment.change(variable, address.is_some().then_some(value));
            }
        } else {
            correct_inherited_variables(&mut plan.environment, store, member);
        }
        // Tests may change a server's data, so they must not run against a port that is somebody else's.
        if let Some(why) = binding.rejection() {
            attachments.refusal.get_or_insert(Error::failed(format!("cannot run against {name}: {why}")).into());
            binding.attribution = binding.clone().conclude(store);
        }
        attachments.bindings.push(binding);
    }
    if attachments.refusal.is_none() && !files.is_empty() {
        env::export(files, &named, &mut plan.environment)?;
        await_single_thread()?;
    }
    Ok(attachments)
}

/// Keeps the password in a live service's `url` out of the record of a command that was given that URL.
pub fn hide_passwords(caller: &Caller, plan: &mut Plan) {
    let written: Vec<_> = plan.spec.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    if !written.iter().any(|word| word.contains("://")) {
        return;
    }
    let entries = caller.store().ok().and_then(|store| store.entries().log_failure()).unwrap_or_default();
    let mut words = written.clone();
    for template in entries.iter().filter_map(|entry| url::template_of(&entry.live)) {
        for word in &mut words {
            *word = template.hide_secrets_in(word);
        }
    }
    if words != written {
        plan.recorded_command = Some(words.into_iter().map(Into::into).collect());
    }
}

/// A service that is only needed gets no variables. Any that the caller has inherited for it may point to another
/// worktree's service, so they are corrected.
fn correct_inherited_variables(environment: &mut Environment, store: &Store, member: &Member) {
    let found = presence::address_of(store, &member.service);
    let (url, port) = found.map_or((String::new(), 0), |found| (url::of(store, &member.service, found), found.port()));
    let variables = lease::variables(member.name.as_str(), &url, port);
    // If the port is right the URL stays too, since it may be the pinned one of an enclosing run.
    let [(url_name, _), (port_name, port)] = &variables;
    let is_inherited = [url_name, port_name].iter().any(|name| std::env::var_os(name).is_some());
    if is_inherited && std::env::var(port_name).as_ref() != Ok(port) {
        for (variable, value) in &variables {
            environment.change(variable, found.is_some().then_some(value));
        }
    }
}

/// A scan of sources has joined its threads, but the kernel counts a thread for a moment after that.
pub(super) fn await_single_thread() -> Result<()> {
    let deadline = clock::awake() + THREAD_EXIT_TIMEOUT;
    loop {
        match process::check_single_threaded() {
            Err(_) if clock::awake() < deadline => std::thread::sleep(Duration::from_micros(100)),
            checked => return checked.cannot("start a keeper"),
        }
    }
}

fn bind_all(caller: &Caller, wanted: &Wanted, survey: &Survey) -> Result<Vec<Bound>> {
    let store = caller.store()?;
    // A service has been given a stable URL, which leads nowhere if the proxy has been stopped since.
    if survey.members.iter().any(|it| it.service.origin.as_ref().is_some_and(|origin| origin.proxy_port.is_some())) {
        proxy::port(caller, &store.entries()?)?;
    }
    let mut all = Vec::new();
    for member in &survey.members {
        let (name, service) = (member.name.clone(), &member.service);
        let (mut binding, mut url) = (Binding::needed(name.clone(), service), None);
        if member.is_named {
            if wanted.pinned {
                lease::check_plain_http(service)?;
            }
            let route = if wanted.pinned { Route::pinned(&service.record) } else { None };
            let pinned_url = route.as_ref().map(|route| proxy::url(caller, route)).transpose()?;
            binding = Binding::named(store, name, service);
            if wanted.require_marker {
                binding.require_marker();
            }
            if let Some(route) = route {
                binding.require_request(store, route.label());
            }
            url = pinned_url.or(binding.address().map(|address| url::of(store, service, address)));
        }
        // The services that need this one reach it by its `url`, whose host may also lead to a stranger's listener.
        if !member.is_named
            && url::template_of(service).is_some()
            && let Some(address) = presence::address_of(store, service)
        {
            binding.object(url::describe_rival(store, service, address).map(Objection::rejected));
        }
        if service.has_unproven_address && !matches!(presence::of(store, service), Presence::Listening(_)) {
            binding.object(Some(Objection::unknown("it became ready while a process outside its tree had its port")));
        }
        binding.sources = [member.assessment.sources.as_slice(), &member.step_sources].concat();
        binding.set_freshness(&member.assessment.findings, wanted.fresh);
        all.push(Bound { binding, url });
    }
    Ok(all)
}
