//! Which logs make up a stack.

use std::cmp::Reverse;

use tenure_sys::log::LogFailure;

use crate::api::caller::Caller;
use crate::api::config::{Project, stack_file};
use crate::api::sharing;
use crate::model::error::{Cannot, Result};
use crate::model::names::{Id, Name, SessionName};
use crate::model::place::Place;
use crate::store::log::LogFolder;
use crate::workspace::place;

pub(super) struct Stack {
    caller: Caller,
    /// `None` is every place.
    places: Option<Vec<Place>>,
    /// The session that holds the entries of a `tenure.toml`, and their names.
    entries: Option<(SessionName, Vec<Name>)>,
    /// Whatever else the caller's session and its descendants run belongs to it too.
    includes_own: bool,
    /// The live workloads that have been looked at.
    seen: Vec<Id>,
}

impl Stack {
    /// The services and steps that a name would reach in the caller's place. A caller that has named a session gets those
    /// of all its places.
    pub fn around(caller: &Caller) -> Self {
        let here = caller.folder();
        let (mut places, mut entries) = (vec![place::around(&here), place::at(&here)], None);
        let file = stack_file::around(&here);
        // Logs are needed most when something is wrong, so a file that can't be read is no error.
        if let Some(project) = file.as_deref().and_then(|file| Project::read(file).log_failure()) {
            let session = sharing::session_of(project.folder());
            if project.is_worktree_stack() && sharing::stacks(caller).contains(&session) {
                entries = Some((session, project.services.iter().map(|entry| entry.name.clone()).collect()));
            }
            places.push(project.place());
        } else if let Some(folder) = file.as_deref().and_then(|file| file.parent()) {
            places.push(place::at(folder));
        }
        let places = if caller.actor.named.is_some() { None } else { Some(places) };
        Self { caller: caller.clone(), places, entries, includes_own: true, seen: Vec::new() }
    }

    /// These entries, where the caller's `up` would start them.
    pub fn of_entries(caller: &Caller, project: &Project, names: Vec<Name>) -> Result<Self> {
        let entries = Some((sharing::enter(caller, project)?.scope().clone(), names));
        Ok(Self {
            caller: caller.clone(),
            places: Some(vec![project.place()]),
            entries,
            includes_own: false,
            seen: Vec::new(),
        })
    }

    /// The logs of what is live, and for each other name the log that was written last.
    pub fn logs_so_far(&mut self) -> Result<Vec<LogFolder>> {
        let (mut found, mut ended) = (Vec::new(), self.of_file()?);
        if self.includes_own {
            found = self.newly_live()?;
            let store = self.caller.store()?;
            for session in
                store.session_names().cannot("list the sessions")?.into_iter().filter(self.caller.visible(store))
            {
                ended.extend(self.in_session(&session)?);
            }
        }
        ended.sort_by_cached_key(|log| Reverse(log.last_written()));
        for log in ended {
            if log.last_written().is_some() && found.iter().all(|known| known.name != log.name) {
                found.push(log);
            }
        }
        found.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(found)
    }

    /// All logs that may have been begun since the last look. A quick step has ended by then, so the folders count too.
    pub fn later_logs(&mut self) -> Result<Vec<LogFolder>> {
        let mut found = self.of_file()?;
        if self.includes_own {
            found.extend(self.in_session(self.caller.scope())?);
        }
        // A log with no place is the first release's. If the first look left it out, its name has a newer log.
        found.retain(|log| log.has_place);
        if self.includes_own {
            found.extend(self.newly_live()?);
        }
        Ok(found)
    }

    fn of_file(&self) -> Result<Vec<LogFolder>> {
        let Some((session, names)) = &self.entries else { return Ok(Vec::new()) };
        let mut found = self.in_session(session)?;
        found.retain(|log| names.contains(&log.name));
        Ok(found)
    }

    fn in_session(&self, session: &SessionName) -> Result<Vec<LogFolder>> {
        self.caller.store()?.log_folders(session, self.places.as_deref()).cannot("list the logs")
    }

    fn newly_live(&mut self) -> Result<Vec<LogFolder>> {
        let (store, mut found) = (self.caller.store()?, Vec::new());
        let mut is_in_sight = sharing::is_in_sight_of(&self.caller, store);
        for id in store.ids_other_than(&mut self.seen).cannot("list the live workloads")? {
            let Some(live) = store.entry(&id)?.map(|entry| entry.live) else { continue };
            self.seen.push(id);
            let record = &live.record;
            if !super::has_log(record) || !is_in_sight(record) {
                continue;
            }
            let is_here = |own: &Place| place::of_live(&live).is_some_and(|theirs| theirs.is_same(own));
            if self.places.as_ref().is_none_or(|places| places.iter().any(is_here)) {
                found.extend(store.log_folder_of(record));
            }
        }
        Ok(found)
    }
}
