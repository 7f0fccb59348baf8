//! Windows reports a removal only among all the changes of the folder above, so the caller looks on a timer instead.

use std::io;
use std::path::Path;

use super::fd::{AsFd, BorrowedFd};

pub enum RemovalWatch {}

impl RemovalWatch {
    pub fn on(_: &[&Path]) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl AsFd for RemovalWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}
