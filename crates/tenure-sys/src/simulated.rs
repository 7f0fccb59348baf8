//! What macOS, its sandboxes and Windows do differently, put in for the tests on Linux and under Wine.
//!
//! A debug build reads the names of the conditions from `TENURE_TEST_SIMULATE`, with commas between them. A release
//! build has none of this.

use std::sync::OnceLock;

#[derive(Clone, Copy)]
pub(crate) struct Condition(&'static str);

impl Condition {
    pub fn holds(self) -> bool {
        names().is_some_and(|names| names.split(',').any(|name| name == self.0))
    }
}

/// Only the first call allocates.
pub(crate) fn names() -> Option<&'static str> {
    static NAMES: OnceLock<Option<String>> = OnceLock::new();
    if !cfg!(debug_assertions) {
        return None;
    }
    NAMES.get_or_init(|| std::env::var("TENURE_TEST_SIMULATE").ok()).as_deref()
}

#[cfg(target_os = "linux")]
pub(crate) mod macos {
    use super::Condition;

    /// The kernel's table shows only the caller's own sockets, as on macOS 27.
    pub const OWN_SOCKETS: Condition = Condition("own-sockets");

    // The sandboxes of Codex and Claude Code refuse these.
    pub const NO_SOCKET_TABLE: Condition = Condition("no-socket-table");
    pub const NO_BOOT_ID: Condition = Condition("no-boot-id");
    pub const NO_RENAME: Condition = Condition("no-rename");
    pub const NO_BIND: Condition = Condition("no-bind");

    // Stricter sandboxes refuse these too.
    pub const NO_ENVIRONMENTS: Condition = Condition("no-environments");
    pub const NO_PROCESS_LIST: Condition = Condition("no-process-list");
    /// Only processes in the sandbox can be read. They are those with the flag `no_new_privs`, which is inherited too.
    pub const NO_OUTSIDERS: Condition = Condition("no-outsiders");
    /// A process can read only itself.
    pub const NO_OTHERS: Condition = Condition("no-others");
}

#[cfg(windows)]
pub(crate) mod windows {
    use super::Condition;

    /// `CreateProcess` is denied when it is given a job.
    pub const NO_JOB_LIST: Condition = Condition("no-job-list");
    /// Every program is from the Microsoft Store.
    pub const PACKAGED: Condition = Condition("packaged");
}
