//! The values that the module `network` takes and returns.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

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
