//! A `kubectl proxy`, which serves the API as plain HTTP on a socket.
//!
//! One takes some 20 MB, so workloads share it where they can. One that finds none on offer starts its own.

pub(crate) mod holder;
mod process;
mod sharing;

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use tenure_sys::log::LogFailure;
use tenure_sys::sockets;

use self::process::ProxyProcess;
use self::sharing::Share;
pub(crate) use self::sharing::describe_holder;
use super::api::Api;
use super::kubectl::{self, Cluster};
use crate::model::error::{Cannot, Result};

/// It is given back when this is dropped, and when this process ends.
pub(super) struct Proxy {
    pub api: Api,
    cluster: Cluster,
    share: Option<Share>,
    own: ProxyProcess,
    /// The socket, which has no name. Its number stays the same for each new proxy.
    handle: OwnedFd,
}

impl Proxy {
    /// `folder` is for the socket of a proxy of its own. Whoever can open that acts as the user, so it must be private.
    pub fn start(cluster: &Cluster, folder: &Path) -> Result<Self> {
        let handle = OwnedFd::from(File::open(folder).cannot("open the pod's folder")?);
        let own = ProxyProcess::new(cluster, folder);
        let mut socket = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
        if !sockets::IS_REACHED_BY_DESCRIPTOR {
            socket.clone_from(&own.socket);
        }
        let api = Api::new(socket, &cluster.namespace);
        let mut proxy = Self { api, cluster: cluster.clone(), share: None, own, handle };
        proxy.revive()?;
        Ok(proxy)
    }

    /// Gets another proxy if the last one has ended.
    pub fn revive(&mut self) -> Result<()> {
        if self.own.is_running() {
            return Ok(());
        }
        if let Some(socket) = &self.cluster.shared_proxy {
            self.share = Share::take(socket, &self.cluster.context, &mut self.handle).log_failure();
            if self.share.is_some() {
                return Ok(());
            }
        }
        self.own.start(&mut self.handle)
    }

    /// The last line that it, or a credential plug-in, has written to stderr.
    pub fn complaint(&self) -> String {
        let log = self.share.as_ref().map_or(&self.own.log, |share| &share.log);
        kubectl::last_line(&fs::read(log).unwrap_or_default())
    }
}
