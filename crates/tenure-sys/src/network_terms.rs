//! The values that the modules `network` and `sockets` take and return.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// A TCP socket that listens.
#[derive(Debug, Clone, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    /// Tells the socket from any other. Where sockets have no inodes, the module `sockets` says what stands in.
    pub inode: u64,
    /// It is always 0 on Windows.
    pub user: u32,
    /// The cgroup of the process that made the socket.
    pub cgroup: Option<u64>,
    /// Whether an IPv6 wildcard also takes IPv4 connections. Windows lists such a socket once for each family instead.
    pub dual_stack: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum SocketKind {
    Tcp {
        is_ipv6: bool,
    },
    Udp {
        is_ipv6: bool,
    },
    /// A socket through which the kernel lists the listeners.
    Diagnostics,
}

impl SocketKind {
    pub fn tcp_for(address: SocketAddr) -> Self {
        Self::Tcp { is_ipv6: address.is_ipv6() }
    }

    pub fn udp_for(address: SocketAddr) -> Self {
        Self::Udp { is_ipv6: address.is_ipv6() }
    }
}

/// Tells one view of the files from another.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileView {
    pub mount_namespace: u64,
    /// The device and inode of `/`.
    pub root: (u64, u64),
}
