//! Finding the logs that there are, and hearing of new ones.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use tenure_sys::fd::{self, Pipe};

use super::{NEWER, OLDER};
use crate::model::names::{Id, Name, SessionName};
use crate::model::place::Place;
use crate::model::record::Record;
use crate::store::{Store, names_in};

/// Where the log of one name in one session and place is.
pub(crate) struct LogFolder {
    pub name: Name,
    pub session: SessionName,
    pub path: PathBuf,
    /// The first release had one log of each name for all places.
    pub has_place: bool,
}

impl LogFolder {
    /// `None` if there is no log in it.
    pub fn last_written(&self) -> Option<SystemTime> {
        [NEWER, OLDER].into_iter().find_map(|name| fs::metadata(self.path.join(name)).ok()?.modified().ok())
    }
}

impl Store {
    /// `None` for a workload with no name.
    pub fn log_folder_of(&self, record: &Record) -> Option<LogFolder> {
        let path = self.folder_of(record)?.path().into();
        Some(LogFolder {
            name: record.name.clone()?,
            session: record.session.clone(),
            path,
            has_place: record.place.is_some(),
        })
    }

    /// The session's folders in these places, or with `None` in all, and those that have no place. Some may hold no log.
    pub fn log_folders(&self, session: &SessionName, places: Option<&[Place]>) -> io::Result<Vec<LogFolder>> {
        let (services, mut found) = (self.session_folder(session).join("services"), Vec::new());
        for folder in names_in(&services)? {
            let Ok(name) = folder.split('@').next().unwrap_or_default().parse::<Name>() else { continue };
            let (has_place, path) = (folder.contains('@'), services.join(folder));
            let is_in = |place| self.service_folder(session, &name, Some(place)).path() == path;
            if !has_place || places.is_none_or(|places| places.iter().any(is_in)) {
                found.push(LogFolder { name, session: session.clone(), path, has_place });
            }
        }
        Ok(found)
    }

    /// Becomes readable when a workload starts, among other things. Its log is there by then.
    pub fn watch_starts(&self) -> io::Result<Pipe> {
        fd::watch_changes(&self.live_folder())
    }

    /// The ids of the live workloads, apart from the `known` ones. Those that have ended are taken out of `known`.
    pub fn ids_other_than(&self, known: &mut Vec<Id>) -> io::Result<Vec<Id>> {
        let mut ids: Vec<Id> = names_in(&self.live_folder())?.iter().filter_map(|name| name.parse().ok()).collect();
        known.retain(|id| ids.contains(id));
        ids.retain(|id| !known.contains(id));
        Ok(ids)
    }
}
