//! What a session has had to do with the stacks of worktrees. Each fact is a file of its own, so none needs a lock.

use std::fs;
use std::io;

use tenure_sys::log::LogFailure;

use super::{Store, names_in, read_json, replace};
use crate::model::names::SessionName;
use crate::model::stack::Use;
use crate::model::time::Timestamp;

impl Store {
    /// Notes that `session` has started the stack of a worktree that it does not descend from.
    pub fn note_started_stack(&self, session: &SessionName, stack: &SessionName) -> io::Result<()> {
        let path = self.session_folder(session).join("stacks").join(stack.as_str());
        replace(&path, &serde_json::to_vec(&Timestamp::now())?)
    }

    /// A note that is damaged, or is from before the session's name was used again, gives no right.
    pub fn started_stacks(&self, session: &SessionName) -> Vec<SessionName> {
        let folder = self.session_folder(session).join("stacks");
        let mut stacks = Vec::new();
        for name in names_in(&folder).log_failure().unwrap_or_default() {
            let noted: Option<Timestamp> = read_json(&folder.join(&name));
            if let (Ok(stack), Some(noted), Some(created)) = (name.parse(), noted, self.created(session))
                && noted >= created
            {
                stacks.push(stack);
            }
        }
        stacks
    }

    /// Only the first use of an entry is kept.
    pub fn note_stack_use(&self, session: &SessionName, used: &Use) -> io::Result<()> {
        let path = self.session_folder(session).join("uses").join(format!("{}@{}.json", used.name, used.place));
        if path.exists() { Ok(()) } else { replace(&path, &serde_json::to_vec(used)?) }
    }

    pub fn uses(&self, session: &SessionName) -> io::Result<Vec<Use>> {
        let folder = self.session_folder(session).join("uses");
        let mut uses = Vec::new();
        for name in names_in(&folder)? {
            // Any other file is a draft.
            if name.ends_with(".json") {
                uses.push(serde_json::from_slice(&fs::read(folder.join(name))?)?);
            }
        }
        Ok(uses)
    }
}
