//! What outlasts a service: its generation counter and its port. Also the ports that are spoken for.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use super::{Store, create_folder, names_in, open_or_create, replace};
use crate::model::names::{Name, SessionName};
use crate::sys::{files, lock};

/// The folder of one service name in one session.
#[derive(Clone)]
pub(crate) struct ServiceFolder(PathBuf);

/// Keeps other services off a port, for as long as any process has this description open.
pub(crate) struct PortHold {
    pub port: u16,
    pub file: File,
}

impl Store {
    pub fn service_folder(&self, session: &SessionName, name: &Name) -> ServiceFolder {
        ServiceFolder(self.session_folder(session).join("services").join(name.as_str()))
    }

    /// Waits until no other `up` is at work in this session. The turn lasts while the file is open.
    pub fn take_turn_to_start(&self, session: &SessionName) -> io::Result<File> {
        let file = open_or_create(&self.session_folder(session).join("up"))?;
        lock::take(&file, 0).map(|()| file)
    }

    /// `None` if another service holds it.
    pub fn hold_port(&self, port: u16) -> io::Result<Option<PortHold>> {
        let file = open_or_create(&self.home.join("ports"))?;
        Ok(lock::try_take(&file, port.into())?.then_some(PortHold { port, file }))
    }
}

impl PortHold {
    /// Also holds the port that the service turned out to take, if nobody else does.
    pub fn extend_to(&self, port: u16) {
        let _ = lock::try_take(&self.file, port.into());
    }
}

impl ServiceFolder {
    pub fn path(&self) -> &std::path::Path {
        &self.0
    }

    /// Waits until no other caller is starting this name. The turn lasts while the file is open.
    pub fn take_turn(&self) -> io::Result<File> {
        let file = open_or_create(&self.0.join("lock"))?;
        lock::take(&file, 0)?;
        Ok(file)
    }

    /// The count is the name of an empty file. Unlike a write, a rename can't be torn or cut short.
    pub fn next_generation(&self) -> io::Result<u64> {
        let counter = |generation: u64| self.0.join(format!("generation.{generation}"));
        create_folder(&self.0)?;
        let turn = open_or_create(&self.0.join("lock"))?;
        lock::take(&turn, 1)?;
        let last =
            names_in(&self.0)?.iter().filter_map(|name| name.strip_prefix("generation.")?.parse::<u64>().ok()).max();
        let next = last.unwrap_or(0).saturating_add(1);
        match last {
            Some(last) => files::rename(&counter(last), &counter(next))?,
            None => drop(open_or_create(&counter(next))?),
        }
        Ok(next)
    }

    pub fn last_port(&self) -> Option<u16> {
        fs::read_to_string(self.0.join("port")).ok()?.trim().parse().ok()
    }

    pub fn remember_port(&self, port: u16) {
        if self.last_port() != Some(port) {
            // Only a preference is lost if this fails.
            let _ = replace(&self.0.join("port"), format!("{port}\n").as_bytes());
        }
    }
}
