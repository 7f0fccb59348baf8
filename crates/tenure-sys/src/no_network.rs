//! The module `network` of a system that has no network namespaces. No value of these types can be made.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::identity::{Identity, Pid};
use crate::network_terms::{FileView, SocketKind};
use crate::sockets::Listener;

pub const IS_SUPPORTED: bool = false;

enum Never {}

pub struct Descriptor(Never);
pub struct Channel(Never);
pub struct Server(Never);

pub struct Namespaces {
    never: Never,
    pub copied_view: Option<FileView>,
}

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this system has no network namespaces"))
}

pub fn namespace_of(_: Pid) -> io::Result<u64> {
    unsupported()
}

pub fn enter(_: &[Descriptor], _: Option<FileView>) -> io::Result<()> {
    unsupported()
}

impl Descriptor {
    pub fn new_socket(_: SocketKind) -> io::Result<Self> {
        unsupported()
    }

    pub fn of_own_namespace() -> io::Result<Self> {
        unsupported()
    }

    pub fn into_namespace(self) -> Option<u64> {
        match self.0 {}
    }

    pub fn listen(self, _: SocketAddr) -> io::Result<TcpListener> {
        match self.0 {}
    }

    pub fn bind_udp(self, _: SocketAddr) -> io::Result<UdpSocket> {
        match self.0 {}
    }

    pub fn connect(self, _: SocketAddr, _: Duration) -> io::Result<TcpStream> {
        match self.0 {}
    }

    pub fn listeners(&self, _: Option<u16>) -> io::Result<Vec<Listener>> {
        match self.0 {}
    }
}

impl Server {
    pub fn bind_in(_: &Path) -> io::Result<Self> {
        unsupported()
    }

    pub fn accept(&self) -> io::Result<Channel> {
        match self.0 {}
    }
}

impl Channel {
    pub fn connect_in(_: &Path, _: Duration) -> io::Result<Self> {
        unsupported()
    }

    pub fn send(&self, _: &[u8], _: &[Descriptor]) -> io::Result<()> {
        match self.0 {}
    }

    pub fn receive(&self) -> io::Result<(Vec<u8>, Vec<Descriptor>)> {
        match self.0 {}
    }
}

impl Namespaces {
    pub fn open(_: Option<Identity>, _: &[PathBuf], _: &Path) -> io::Result<Self> {
        unsupported()
    }

    pub fn helper(&self) -> Pid {
        match self.never {}
    }

    pub fn descriptors(&self) -> &[Descriptor] {
        match self.never {}
    }

    pub fn socket(&self, _: SocketKind) -> io::Result<Descriptor> {
        match self.never {}
    }

    pub fn aim_pasta(&self, _: &mut Command) {
        match self.never {}
    }
}
