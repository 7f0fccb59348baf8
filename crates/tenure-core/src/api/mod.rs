//! What a caller can ask for. The command line, the hooks, the MCP server and the library all come in here.
//!
//! No function or field hands out the store or a back end, so nothing above this crate can depend on them.

pub mod activity;
pub mod caller;
pub mod config;
pub mod conversation;
pub mod defaults;
mod dial;
pub mod doctor;
pub mod exec;
pub mod export;
mod family;
pub mod find;
mod fresh;
#[cfg(all(unix, any(test, fuzzing)))]
pub(crate) mod fuzz;
pub mod lease;
pub mod library;
pub mod list;
mod listening;
pub mod logs;
pub mod network;
pub mod overview;
mod placement;
mod places;
pub mod port;
pub mod probe;
pub mod processes;
pub mod proxy;
mod references;
pub mod report;
pub mod restart;
pub mod routes;
pub mod run;
pub mod sandbox;
pub mod serve;
pub mod session;
mod shared_helper;
pub mod sharing;
#[cfg(unix)]
pub mod shim;
#[cfg(unix)]
pub mod slices;
pub mod stop;
pub mod sweep;
mod threads;
pub mod up;
pub mod variables;
mod weakening;
pub mod with;

/// For the MCP server, and the hidden verbs that it needs.
pub mod mcp {
    pub use crate::guard::sandboxed::run as run_sandbox_role;
    pub use crate::guard::worker::{Link, ROLE as WORKER_ROLE, start as start_worker};
    pub use crate::policy::{ROLE as SANDBOX_ROLE, adopt as adopt_policy};
    pub use crate::workspace::git::forbid as forbid_git;

    /// Where the state folder really is, for a check that a sandbox can't write there.
    pub fn state_folder() -> crate::model::error::Result<std::path::PathBuf> {
        let store = crate::store::Store::open()?;
        Ok(store.home().canonicalize().unwrap_or(store.home().into()))
    }
}

/// For the executable's hidden verb.
pub mod source_watcher {
    pub use crate::guard::source_watcher::{Notice, Notifier, ROLE, run};
}

pub use crate::guard::attachments::Attachments;
pub use crate::guard::launch::{Launched, Stopper, own_command};
pub use crate::plan::Plan;
pub use crate::stderr::{erase_progress, say, show_progress};
pub use crate::store::event_file::{ErrorJson, EventFile};
pub use crate::store::record_file::RecordFile;
