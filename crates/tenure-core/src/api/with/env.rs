//! The top-level variables of a `tenure.toml`, for the command of `with`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use tenure_sys::environment::Environment;

use super::survey::{Member, Survey};
use crate::api::caller::Caller;
use crate::api::config::{Address, stack_file};
use crate::api::places;
use crate::api::references::{self, Addresses};
use crate::api::variables::Unfilled;
use crate::model::error::Result;

/// A named service, and what the run is bound to.
pub(super) struct Named<'a> {
    pub member: &'a Member,
    pub address: SocketAddr,
    pub pinned_url: Option<String>,
}

/// The files of the named services come first, so that `DATABASE_URL` leads to the database that the run is bound to,
/// also from another folder. The caller's own file adds what they don't set.
pub(super) fn read(caller: &Caller, survey: &Survey) -> Result<Vec<Unfilled>> {
    let mut files = Vec::new();
    for group in &survey.groups {
        files.extend(Unfilled::top_level(caller.working_in(&group.session), group.project.clone())?);
    }
    let own = stack_file::in_use(caller);
    if survey.groups.iter().all(|group| Some(&group.project.path) != own.as_ref()) {
        files.extend(Unfilled::of_callers_file(caller)?);
    }
    Ok(files)
}

/// A reference to a named service becomes the very address that the run is bound to.
pub(super) fn export(files: Vec<Unfilled>, named: &[Named<'_>], environment: &mut Environment) -> Result<()> {
    let mut variables = BTreeMap::new();
    for file in files {
        let (store, place, mut addresses) = (file.owner.store()?, file.project.place(), Addresses::new());
        for Named { member: Member { name, service, .. }, address, pinned_url } in named {
            if service.record.session == *file.owner.scope() && places::is_in(service, &place) {
                let direct = references::seen(store, &file.project, name, service, *address);
                addresses.insert(name.clone(), Address { url: pinned_url.clone().unwrap_or(direct.url), ..direct });
            }
        }
        file.fill(addresses, &mut variables)?;
    }
    for (name, value) in variables {
        environment.set(name, value);
    }
    Ok(())
}
