//! A folder for each workload with a container. It is made before the container and removed after
//! the proof that the container is gone, so whoever cleans up, and however late, knows what to look for.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::fd;
use tenure_sys::log::LogFailure;

use super::engine::Engine;
use crate::model::caps::Limits;
use crate::model::names::Id;
use crate::model::record::{Cleanup, Exit, Usage};
use crate::model::time::Timestamp;
use crate::model::verdict::Refusal;
use crate::store::live::ContainerRef;
use crate::store::{self, Store};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Notes {
    pub workload: Id,
    folder: PathBuf,
}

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

/// The files in a workload's folder. Released keepers and their state use these names.
const NOTIFIER_FILE: &str = "bell";
const STATUS_FILE: &str = "account";

pub(super) fn home(store: &Store) -> PathBuf {
    store.home().join("containers")
}

impl Notes {
    pub fn of(store: Option<&Store>, workload: &Id) -> Self {
        let elsewhere = || std::env::temp_dir().join(format!("tenure-{workload}"));
        let folder = store.map_or_else(elsewhere, |store| home(store).join(workload.as_str()));
        Self { workload: workload.clone(), folder: std::path::absolute(&folder).unwrap_or(folder) }
    }

    /// Returns a FIFO that is readable once [`Self::notify`] has been called.
    pub(super) fn create(&self) -> io::Result<File> {
        if let Some(parent) = self.folder.parent() {
            store::create_folder(parent)?;
        }
        fs::DirBuilder::new().mode(0o700).create(&self.folder)?;
        fd::create_fifo(&self.folder.join(NOTIFIER_FILE))
    }

    pub fn notify(&self) {
        if let Some(Some(mut notifier)) = fd::open_fifo(&self.folder.join(NOTIFIER_FILE)).log_failure() {
            notifier.write(&[1]).log_failure();
        }
    }

    /// The status is empty before the first write. A file that can't be read is an error, since a container may exist.
    pub fn read(&self) -> io::Result<ContainerStatus> {
        match fs::read(self.folder.join(STATUS_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.folder.is_dir() => {
                Ok(ContainerStatus::default())
            }
            json => Ok(serde_json::from_slice(&json?)?),
        }
    }

    pub fn write(&self, status: &ContainerStatus) -> io::Result<()> {
        store::replace(&self.folder.join(STATUS_FILE), &serde_json::to_vec(status)?)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("socket")
    }

    /// Any user may connect, because the container may run as any. The folder is private, so only the mount leads
    /// there.
    pub fn listen(&self) -> io::Result<UnixListener> {
        store::log_unless_missing(fs::remove_file(self.socket()));
        // A socket's path has room for only 107 bytes.
        let folder = File::open(&self.folder)?;
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()))?;
        fs::set_permissions(self.socket(), fs::Permissions::from_mode(0o666))?;
        Ok(listener)
    }

    /// Opens the file that has a byte to lock for each Compose project.
    pub(super) fn project_locks(&self) -> io::Result<File> {
        store::open_or_create(&self.folder.parent().unwrap_or(Path::new("/")).join("projects.lock"))
    }

    pub(super) fn discard(&self) {
        store::log_unless_missing(fs::remove_dir_all(&self.folder));
    }
}
