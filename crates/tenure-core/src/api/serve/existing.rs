//! What `serve` does when the name is live already, and what it checks before it gives out a URL.

use tenure_sys::log::LogFailure;

use super::{Prepared, Served, join, prepare};
use crate::api::caller::Caller;
use crate::api::fresh::{Assessor, Refresh, Refreshed};
use crate::api::{lease, listening, places, port};
use crate::model::error::{Error, Result};
use crate::model::fresh::Demand;
use crate::model::names::Id;
use crate::model::network::PrivatePorts;
use crate::model::origin::Origin;
use crate::model::record::{Outcome, Record};
use crate::model::text::{clip, shell_line};
use crate::net::presence::{self, Presence};
use crate::net::url;
use crate::plan::Plan;
use crate::store::live::Live;
use crate::workspace::place;

/// The right to start the service, or the live one if that is what was asked for. A stale one that has
/// `--sources` or `--reloads` is restarted.
pub fn claim<'a>(caller: &'a Caller, plan: Plan) -> Result<Prepared<'a>> {
    let mut awaited = None;
    loop {
        let served = match prepare(caller, plan.clone())? {
            Prepared::Existing(served) => served,
            new @ Prepared::New(_) => {
                if let Some(id) = &awaited {
                    check_not_stopped(caller, id)?;
                }
                return Ok(new);
            }
        };
        let Some(live) = caller.store()?.entry(&served.record.id)?.map(|entry| entry.live) else { continue };
        let changed_flags = &compare(&plan, &live)?;
        let mut refresh = Refresh::by_keeper(caller, Demand::IfDeclared);
        if !changed_flags.is_empty() {
            refresh = Refresh { demand: Demand::IfChanged, changed_flags, can_replace: &|| Ok(()), ..refresh };
        }
        match refresh.apply(&live.record)? {
            Refreshed::Kept if changed_flags.is_empty() => {
                if awaited.is_some() || !served.is_up() || !ends_with_closed_port(caller, &live)? {
                    return Ok(Prepared::Existing(served));
                }
                awaited = Some(live.record.id);
            }
            Refreshed::Kept => {
                return Err(Error::failed(format!("{} can't be replaced from inside it", live.record.title())));
            }
            Refreshed::Restarted(served) => return Ok(Prepared::Existing(served)),
            Refreshed::Gone => {}
        }
    }
}

/// Whether the service's port is closed and its generation ends within a short wait. A server that shuts down closes its
/// port first. It is an error if the server runs on without listening.
fn ends_with_closed_port(caller: &Caller, live: &Live) -> Result<bool> {
    if !matches!(listening::wait(caller, live, listening::SHORT_TIMEOUT, false)?.presence, Presence::Closed(_)) {
        return Ok(false);
    }
    if listening::is_current(caller.store()?, live)? { Err(listening::closed(live)) } else { Ok(true) }
}

/// A stop that came after this call is not to be undone by it. It may have been the end of the whole session.
fn check_not_stopped(caller: &Caller, service: &Id) -> Result<()> {
    match caller.store()?.find_record(service)? {
        Some(record) if record.outcome == Outcome::Stopped => {
            Err(Error::failed(format!("{} was stopped while this call waited for it to listen", record.title())))
        }
        _ => Ok(()),
    }
}

/// What differs between the request and the live service, if that allows replacing it. Any other difference is an error.
fn compare(plan: &Plan, live: &Live) -> Result<Vec<String>> {
    let (title, none) = (live.record.title(), Origin::default());
    let asked = plan.origin.as_ref().unwrap_or(&none);
    let may_replace = asked.tracked.is_declared() && !live.kept && places::config_folder(live).is_none();
    let mut changed = Vec::new();
    if live.command_digest != plan.spec.command_digest() {
        if !may_replace {
            return Err(another_command(&live.record, "choose another name"));
        }
        changed.push("command".to_owned());
    }
    check_same_folder(asked, live)?;
    // The first release recorded the terms only as they were enforced.
    let running = live.origin.as_deref();
    let terms = running.map_or_else(|| asked.terms.as_enforced(&live.record), |origin| origin.terms.clone());
    changed.extend(asked.terms.missing_from(&terms));
    if plan.spec.private_ports != PrivatePorts::No && plan.network.is_some() && live.network.is_none() {
        changed.push("--private-ports".into());
    }
    if asked.url.is_some() && asked.url != running.unwrap_or(&none).url {
        changed.push("that --url".into());
    }
    if asked.tracked.is_declared() {
        let tracked = &running.unwrap_or(&none).tracked;
        if asked.tracked.sources != tracked.sources {
            changed.push("--sources".into());
        }
        if asked.tracked.reloads != tracked.reloads {
            changed.push("--reloads".into());
        }
    }
    if changed.is_empty() || may_replace {
        return Ok(changed);
    }
    Err(Error::failed(format!(
        "{title} is already running without {}: `tenure stop {title}` first, or choose another name",
        changed.join(" and ")
    )))
}

