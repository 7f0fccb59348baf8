//! A folder for each workload with a container. It is made before the container and removed after the proof that the
//! container is gone, so whoever cleans up, and however late, knows what to look for.

use std::fs::{self, File};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::log::LogFailure;
use tenure_sys::{fd, sockets};

use super::attempt::Attempt;
use crate::model::error::Result;
use crate::model::names::Id;
use crate::role::Role;
use crate::store::{self, Store};

/// The files in a workload's folder. Released keepers and their state use these names.
const NOTIFIER_FILE: &str = "bell";
const STATUS_FILE: &str = "account";

/// What a back end's relay writes down.
pub(crate) trait Status: Default + Serialize + DeserializeOwned {
    /// Where the workloads' folders are, in the state folder.
    const FOLDER: &str;
    const RELAY: Role;

    fn latest(&mut self) -> &mut Attempt;

    /// Gives back what the workload has taken, and returns whether its processes are proven gone.
    fn release(notes: &Notes<Self>) -> Result<bool>;
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Notes<S> {
    pub workload: Id,
    pub folder: PathBuf,
    #[serde(skip)]
    status: PhantomData<S>,
}

impl<S> Clone for Notes<S> {
    fn clone(&self) -> Self {
        Self { workload: self.workload.clone(), folder: self.folder.clone(), status: PhantomData }
    }
}

impl<S: Status> Notes<S> {
    pub fn of(store: Option<&Store>, workload: &Id) -> Self {
        let folder = match store {
            Some(store) => store.home().join(S::FOLDER).join(workload.as_str()),
            None => std::env::temp_dir().join(format!("tenure-{workload}")),
        };
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        Self { workload: workload.clone(), folder, status: PhantomData }
    }

    /// Those of the workloads that were recorded without proof.
    pub fn left_over(store: &Store) -> Vec<Self> {
        let mut found = Vec::new();
        for name in store::names_in(&store.home().join(S::FOLDER)).log_failure().unwrap_or_default() {
            if let Ok(workload) = name.parse::<Id>()
                && matches!(store.entry(&workload), Ok(None))
            {
                found.push(Self::of(Some(store), &workload));
            }
        }
        found
    }

    /// Returns a FIFO that is readable once [`Self::notify`] has been called.
    pub fn create(&self) -> io::Result<File> {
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
    pub fn read(&self) -> io::Result<S> {
        match fs::read(self.folder.join(STATUS_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.folder.is_dir() => Ok(S::default()),
            json => Ok(serde_json::from_slice(&json?)?),
        }
    }

    pub fn write(&self, status: &S) -> io::Result<()> {
        store::replace(&self.folder.join(STATUS_FILE), &serde_json::to_vec(status)?)
    }

    pub fn discard(&self) {
        store::log_unless_missing(fs::remove_dir_all(&self.folder));
    }
}

/// Empties the FIFO that [`Notes::create`] has returned.
pub(crate) fn take_notices(notifier: &File) {
    while fd::is_ready(notifier, Duration::ZERO) && rustix::io::read(notifier, &mut [0; 16]).is_ok() {}
}

/// A socket's path has room for only about 100 bytes, so where that is possible this one goes through the open folder.
fn with_short_path<T>(folder: &Path, name: &str, work: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    if !sockets::IS_REACHED_BY_DESCRIPTOR {
        return work(folder.join(name));
    }
    let folder = File::open(folder)?;
    work(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into())
}

/// It takes the place of any earlier socket of that name.
pub(crate) fn listen(folder: &Path, name: &str) -> io::Result<UnixListener> {
    store::log_unless_missing(fs::remove_file(folder.join(name)));
    with_short_path(folder, name, UnixListener::bind)
}

pub(crate) fn connect(folder: &Path, name: &str) -> io::Result<UnixStream> {
    with_short_path(folder, name, UnixStream::connect)
}
