//! What outlasts a service: its generation counter, its port and notes on it. Also the locks that reserve ports.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_sys::log::LogFailure;
use tenure_sys::{files, lock, process, procfs};

use super::{Store, create_folder, log_unless_missing, names_in, open_locked, open_or_create, read_json, replace};
use crate::model::names::{Name, SessionName};
use crate::model::place::Place;
use crate::model::process::Identity;
use crate::model::record::Record;

const NETWORKS: &str = "networks";
const PORTS: &str = "ports";
const SOURCE_DIGESTS: &str = "sources";

/// The bytes of a service's lock file.
const START_BYTE: u32 = 0;
const GENERATION_BYTE: u32 = 1;
const STATUS_BYTE: u32 = 2;

/// The files of one service name in one session and place.
#[derive(Clone)]
pub(crate) struct ServiceFolder {
    path: PathBuf,
    /// The folder that all places share. It has the generation counter, and all files of a service that has no place.
    shared: PathBuf,
}

/// A small JSON file in a service's folder.
#[derive(Clone, Copy)]
pub(crate) enum Note {
    /// Its worktree at the start of a generation.
    Worktree,
    /// What git said for the services that were started together with it.
    Status,
    /// Its worktree at the latest `with`, if it reloads.
    LastSeen,
    /// Where a caller has seen it listen.
    Address,
    /// The ports that a private network shares.
    SharedPorts,
    /// The place that a private network's URLs are named after.
    NetworkPlace,
    /// What a step last succeeded with.
    Step,
    /// Who has last restarted it, in a worktree's stack.
    Restart,
    /// Who else has used it since it was last started, in a worktree's stack.
    OtherUse,
}

impl Note {
    fn file_name(self) -> &'static str {
        match self {
            Self::Worktree => "worktree",
            Self::Status => "status",
            Self::LastSeen => "last-seen",
            Self::Address => "address",
            Self::SharedPorts => "shared-ports",
            Self::NetworkPlace => "network-place",
            Self::Step => "step",
            Self::Restart => "restart",
            Self::OtherUse => "other-use",
        }
    }
}

/// Keeps other services off a port, for as long as any process has this description open.
pub(crate) struct PortHold {
    pub port: u16,
    pub file: File,
}

impl Store {
    pub fn service_folder(&self, session: &SessionName, name: &Name, place: Option<&Place>) -> ServiceFolder {
        let services = self.session_folder(session).join("services");
        let shared = services.join(name.as_str());
        let path = place.map_or_else(|| shared.clone(), |place| services.join(format!("{name}@{}", place.key())));
        ServiceFolder { path, shared }
    }

    /// `None` for a workload with no name.
    pub fn folder_of(&self, record: &Record) -> Option<ServiceFolder> {
        Some(self.service_folder(&record.session, record.name.as_ref()?, record.place.as_ref()))
    }

    /// Opens the lock on which `up`s take turns. It is not taken yet.
    pub fn lock_for_up(&self, session: &SessionName, place: &Place) -> io::Result<UpLock> {
        let path = self.session_folder(session).join(format!("up@{}", place.key()));
        Ok(UpLock { file: open_or_create(&path)?, holder_note: path.with_added_extension("holder") })
    }

    /// The file of the ports' locks is made for the first service, and is never removed.
    pub fn has_had_services(&self) -> bool {
        self.home.join(PORTS).exists()
    }

    /// The folder around those of the networks is never removed.
    pub fn has_had_networks(&self) -> bool {
        self.home.join(NETWORKS).exists()
    }

    /// It is there for as long as the network is.
    pub fn network_folder(&self, network: &Name) -> PathBuf {
        self.home.join(NETWORKS).join(network.as_str())
    }

    /// The notes of the service that holds a network.
    pub fn network_notes(&self, network: &Name) -> ServiceFolder {
        self.service_folder(&SessionName::shared(), network, None)
    }

    /// `None` if another service holds it. Each private network has ports of its own.
    pub fn hold_port(&self, network: Option<&Name>, port: u16) -> io::Result<Option<PortHold>> {
        let mut file = open_or_create(&self.home.join(PORTS))?;
        if let Some(network) = network {
            file = open_or_create(&self.network_folder(network).join(PORTS))?;
        }
        Ok(lock::try_take(&file, port.into())?.then_some(PortHold { port, file }))
    }
}

