//! A Unix socket that carries whole messages, and descriptors with them.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::Descriptor;

const MAX_MESSAGE: usize = 4096;
const MAX_DESCRIPTORS: usize = 3;
const SOCKET_NAME: &str = "socket";

pub struct Channel(OwnedFd);

pub struct Server(OwnedFd);

fn new_socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// The path of a socket has at most 107 bytes, so this one goes through an open folder.
fn address_in(folder: &File) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new(format!("/proc/self/fd/{}/{SOCKET_NAME}", folder.as_raw_fd()))?)
}

impl Server {
    /// It takes the place of any earlier server in the folder.
    pub fn bind_in(folder: &Path) -> io::Result<Self> {
        match std::fs::remove_file(folder.join(SOCKET_NAME)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let (socket, folder) = (new_socket()?, File::open(folder)?);
        net::bind(&socket, &address_in(&folder)?)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        Ok(Self(socket))
    }

    pub fn accept(&self) -> io::Result<Channel> {
        Ok(Channel(retry_on_intr(|| net::accept_with(&self.0, SocketFlags::CLOEXEC))?))
    }
}

impl Channel {
    /// An answer that takes longer than `timeout` is an error.
    pub fn connect_in(folder: &Path, timeout: Duration) -> io::Result<Self> {
        let (socket, folder) = (new_socket()?, File::open(folder)?);
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(timeout))?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
        net::connect(&socket, &address_in(&folder)?)?;
        Ok(Self(socket))
    }

    pub(super) fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    pub(super) fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn send(&self, message: &[u8], descriptors: &[Descriptor]) -> io::Result<()> {
        let borrowed: Vec<BorrowedFd<'_>> = descriptors.iter().map(|descriptor| descriptor.0.as_fd()).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if message.len() > MAX_MESSAGE || !control.push(SendAncillaryMessage::ScmRights(&borrowed)) {
            return Err(io::Error::other("the message is too long"));
        }
        retry_on_intr(|| net::sendmsg(&self.0, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// It is an error if the other end has gone.
    pub fn receive(&self) -> io::Result<(Vec<u8>, Vec<Descriptor>)> {
        let mut message = [0; MAX_MESSAGE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut message)], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut descriptors = Vec::new();
        for part in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = part {
                descriptors.extend(passed.map(Descriptor));
            }
        }
        if received.flags.contains(net::ReturnFlags::CTRUNC) {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((message[..received.bytes].to_vec(), descriptors))
    }
}
