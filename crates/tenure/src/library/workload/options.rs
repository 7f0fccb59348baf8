//! The methods that stand for the options of `tenure run` and `tenure with`.

use std::path::PathBuf;
use std::time::Duration;

use tenure_core::model::record::Backend;
use tenure_core::model::signal::Signal;
use tenure_core::model::spec::OnExit;

use super::Workload;

impl Workload {
    /// Binds the task to a [`Service`](crate::Service), or to the one of this name, as `tenure with` does.
    ///
    /// The command gets `TENURE_URL_<NAME>` and `TENURE_PORT_<NAME>`, and passes only if one generation held the service's
    /// port throughout. The record's `attribution` has the evidence. [`Self::spawn`] first waits for the service, and
    /// starts it if it is missing and `tenure.toml` names it.
    pub fn with(mut self, service: impl AsRef<str>) -> Self {
        self.services.push(service.as_ref().into());
        self
    }

    /// Restarts any of its services that may be stale, and rejects a run during which their sources change.
    pub fn fresh(mut self, fresh: bool) -> Self {
        self.wanted.fresh = fresh;
        self
    }

    /// Gives the command URLs that reach one generation each, and wants a request to each. The proxy that answers them
    /// is started from an installed `tenure`.
    pub fn pinned(mut self, pinned: bool) -> Self {
        self.wanted.pinned = pinned;
        self
    }

    /// Wants each of its services to send its own `Tenure-Marker` header.
    pub fn require_marker(mut self, require: bool) -> Self {
        self.wanted.require_marker = require;
        self
    }

    /// Runs the command in a network with a localhost of its own: that of its git worktree, or outside git that of its
    /// topmost session. This program stays outside. Only Linux has this.
    pub fn private_ports(mut self, private: bool) -> Self {
        self.settings.private_ports = Some(private);
        self
    }

    /// Lets these TCP ports of the host's loopback through to the private network.
    pub fn share_ports(mut self, ports: impl IntoIterator<Item = u16>) -> Self {
        self.settings.share_ports.get_or_insert_default().extend(ports);
        self
    }

    /// Names the task, for `tenure stop` and `tenure report`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Adds a label to the record.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.labels.insert(key.into(), value.into());
        self
    }

    /// Runs the task in this session instead of the program's own.
    pub fn session(mut self, name: impl Into<String>) -> Self {
        self.session.name = Some(name.into());
        self
    }

    /// Keeps state in this folder instead of `TENURE_HOME`.
    pub fn state_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.session.state_folder = Some(folder.into());
        self
    }

    /// Requires this back end instead of the strongest that is available.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.settings.backend = Some(Some(backend));
        self
    }

    /// Limits each attempt. Zero is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Sets the time between asking processes to stop and killing them.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = Some(grace);
        self
    }

    /// Sets the signal that asks processes to stop.
    pub fn signal(mut self, signal: Signal) -> Self {
        self.spec.signal = signal;
        self
    }

    /// Sets what becomes of the descendants when the command exits.
    pub fn on_exit(mut self, on_exit: OnExit) -> Self {
        self.on_exit = Some(on_exit);
        self
    }

    /// Makes a command fail if it succeeds and leaves processes running.
    pub fn fail_on_leak(mut self, fail: bool) -> Self {
        self.spec.fail_on_leak = fail;
        self
    }

    /// Has the kernel refuse every signal from the command's tree to a process outside it.
    pub fn fence(mut self, fence: bool) -> Self {
        self.settings.fence = Some(fence);
        self
    }

    /// Caps the whole tree's memory, swap included. At the cap it ends as `out_of_memory`.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.settings.memory = Some(Some(bytes));
        self
    }

    /// Caps the number of the tree's processes and threads.
    pub fn pids(mut self, count: u64) -> Self {
        self.settings.pids = Some(Some(count));
        self
    }

    /// Caps the tree's CPU time to that of this many CPUs.
    pub fn cpus(mut self, count: f64) -> Self {
        self.settings.cpus = Some(Some(count));
        self
    }

    /// Runs the task in this systemd slice, which must exist.
    pub fn slice(mut self, name: impl Into<String>) -> Self {
        self.slice = Some(name.into());
        self
    }

    /// Waits in line until fewer than `places` of this user's workloads hold the slot `name`.
    /// The wait comes after [`Self::spawn`] has returned, and does not count towards the timeout.
    pub fn slot(mut self, name: impl Into<String>, places: u32) -> Self {
        self.slot = Some(format!("{}={places}", name.into()));
        self
    }

    /// Samples or goes without what the kernel can't enforce, instead of refusing to start.
    pub fn best_effort(mut self, allow: bool) -> Self {
        self.settings.best_effort = Some(allow);
        self
    }

    /// Counts these exit codes as success, besides 0.
    pub fn ok_codes(mut self, codes: impl IntoIterator<Item = u32>) -> Self {
        self.spec.ok_codes = codes.into_iter().collect();
        self
    }

    /// Runs a failing command up to this many times in all.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.spec.attempts = attempts;
        self
    }

    /// Sets the pause between attempts.
    pub fn backoff(mut self, backoff: Duration) -> Self {
        self.spec.backoff = backoff;
        self
    }

    /// Tries again only after these statuses. A timeout is 124.
    pub fn retry_on(mut self, statuses: impl IntoIterator<Item = u32>) -> Self {
        self.spec.retry_on = statuses.into_iter().collect();
        self
    }
}
