//! What a keeper knows of its service after the start: its health, its crashes, and whether its sources are watched.

use serde::{Deserialize, Serialize};

use super::process::Identity;

/// Part of a live service's state.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Monitoring {
    /// How its health test has failed, while the current generation is unhealthy.
    pub unhealthy: Option<String>,
    /// How often it has become unhealthy. A run compares this, since the service may have recovered before its end.
    pub times_unhealthy: u64,
    /// How many generations in a row have ended soon, without a restart being asked for.
    pub crashes: u32,
    /// The latest generation has ended, and only a change of its sources starts the next.
    pub awaits_edit: bool,
    /// Why its sources are not watched, though that was asked for.
    pub unwatched: Option<String>,
    /// The keeper's children that run as long as the service does. They are not its processes.
    pub helpers: Vec<Identity>,
}

impl Monitoring {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
