//! `TENURE_URL_NAME` and `TENURE_PORT_NAME`, which tell a client where a service is.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::caller::Caller;
use crate::api::find::{self, Found, Unresolved};
use crate::api::{network, sharing, sweep};
use crate::model::error::{Error, Result};
use crate::model::names::Name;
use crate::model::place::Purpose;
use crate::model::record::Kind;
use crate::net::{presence, url};

/// One of the services whose names give the same variables.
struct Candidate<'a> {
    name: &'a Name,
    url: String,
    port: u16,
    /// It is of the session that the caller works in.
    is_own: bool,
}

pub(in crate::api) fn url_variable(service: &Name) -> String {
    format!("TENURE_URL_{}", suffix(service))
}

pub(in crate::api) fn port_variable(service: &Name) -> String {
    format!("TENURE_PORT_{}", suffix(service))
}

fn suffix(service: &Name) -> String {
    service.as_str().chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect()
}

/// Refuses names that would share their variables.
pub(in crate::api) fn check_distinct(names: &[&Name]) -> Result<()> {
    for (index, name) in names.iter().enumerate() {
        if let Some(other) = names[..index].iter().find(|other| suffix(other) == suffix(name)) {
            return Err(Error::usage(format!("{other} and {name} would both be {}: rename one", url_variable(name))));
        }
    }
    Ok(())
}

/// The variables of every service that a name reaches from here, and the URL variables that are left
/// out because several services would have them. The session's own services hide its descendants'.
pub(super) fn of_all_services(caller: &Caller) -> Result<(BTreeMap<String, String>, Vec<String>)> {
    let store = caller.store()?;
    let mut services = sweep::inventory(store)?;
    services.retain(|entry| entry.guarded && entry.live.record.kind == Kind::Service);
    let mut is_in_sight = sharing::is_in_sight_of(caller, store);
    let seen = services.iter().map(|entry| &entry.live.record).filter(|record| is_in_sight(record));
    let names: BTreeSet<&Name> = seen.filter_map(|record| record.name.as_ref()).collect();
    let (mut by_variable, mut ambiguous) = (BTreeMap::<String, Vec<Candidate<'_>>>::new(), Vec::new());
    for name in names {
        let entries = match find::by_name(caller, &services, name, Some(Kind::Service), Purpose::Use)? {
            Ok(Found::Live(entries)) => entries,
            Ok(Found::Ended(_)) | Err(Unresolved::Missing(_)) => continue,
            Err(Unresolved::Ambiguous(_)) => {
                ambiguous.push(url_variable(name));
                continue;
            }
        };
        for live in entries.iter().map(|entry| &entry.live) {
            if !network::can_reach(caller, live) {
                caller.warn(format!("{name} is left out, since it is in another network: use `tenure with {name}`"));
                continue;
            }
            let Some(found) = presence::of(store, live).address() else { continue };
            sharing::note_service(caller, live);
            let is_own = live.record.session == *caller.scope();
            let candidate = Candidate { name, url: url::of(store, live, found), port: found.port(), is_own };
            by_variable.entry(url_variable(name)).or_default().push(candidate);
        }
    }
    let mut environment = BTreeMap::new();
    for (variable, mut candidates) in by_variable {
        if candidates.iter().any(|candidate| candidate.is_own) {
            candidates.retain(|candidate| candidate.is_own);
        }
        if let [only] = &candidates[..] {
            environment.insert(variable, only.url.clone());
            environment.insert(port_variable(only.name), only.port.to_string());
        } else {
            ambiguous.push(variable);
        }
    }
    Ok((environment, ambiguous))
}
