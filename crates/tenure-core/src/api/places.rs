//! The caller's place, which is the folder that its service names belong to: its worktree, or the folder of the
//! `tenure.toml` that defines the name.

use std::path::Path;

use super::caller::Caller;
use super::config::{self, Project, detect, stack_file};
use crate::model::authority::Standing;
use crate::model::names::Name;
use crate::model::place::{CONFIG_LABEL, Lookup, Place, Purpose};
use crate::store::live::Live;
use crate::workspace::place;

/// The place in which the caller starts a service of this name.
pub(super) fn for_start(caller: &Caller, name: &Name) -> Place {
    places_of(caller, name).0.swap_remove(0)
}

/// The place of what is started in `folder`: a service or a step of this name, or else a task.
pub(super) fn of_start_in(folder: &Path, name: Option<&Name>) -> Place {
    match name {
        Some(name) => own_places(folder, name).0.swap_remove(0),
        None => place::around(folder),
    }
}

pub(super) fn lookup(caller: &Caller, name: &Name, purpose: Purpose) -> Lookup {
    let (places, is_defined) = places_of(caller, name);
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

/// [`own_places`], where a Procfile or a `dev` script that is running counts as a `tenure.toml`.
fn places_of(caller: &Caller, name: &Name) -> (Vec<Place>, bool) {
    let here = caller.folder();
    let (mut places, is_defined) = own_places(&here, name);
    if config::find_project_from(&here).is_some() || !detect::folders_from(&here).any(detect::may_have_stack) {
        return (places, is_defined);
    }
    if let Some(file) = stack_file::in_use(caller)
        && let Some(folder) = file.parent()
    {
        if Project::read(&file).is_ok_and(|project| project.get(name).is_some()) {
            return (vec![place::at(folder)], true);
        }
        places.push(place::at(folder));
    } else if place::worktree_around(&here).is_some() {
        // The stack may have ended. Inside a worktree, only `up` starts services in the place of a subfolder.
        places.extend(
            detect::folders_from(&here).find_map(detect::file_in).as_deref().and_then(Path::parent).map(place::at),
        );
    }
    (places, false)
}

/// The places in which to look for `name`. A new service starts in the first. Also returns whether a `tenure.toml`
/// defines the name.
fn own_places(here: &Path, name: &Name) -> (Vec<Place>, bool) {
    let Some(file) = config::find_project_from(here) else { return (vec![place::around(here)], false) };
    let folder = file.parent().unwrap_or(here);
    if config::may_define(&file, name) {
        (vec![place::at(folder)], true)
    } else {
        // The file may have defined it when the service was started.
        (vec![place::around(folder), place::at(folder)], false)
    }
}

/// Whether a live workload is in exactly this place.
pub(super) fn is_in(live: &Live, place: &Place) -> bool {
    place::of_live(live).is_none_or(|own| own.is_same(place))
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
