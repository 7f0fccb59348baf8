//! What is noted of a workload with a Docker container.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::engine::Engine;
use crate::backend::container::notes;
use crate::model::caps::Limits;
use crate::model::record::{Cleanup, Exit, Usage};
use crate::model::time::Timestamp;
use crate::model::verdict::Refusal;
use crate::store;
use crate::store::live::ContainerRef;

/// What is known of the latest attempt's container. Those of earlier attempts have been proven gone.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerStatus {
    pub attempt: u32,
    #[serde(rename = "order")]
    pub request: Option<CreateRequest>,
    /// Set once the command has been started.
    pub running: Option<ContainerRef>,
    pub image: String,
    /// What the image or the Compose file runs, if the caller gave no command.
    pub own_command: Vec<String>,
    /// The grace period of this attempt, which a Compose file may have set.
    pub grace: Option<Duration>,
    /// The command runs, but must not be called ready yet.
    #[serde(default)]
    pub is_in_post_start: bool,
    pub limits: Limits,
    pub unenforced: Vec<String>,
    pub refusal: Option<Refusal>,
    pub exit: Option<Exit>,
    pub out_of_memory: bool,
    pub leftovers: Cleanup,
    /// Over all attempts.
    pub usage: Usage,
}

/// A container that was asked for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CreateRequest {
    pub engine: Engine,
    pub name: String,
    pub project: Option<String>,
    /// When the request was sent, until the answer comes. The engine may make the container after the relay has died.
    pub unanswered_since: Option<Timestamp>,
    pub id: Option<String>,
}

pub(crate) type Notes = notes::Notes<ContainerStatus>;

impl notes::Status for ContainerStatus {
    const FOLDER: &str = "containers";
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
