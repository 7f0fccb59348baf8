//! The caller's place, which is the folder that its service names belong to: its worktree, or the folder of the
//! `tenure.toml` that defines the name.

use std::path::Path;

use super::caller::Caller;
use super::config::{self, Project, detect, stack_file};
use super::sweep;
use crate::model::authority::Standing;
use crate::model::error::Result;
use crate::model::names::{Name, SessionName};
use crate::model::place::{CONFIG_LABEL, Lookup, Place, Purpose};
use crate::model::record::Kind;
use crate::store::live::{Entry, Live};
use crate::workspace::place;

/// Where a name is looked for.
struct Search {
    /// It is never empty. A new service starts in the first.
    places: Vec<Place>,
    /// The file in that place defines the name.
    is_defined: bool,
}

/// The place in which the caller starts a service of this name.
pub(super) fn for_start(caller: &Caller, name: &Name) -> Place {
    search(caller, name).places.swap_remove(0)
}

/// The place of what is started in `folder`: a service or a step of this name, or else a task.
pub(super) fn of_start_in(folder: &Path, name: Option<&Name>) -> Place {
    match name {
        Some(name) => search_by_config(folder, name).places.swap_remove(0),
        None => place::around(folder),
    }
}

pub(super) fn lookup(caller: &Caller, name: &Name, purpose: Purpose) -> Lookup {
    let Search { places, is_defined } = search(caller, name);
    let actor = &caller.actor;
    // A reserved name is that of another worktree's session or of a conversation. A caller gives one in order to reach
    // that session's services.
    let visits = actor.named.as_ref().is_some_and(|named| named.is_reserved() && *named != actor.session);
    let named_the_session = (actor.named.is_some() || actor.standing == Standing::Environment) && !caller.is_mcp_client;
    Lookup {
        session: caller.scope().clone(),
        places,
        is_exclusive: is_defined && !(visits && named_the_session),
        named_the_session,
        purpose,
    }
}

/// [`search_by_config`], where a Procfile or a `dev` script that is running counts as a `tenure.toml`.
fn search(caller: &Caller, name: &Name) -> Search {
    let here = caller.folder();
    let mut search = search_by_config(&here, name);
    if config::find_project_from(&here).is_some() || !detect::folders_from(&here).any(detect::may_have_stack) {
        return search;
    }
    if let Some(file) = stack_file::in_use(caller)
        && let Some(folder) = file.parent()
    {
        if Project::read(&file).is_ok_and(|project| project.get(name).is_some()) {
            return Search { places: vec![place::at(folder)], is_defined: true };
        }
        search.places.push(place::at(folder));
    } else if place::worktree_around(&here).is_some()
        && let Some(file) = detect::folders_from(&here).find_map(detect::file_in)
    {
        // The stack may have ended. Inside a worktree, only `up` starts services in the place of a subfolder.
        search.places.extend(file.parent().map(place::at));
    }
    search
}

/// This goes by the worktree around `here` and its `tenure.toml` alone.
fn search_by_config(here: &Path, name: &Name) -> Search {
    let Some(file) = config::find_project_from(here) else {
        return Search { places: vec![place::around(here)], is_defined: false };
    };
    let folder = file.parent().unwrap_or(here);
    if config::may_define(&file, name) {
        Search { places: vec![place::at(folder)], is_defined: true }
    } else {
        // The file may have defined it when the service was started.
        Search { places: vec![place::around(folder), place::at(folder)], is_defined: false }
    }
}

/// Whether a live workload is in exactly this place.
pub(super) fn is_in(live: &Live, place: &Place) -> bool {
    place::of_live(live).is_none_or(|own| own.is_same(place))
}

pub(super) fn is_service_named(live: &Live, name: &Name) -> bool {
    live.record.kind == Kind::Service && live.record.name.as_ref() == Some(name)
}

/// The service of this name in exactly this session and place.
pub(super) fn find_service<'a>(
    entries: &'a [Entry],
    session: &SessionName,
    place: &Place,
    name: &Name,
) -> Option<&'a Live> {
    let mut all = entries.iter().map(|entry| &entry.live);
    all.find(|live| is_service_named(live, name) && live.record.session == *session && is_in(live, place))
}

/// The live workloads of exactly the session that the caller works in.
pub(super) fn live_in_scope(caller: &Caller) -> Result<Vec<Live>> {
    let all = sweep::inventory_before_start(caller.store()?, caller.scope())?.into_iter().map(|entry| entry.live);
    Ok(all.filter(|live| live.record.session == *caller.scope()).collect())
}

/// Those of them that are in the project's place.
pub(super) fn live_in_place(caller: &Caller, project: &Project) -> Result<Vec<Live>> {
    let (place, mut live) = (project.place(), live_in_scope(caller)?);
    live.retain(|live| is_in(live, &place));
    Ok(live)
}

/// Points out a service whose folder was removed and made again, since no name reaches it any more.
pub(super) fn warn_if_left_behind(caller: &Caller, live: &Live, here: &Place) {
    if live.record.place.as_ref().is_some_and(|own| own.path() == here.path() && !own.is_same(here)) {
        let (title, id) = (live.record.title(), &live.record.id);
        caller.warn(format!(
            "{title} of an earlier folder at {} is still running; `tenure stop {id}` ends it",
            here.path()
        ));
    }
}

/// Whether a service is another worktree's, so that the caller could reach it only by accident.
pub(super) fn is_another_worktrees(caller: &Caller, live: &Live) -> bool {
    let Some(name) = &live.record.name else { return false };
    let lookup = lookup(caller, name, Purpose::Manage);
    let is_sibling = |theirs: Place| lookup.places.iter().any(|own| own.is_sibling_of(&theirs));
    !lookup.named_the_session && place::of_live(live).is_some_and(is_sibling)
}

/// The folder of the `tenure.toml` that a service was started from.
pub(super) fn config_folder(live: &Live) -> Option<&Path> {
    match &live.origin {
        Some(origin) => origin.config.as_ref().and(origin.tracked.root.as_ref()).map(Path::new),
        None => Path::new(live.record.labels.get(CONFIG_LABEL)?).parent(),
    }
}
