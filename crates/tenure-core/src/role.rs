//! The roles that a process of Tenure can have. `docs/architecture.md` has a table of them.
//!
//! A process gets a role in one of two ways. Either it is forked from another, or this program is run again with
//! [`VARIABLE`] set, and `guard::entry` takes that process over before `main`. It then calls [`Role::assume`], and
//! exits when its work is done.

use std::ffi::CStr;
use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_sys::{debug, helper, process, startup};

use crate::model::process::Pid;
use crate::wire;

/// Holds the word of a role, a colon, and whatever that role needs to begin.
pub(crate) const VARIABLE: &str = "TENURE_ROLE";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Front,
    Keeper,
    Spawner,
    Readiness,
    Health,
    Sources,
    SourceWatcher,
    Binder,
    PortWatcher,
    ScopeHolder,
    ContainerRelay,
    ContainerInit,
    PodRelay,
    PodInit,
    ProxyHolder,
    ExecRelay,
    ExecInit,
    ClientWatcher,
    SandboxRelay,
    SandboxInit,
    LibraryWorker,
    NetworkHolder,
    Idle,
}

impl Role {
    const ALL: [Self; 23] = [
        Self::Front,
        Self::Keeper,
        Self::Spawner,
        Self::Readiness,
        Self::Health,
        Self::Sources,
        Self::SourceWatcher,
        Self::Binder,
        Self::PortWatcher,
        Self::ScopeHolder,
        Self::ContainerRelay,
        Self::ContainerInit,
        Self::PodRelay,
        Self::PodInit,
        Self::ProxyHolder,
        Self::ExecRelay,
        Self::ExecInit,
        Self::ClientWatcher,
        Self::SandboxRelay,
        Self::SandboxInit,
        Self::LibraryWorker,
        Self::NetworkHolder,
        Self::Idle,
    ];

    /// The name that `ps` shows. The kernel keeps at most 15 bytes of it.
    pub fn process_name(self) -> &'static CStr {
        match self {
            // A nested run looks for ancestors with these two names, whatever the executable is called.
            Self::Front => c"tenure",
            Self::Keeper => c"tenure-keeper",
            Self::Spawner => c"tenure-spawner",
            Self::Readiness => c"tenure-ready",
            Self::Health => c"tenure-health",
            Self::Sources => c"tenure-sources",
            Self::SourceWatcher => c"tenure-files",
            Self::Binder => c"tenure-with",
            Self::PortWatcher => c"tenure-lookout",
            Self::ScopeHolder => c"tenure-scope",
            Self::ContainerRelay => c"tenure-relay",
            Self::ContainerInit => c"tenure-init",
            Self::PodRelay => c"tenure-cluster",
            Self::PodInit => c"tenure-pod",
            Self::ProxyHolder => c"tenure-kubectl",
            Self::ExecRelay => c"tenure-exec",
            Self::ExecInit => c"tenure-subinit",
            Self::ClientWatcher => c"tenure-watcher",
            Self::SandboxRelay => c"tenure-sandbox",
            Self::SandboxInit => c"tenure-inside",
            Self::LibraryWorker => c"tenure-worker",
            Self::NetworkHolder => c"tenure-network",
            Self::Idle => c"tenure-idle",
        }
    }

    /// The role of a process that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.process_name().to_bytes() == name.as_bytes())
    }

    /// Whether a process of this name has a role.
    pub fn is_name(name: &str) -> bool {
        Self::named(name).is_some()
    }

    /// How the value of [`VARIABLE`] starts for this role.
    pub fn prefix(self) -> String {
        format!("{}:", self.process_name().to_string_lossy())
    }

    /// Splits a value of [`VARIABLE`] into the role and the rest.
    pub fn parse(value: &str) -> Option<(Self, &str)> {
        let (name, rest) = value.split_once(':')?;
        Some((Self::named(name)?, rest))
    }

    /// Names this process, and replaces its command line with `tenure` and `title`, so that a pattern aimed at the
    /// command does not match it.
    pub fn assume(self, title: &[&str]) {
        process::set_name(self.process_name());
        startup::set_title(&[&["tenure"], title].concat());
        debug!("is {self:?}: {}", title.join(" "));
    }

    /// Runs `work` beside the caller, in a process that is killed when the caller ends. On Windows it is a thread.
    pub fn start(self, work: impl FnOnce() + Send + 'static) -> io::Result<Pid> {
        helper::start(self.process_name(), move || {
            debug!("is {self:?}");
            work();
        })
    }

    /// [`Self::start`] for work that borrows from the caller, and so needs a fork.
    pub fn fork(self, work: impl FnOnce(&helper::Forked)) -> io::Result<Pid> {
        helper::fork(self.process_name(), |forked| {
            debug!("is {self:?}");
            work(forked);
        })
    }

    /// Waits for `work`, which may start threads. The caller keeps its single thread, and so can still fork.
    pub fn run_in_child<T: Serialize + DeserializeOwned>(self, work: impl FnOnce() -> T) -> io::Result<T> {
        let output = helper::run_in_child(self.process_name(), || {
            debug!("is {self:?}");
            wire::encode(&work()).unwrap_or_default()
        })?;
        wire::decode(&output)
    }
}
