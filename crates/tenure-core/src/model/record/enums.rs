//! The values in a record that are one word of a list.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[cfg(doc)]
use super::Cleanup;
use crate::model::error::{Error, Result};
use crate::model::text::printable;

/// An enum whose JSON and text forms are one word, and which takes an unfamiliar word as `Unknown`.
macro_rules! words {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($(#[$each:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$each])* #[serde(rename = $word)] $variant,)*
            /// Not observed, or a value from a later release.
            #[default]
            #[serde(rename = "unknown", other)]
            Unknown,
        }

        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(match self {
                    $(Self::$variant => $word,)*
                    Self::Unknown => "unknown",
                })
            }
        }

        impl FromStr for $type {
            type Err = Error;
            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($word => Ok(Self::$variant),)*
                    "unknown" => Ok(Self::Unknown),
                    _ => Err(Error::usage(format!(
                        "'{}' is not {}: use one of {}", printable(text), $what, [$($word),*].join(", ")
                    ))),
                }
            }
        }
    };
}

words! {
    /// Whether a workload is waited for or runs on.
    Kind, "a kind of workload" {
        /// Its caller waits for it.
        Task = "task",
        /// It runs on under a lease.
        Service = "service",
    }
}

words! {
    /// How a workload went.
    Outcome, "an outcome" {
        /// It has not ended.
        Running = "running",
        /// It ended by itself, with a status that counts as success.
        Succeeded = "succeeded",
        /// It ended by itself, and failed.
        Failed = "failed",
        /// Its time ran out, whatever its status then was.
        TimedOut = "timed_out",
        /// Its caller signalled it or went away, or its cluster took its pod away.
        Interrupted = "interrupted",
        /// It was asked to stop, or its session ended.
        Stopped = "stopped",
        /// Its lease ran out.
        Expired = "expired",
        /// It reached its memory cap.
        OutOfMemory = "out_of_memory",
        /// The command never ran.
        NotStarted = "not_started",
    }
}

words! {
    /// Whether any descendant is left.
    CleanupState, "a state of cleanup" {
        /// None is left, and that was observed.
        Clean = "clean",
        /// Some could not be ended.
        Survivors = "survivors",
    }
}

words! {
    /// The mechanism that holds a workload's processes.
    Backend, "a back end" {
        /// Orphans come back to the keeper. Needs no privilege.
        Subreaper = "subreaper",
        /// A subreaper, and a cgroup that outlasts it.
        Cgroup = "cgroup",
        /// A container of a Docker engine.
        Docker = "docker",
        /// A pod of a Kubernetes cluster.
        Kubernetes = "kubernetes",
        /// A subreaper, and a cgroup in a systemd scope of its own.
        Systemd = "systemd",
        /// On macOS: descendants are tracked, since nothing holds them. See [`Cleanup::suspects`].
        Darwin = "darwin",
        /// On Windows: a job object that kills its members when the keeper ends.
        Job = "job",
    }
}

words! {
    /// What a look at a live service has shown.
    Health, "a state of health" {
        /// It passes its health test.
        Healthy = "healthy",
        /// It has failed its health test three times in a row, and has not passed it since.
        Unhealthy = "unhealthy",
        /// It has listened, and no longer does, though some of its processes live.
        NotListening = "not_listening",
    }
}
