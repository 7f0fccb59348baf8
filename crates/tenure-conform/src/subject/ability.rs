//! The operations that a subject may lack. A row that needs one of those is not run.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::evidence::Halt;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ability {
    Timeout,
    Retry,
    Key,
    Record,
    Serve,
    Ttl,
    Marker,
    Stop,
    Renew,
    Release,
    Pinned,
    List,
    Export,
    Worktree,
    Refresh,
    Sources,
}

impl fmt::Display for Ability {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Timeout => "timeout",
            Self::Retry => "retries",
            Self::Key => "idempotency key",
            Self::Record => "completion record",
            Self::Serve => "services",
            Self::Ttl => "leases that expire",
            Self::Marker => "marker for a service",
            Self::Stop => "stop operation",
            Self::Renew => "lease renewal",
            Self::Release => "port release",
            Self::Pinned => "URL for one generation",
            Self::List => "list of live workloads",
            Self::Export => "export of spans",
            Self::Worktree => "tests against a worktree's service",
            Self::Refresh => "restart before a test",
            Self::Sources => "declared sources",
        })
    }
}

impl Ability {
    pub fn lacking(self) -> String {
        format!("{} {self}", Halt::SUBJECT_LACKS)
    }

    pub fn not_run(self) -> Halt {
        Halt::not_offered(self)
    }
}
