//! A `kubectl proxy`, which serves the API as plain HTTP on a socket.
//!
//! One takes some 20 MB, so workloads share it where they can. One that finds none on offer starts its own.

pub(crate) mod holder;
mod process;
mod sharing;

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tenure_sys::log::LogFailure;
use tenure_sys::sockets;

use self::process::ProxyProcess;
use self::sharing::Share;
pub(crate) use self::sharing::describe_holder;
pub(super) use self::sharing::remove_stale_folders;
use super::api::Api;
use super::kubectl::{self, Cluster};
use super::transport::ProxySocket;
use crate::model::error::{Cannot, Result};

/// It is given back when this is dropped, and when this process ends.
pub(super) struct Proxy {
    /// When this finds the proxy gone, it gets another.
    pub api: Api,
    source: Arc<Mutex<Source>>,
}

struct Source {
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
        let path = if sockets::IS_REACHED_BY_DESCRIPTOR {
            PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()))
        } else {
            own.socket.clone()
        };
        let mut source = Source { cluster: cluster.clone(), share: None, own, handle };
        source.revive()?;
        let source = Arc::new(Mutex::new(source));
        let weak = Arc::downgrade(&source);
        let revive = move || {
            if let Some(source) = weak.upgrade() {
                source.lock().unwrap_or_else(PoisonError::into_inner).revive().log_failure();
            }
        };
        let socket = ProxySocket { path, revive: Arc::new(revive) };
        Ok(Self { api: Api::new(socket, &cluster.namespace), source })
    }

    /// The last line that it, or a credential plug-in, has written to stderr.
    pub fn complaint(&self) -> String {
        let source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
        let log = source.share.as_ref().map_or(&source.own.log, |share| &share.log);
        kubectl::last_line(&fs::read(log).unwrap_or_default())
    }
}

impl Source {
    fn revive(&mut self) -> Result<()> {
        if self.own.is_running() {
            return Ok(());
        }
        if let Some(folder) = &self.cluster.shared_proxy {
            self.share = Share::take(folder, &self.cluster, &mut self.handle).log_failure();
            if self.share.is_some() {
                return Ok(());
            }
        }
        self.own.start(&mut self.handle)
    }
}
