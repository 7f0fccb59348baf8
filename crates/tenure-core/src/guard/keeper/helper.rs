//! Work that may block, done beside the keeper's loop by a helper that reports through a pipe.

use std::io;

use serde::de::DeserializeOwned;
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};

use super::tree::Tree;
use crate::model::process::Pid;
use crate::role::Role;
use crate::wire::Inbox;

/// A helper that sends messages of type `T`.
pub(super) struct Helper<T> {
    pub pid: Pid,
    inbox: Inbox<T>,
}

impl<T: DeserializeOwned> Helper<T> {
    /// `work` is given the pipe to send on. The tree spares the helper and all that it starts.
    pub fn start(role: Role, tree: &mut Tree<'_>, work: impl FnOnce(&Pipe) + Send + 'static) -> io::Result<Self> {
        let (reader, writer) = fd::pipe()?;
        fd::set_nonblocking(&reader)?;
        let pid = role.start(move || work(&writer))?;
        tree.helpers.push(pid);
        Ok(Self { pid, inbox: Inbox::new(reader) })
    }

    /// The messages that have come. `None` once the helper has gone, and there are no more.
    pub fn receive(&mut self) -> Option<Vec<T>> {
        self.inbox.receive()
    }
}

impl<T> AsFd for Helper<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inbox.as_fd()
    }
}
