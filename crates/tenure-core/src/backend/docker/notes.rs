//! What is noted of a workload with a Docker container.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::removal;
use crate::backend::container::attempt::Attempt;
use crate::backend::container::notes;
use crate::model::error::{Cannot, Result};
use crate::model::time::Timestamp;
use crate::role::Role;
use crate::store;

/// What is known of the latest attempt's container. Those of earlier attempts have been proven gone.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerStatus {
    /// This is all that a sweep needs, and has the form that every release has written.
    #[serde(rename = "order")]
    pub request: Option<CreateRequest>,
    pub latest: Attempt,
}

/// A container that was asked for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CreateRequest {
    pub engine: Engine,
    /// It is set for an engine on another machine, whose socket may later be forwarded to another engine.
    pub engine_identity: Option<String>,
    pub name: String,
    pub project: Option<String>,
    /// When the request was sent, until the answer comes. The engine may make the container after the relay has died.
    pub unanswered_since: Option<Timestamp>,
    pub id: Option<String>,
}

pub(crate) type Notes = notes::Notes<ContainerStatus>;

impl notes::Status for ContainerStatus {
    const FOLDER: &str = "containers";
    const RELAY: Role = Role::ContainerRelay;

    fn latest(&mut self) -> &mut Attempt {
        &mut self.latest
    }

    fn release(notes: &Notes) -> Result<bool> {
        removal::release(notes).map(|()| true).cannot("remove the container")
    }
}

impl Notes {
    pub fn socket(&self) -> PathBuf {
        self.folder.join("socket")
    }

    /// Any user may connect, because the container may run as any. The folder is private, so only the mount leads
    /// there.
    pub fn listen(&self) -> io::Result<UnixListener> {
        let listener = notes::listen(&self.folder, "socket")?;
        fs::set_permissions(self.socket(), fs::Permissions::from_mode(0o666))?;
        Ok(listener)
    }

    /// Opens the file that has a byte to lock for each Compose project.
    pub(super) fn project_locks(&self) -> io::Result<File> {
        store::open_or_create(&self.folder.parent().unwrap_or(Path::new("/")).join("projects.lock"))
    }
}
