//! What is noted of a step's last success.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::api::config::{Definition, Project};
use crate::model::digest::Digest;
use crate::model::fresh::{Change, Files};
use crate::model::names::Name;
use crate::model::origin::Config;
use crate::model::record::Record;
use crate::model::time::Timestamp;
use crate::workspace::place;
use crate::workspace::sources::Scan;
use crate::workspace::worktree::State;

/// The note in a step's folder. It is `None` from the start of a run until that has succeeded.
pub(in crate::api) type LastSuccess = Option<(Inputs, Record)>;

/// What a step is run with. All but the untracked files is noted before the run, so that an edit during the run
/// counts as a change.
#[derive(Serialize, Deserialize)]
pub(in crate::api) struct Inputs {
    config: Config,
    sources: Option<Digest>,
    /// Its worktree, if it has no `sources`. The untracked files are as the run has left them.
    pub worktree: Option<State>,
    /// The root of the worktree that the project was in.
    #[serde(default)]
    pub root: Option<OsString>,
    /// The birth time of the project's folder. A worktree that is made again at the same path may get the same inode,
    /// but not the same birth time.
    born: Option<SystemTime>,
    /// The ports that it was given for the services that it refers to. A build may have written them into its output.
    #[serde(default)]
    pub addresses: BTreeMap<Name, u16>,
    /// When it was first run with these inputs.
    pub since: Timestamp,
}

impl Inputs {
    /// Those that the step has now, without its worktree and its addresses. `scan` is of its sources.
    pub fn now(project: &Project, step: &Definition, scan: Option<&Scan>) -> Self {
        Self {
            config: step.config(tenure_sys::random()),
            sources: scan.map(|scan| scan.digest.clone()),
            born: project.folder().metadata().and_then(|found| found.created()).ok(),
            worktree: None,
            root: place::worktree_around(project.folder()).map(Into::into),
            addresses: BTreeMap::new(),
            since: Timestamp::now(),
        }
    }

    pub fn is_of_same_folder(&self, other: &Self) -> bool {
        self.born == other.born
    }

    /// How the step's definition, or else the `scan` of its sources, differs from these.
    pub fn change(&self, step: &Definition, scan: Option<&Scan>) -> Option<Change> {
        let keys = self.config.changed_keys(&step.config(self.config.salt));
        if !keys.is_empty() {
            return Some(Change::Definition(keys));
        }
        match (&self.sources, scan?) {
            (Some(earlier), scan) => scan.changes_since(earlier).map(Change::Sources),
            (None, _) => Some(Change::Sources(Files::default())),
        }
    }
}
