//! Finding each service's address, and giving it to the run's command and to its front.

use serde::{Deserialize, Serialize};
use tenure_sys::environment::Environment;
use tenure_sys::log::LogFailure;

use super::survey::{Member, Survey};
use super::{Wanted, env};
use crate::api::caller::Caller;
use crate::api::{lease, network, proxy, sandbox, sharing, threads, variables};
use crate::guard::attachments::Attachments;
use crate::model::attribution::Objection;
use crate::model::error::{Cannot, Error, Result};
use crate::model::fresh;
use crate::model::route::Route;
use crate::net::binding::Binding;
use crate::net::presence::{self, Presence};
use crate::net::url;
use crate::plan::Plan;
use crate::role::Role;
use crate::store::Store;

#[derive(Serialize, Deserialize)]
struct Bound {
    binding: Binding,
    /// `None` for a service that is only needed, or that has no address.
    url: Option<String>,
}

pub(super) fn attach(caller: &Caller, wanted: &Wanted, survey: &Survey, plan: &mut Plan) -> Result<Attachments> {
    let store = caller.store()?;
    variables::check_distinct(&survey.members.iter().filter(|it| it.is_named).map(|it| &it.name).collect::<Vec<_>>())?;
    warn_of_stale(caller, survey);
    for member in &survey.members {
        network::check_is_beside(caller, &member.service)?;
        sandbox::warn_if_hidden(caller, &member.service);
        sharing::note_service(caller, &member.service);
    }
    if !survey.tested.is_empty() {
        // If this fails, the only loss is that `report` can't say whether the code has changed since.
        store.note_tested(&plan.session, &plan.id, &survey.tested).log_failure();
    }

    let files = env::read(caller, survey)?;
    threads::await_single_for_front()?;
    // The binding runs in a separate process. Starting the proxy leaves a thread behind, and this process must have
    // only one thread to become a front.
    let bound = Role::Binder.run_in_child(|| bind_all(caller, wanted, survey)).cannot("look for the services")??;
    let (mut attachments, mut named) = (Attachments::default(), Vec::new());
    for (Bound { mut binding, url }, member) in bound.into_iter().zip(&survey.members) {
        let name = &member.name;
        if member.is_named {
            plan.bound_to.push(name.clone());
            let address = url.as_deref().zip(binding.address().map(|address| address.port()));
            set_address(&mut plan.environment, member, address);
            if let Some(address) = binding.address() {
                named.push(env::Named { member, address, pinned_url: if wanted.pinned { url } else { None } });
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
        threads::await_single_for_front()?;
    }
    Ok(attachments)
}

fn warn_of_stale(caller: &Caller, survey: &Survey) {
    let mut findings: Vec<_> =
        survey.members.iter().map(|it| (it.name.clone(), it.assessment.findings.clone())).collect();
    findings.extend(survey.referred.iter().cloned());
    for line in fresh::warnings(&findings) {
        caller.warn(line);
    }
}

/// `address` is a URL and its port. Without one the variables are removed, since what an enclosing run has exported must
/// not stand in for it.
fn set_address(environment: &mut Environment, member: &Member, address: Option<(&str, u16)>) {
    environment.change(variables::url_variable(&member.name), address.map(|(url, _)| url));
    environment.change(variables::port_variable(&member.name), address.map(|(_, port)| port.to_string()));
}

/// A service that is only needed gets no variables. Any that the caller has inherited for it may point to another
/// worktree's service, so they are corrected.
fn correct_inherited_variables(environment: &mut Environment, store: &Store, member: &Member) {
    let inherited_port = std::env::var_os(variables::port_variable(&member.name));
    if inherited_port.is_none() && std::env::var_os(variables::url_variable(&member.name)).is_none() {
        return;
    }
    match presence::address_of(store, &member.service) {
        // If the port is right the URL stays too, since it may be the pinned one of an enclosing run.
        Some(found) if inherited_port == Some(found.port().to_string().into()) => {}
        Some(found) => set_address(environment, member, Some((&url::of(store, &member.service, found), found.port()))),
        None => set_address(environment, member, None),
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
        let Bound { mut binding, url } =
            if member.is_named { bind_named(caller, wanted, member)? } else { bind_needed(store, member) };
        let service = &member.service;
        if service.has_unproven_address && !matches!(presence::of(store, service), Presence::Listening(_)) {
            binding.object(Some(Objection::unknown("it became ready while a process outside its tree had its port")));
        }
        binding.sources = [member.assessment.sources.as_slice(), &member.step_sources].concat();
        binding.set_freshness(&member.assessment.findings, wanted.fresh);
        all.push(Bound { binding, url });
    }
    Ok(all)
}

fn bind_named(caller: &Caller, wanted: &Wanted, Member { name, service, .. }: &Member) -> Result<Bound> {
    let (store, mut route) = (caller.store()?, None);
    if wanted.pinned {
        lease::check_plain_http(service)?;
        route = Route::pinned(&service.record);
    }
    let pinned_url = route.as_ref().map(|route| proxy::url(caller, route, false)).transpose()?;
    let mut binding = Binding::named(store, name.clone(), service);
    if wanted.require_marker {
        binding.require_marker();
    }
    if let Some(route) = route {
        binding.require_request(store, route.label());
    }
    let url = pinned_url.or(binding.address().map(|address| url::of(store, service, address)));
    Ok(Bound { binding, url })
}

fn bind_needed(store: &Store, Member { name, service, .. }: &Member) -> Bound {
    let mut binding = Binding::needed(name.clone(), service);
    // The services that need this one reach it by its `url`, whose host may also lead to a stranger's listener.
    if url::template_of(service).is_some()
        && let Some(address) = presence::address_of(store, service)
    {
        binding.object(url::describe_rival(store, service, address).map(Objection::rejected));
    }
    Bound { binding, url: None }
}