fn check_same_folder(asked: &Origin, live: &Live) -> Result<()> {
    // The first release recorded the folder only as text.
    let folder = live.snapshot.as_ref().map(|snapshot| &snapshot.folder);
    let path = folder.map(|folder| &folder.path).or(live.record.cwd.as_ref()).map_or("", String::as_str);
    let here = place::folder_at(asked.folder.as_ref());
    if here.is_same(&place::folder_at(path.as_ref()))
        || folder.is_some_and(|folder| folder.is_same(&here))
        || here.path == path
    {
        return Ok(());
    }
    let title = live.record.title();
    Err(Error::failed(format!(
        "{title} is already running in another folder ({path}): `tenure stop {title}` first, or choose another name"
    )))
}

pub(in crate::api) fn another_command(service: &Record, other_fix: &str) -> Error {
    let (title, running) = (service.title(), shell_line(&service.command));
    Error::failed(format!(
        "{title} is already running another command ({}): `tenure stop {title}` first, or {other_fix}",
        clip(&running, 80)
    ))
}

/// Looks at the address of a service that is up, and warns if the service is stale.
pub fn check(caller: &Caller, mut served: Served) -> Result<Served> {
    let is_new = !served.existed;
    if let Some(live) = check_address(caller, &mut served, is_new)? {
        Assessor::new(caller)?.warn(&[(live, is_new)]);
    }
    Ok(served)
}

/// Updates the record with the service's current address, and fails if it no longer listens or is unhealthy. `None` if
/// it is not up.
pub(in crate::api) fn check_address(caller: &Caller, served: &mut Served, is_new: bool) -> Result<Option<Live>> {
    if !served.is_up() {
        return Ok(None);
    }
    let entry = caller.store()?.entry(&served.record.id);
    // A new service is read only for warnings. An error here would report a failed start, and leave the service running.
    let entry = if served.existed { entry? } else { entry.log_failure().flatten() };
    let Some(mut live) = entry.map(|entry| entry.live) else { return Ok(None) };
    // The record of a start that has only just returned has the address that the keeper saw.
    if served.existed {
        match listening::wait(caller, &live, listening::SHORT_TIMEOUT, false)?.presence {
            Presence::Closed(_) => {
                // Another caller may be restarting it. The keeper answers once the next generation is ready.
                let generation = |record: &Record| record.lease.as_ref().map(|lease| lease.generation);
                match join(caller.store()?, &live)? {
                    Some(next) if next.is_up() && generation(&next.record) > generation(&served.record) => {
                        *served = next;
                    }
                    _ => return Err(listening::closed(&live)),
                }
                return check_address(caller, served, is_new);
            }
            presence => presence.apply_to(caller.store()?, &mut live),
        }
        served.record.lease = live.record.lease.clone();
    } else if url::template_of(&live).is_some()
        && let Some(address) = live.listening
    {
        // The keeper has not looked at who else the URL's host leads to.
        Presence::Listening(address).apply_to(caller.store()?, &mut live);
        served.record.lease = live.record.lease.clone();
    }
    if let Some(address) = live.listening {
        lease::warn_of_rival(caller, &live, address);
    }
    let title = live.record.title();
    if !is_new && let Some(how) = &live.monitoring.unhealthy {
        return Err(Error::failed(format!("{title} is unhealthy: {how}; `tenure restart {title}` starts it again")));
    }
    warn_of_surprises(caller, &live, served.record.port(), is_new);
    Ok(Some(live))
}

/// `port` is the one in the record that the caller gets.
fn warn_of_surprises(caller: &Caller, live: &Live, port: Option<u16>, is_new: bool) {
    let title = live.record.title();
    if live.has_unproven_address
        && live.listening.is_none()
        && let Some(port) = port
    {
        let found = port::inspect(caller, port).listeners;
        let holder = found.first().map_or("a process outside its tree".into(), |listener| listener.holder(true));
        caller.warn(format!("{title} has no URL, since its address is unproven: port {port} was taken by {holder}"));
    }
    if let Some(why) = &live.monitoring.unwatched {
        caller.warn(format!("the sources of {title} are not watched: {why}"));
    }
    if is_new
        && let (Some(offered), Some(port)) = (presence::offered_port(live), port)
        && offered != port
    {
        caller.inform(format!(
            "{title} ignored port {offered}, which it was offered as $PORT and {{port}}, and listens on {port}"
        ));
    }
}
