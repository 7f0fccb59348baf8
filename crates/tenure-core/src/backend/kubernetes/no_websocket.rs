//! Stands in for `websocket.rs` in a program that uses only the library. That can delete a lost pod, but starts none.

use std::convert::Infallible;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::api::Api;
use crate::backend::container::remote::connection::Connection;

pub(super) struct PodStream {
    never: Infallible,
    pub complaint: Vec<u8>,
}

impl PodStream {
    pub fn open(api: &Api, _: &str, _: Duration) -> io::Result<Self> {
        Err(io::Error::other(format!("only the `tenure` executable opens streams on {}", api.socket.path.display())))
    }
}

impl Connection for PodStream {
    fn read(&mut self, _: &mut Vec<u8>) -> io::Result<()> {
        match self.never {}
    }

    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        match self.never {}
    }

    fn interest(&self) -> (BorrowedFd<'_>, bool) {
        match self.never {}
    }
}