/// The right to run `up` in one session and place.
pub(crate) struct UpLock {
    file: File,
    /// This file says who has taken the lock last.
    holder_note: PathBuf,
}

impl UpLock {
    /// `false` if another caller holds it.
    pub fn try_take(&self) -> io::Result<bool> {
        let is_taken = lock::try_take(&self.file, 0)?;
        if is_taken {
            // Without this note, those who wait only can't say for whom.
            let note = serde_json::to_vec(&procfs::identity(process::own_pid()))?;
            replace(&self.holder_note, &note).log_failure();
        }
        Ok(is_taken)
    }

    pub fn holder(&self) -> Option<Identity> {
        read_json(&self.holder_note)
    }
}

impl PortHold {
    /// Also holds the port that the service turned out to take, if nobody else does.
    pub fn extend_to(&self, port: u16) {
        lock::try_take(&self.file, port.into()).log_failure();
    }
}

impl ServiceFolder {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Waits until no other caller is starting this name here. The lock is held while the file is open.
    pub fn lock(&self) -> io::Result<File> {
        open_locked(&self.path.join("lock"), START_BYTE)
    }

    /// The right to write [`Note::Status`], which is held while the file is open. `None` if another has it.
    pub fn try_lock_status(&self) -> io::Result<Option<File>> {
        let file = open_or_create(&self.path.join("lock"))?;
        Ok(lock::try_take(&file, STATUS_BYTE)?.then_some(file))
    }

    /// Whether some caller has [`Self::lock`].
    pub fn is_locked(&self) -> bool {
        File::open(self.path.join("lock")).and_then(|file| lock::is_held(&file, START_BYTE)).unwrap_or(false)
    }

    /// The count is the name of an empty file. Unlike a write, a rename can't be torn or cut short.
    ///
    /// All places share it, so that a session, a name and a generation mean one start.
    pub fn next_generation(&self) -> io::Result<u64> {
        let counter = |generation: u64| self.shared.join(format!("generation.{generation}"));
        create_folder(&self.shared)?;
        let _lock = open_locked(&self.shared.join("lock"), GENERATION_BYTE)?;
        let last = names_in(&self.shared)?
            .iter()
            .filter_map(|name| name.strip_prefix("generation.")?.parse::<u64>().ok())
            .max();
        let next = last.unwrap_or(0).saturating_add(1);
        match last {
            Some(last) => files::rename(&counter(last), &counter(next))?,
            None => drop(open_or_create(&counter(next))?),
        }
        Ok(next)
    }

    /// The first release kept the port in the shared folder, so that is read too.
    pub fn last_port(&self) -> Option<u16> {
        let text = fs::read_to_string(self.path.join("port")).or_else(|_| fs::read_to_string(self.shared.join("port")));
        text.ok()?.trim().parse().ok()
    }

    pub fn remember_port(&self, port: u16) {
        if self.last_port() != Some(port) {
            // Only a preference is lost if this fails.
            replace(&self.path.join("port"), format!("{port}\n").as_bytes()).log_failure();
        }
    }

    pub fn source_digests(&self) -> PathBuf {
        self.path.join(SOURCE_DIGESTS)
    }

    pub fn write(&self, note: Note, content: &impl Serialize) -> io::Result<()> {
        replace(&self.path.join(note.file_name()), &serde_json::to_vec(content)?)
    }

    /// `None` if it is missing or damaged.
    pub fn read<T: DeserializeOwned>(&self, note: Note) -> Option<T> {
        read_json(&self.path.join(note.file_name()))
    }
}

/// Removes the files that can be large from the folder of a service that ended long ago.
pub(super) fn remove_notes(folder: &Path) {
    for name in [SOURCE_DIGESTS, Note::Worktree.file_name(), Note::Status.file_name(), Note::LastSeen.file_name()] {
        log_unless_missing(fs::remove_file(folder.join(name)));
    }
}
