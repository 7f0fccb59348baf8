//! The times that follow from how long init waits for a heartbeat.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::error::{Error, Result};
use crate::model::teardown::Time;
use crate::model::time::parse_duration;

const VARIABLE: &str = "TENURE_HEARTBEAT_TIMEOUT";
const SHORTEST: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(86_400);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
/// An abandoned command gets no more grace than this, so that by default it is gone within a minute.
pub(crate) const ABANDONED_GRACE: Duration = Duration::from_secs(10);
/// The keeper's grace period is this much longer than init's, so that the relay can hear how the command has ended.
pub(crate) const GRACE_MARGIN: Duration = Duration::from_secs(10);
/// Once the server has gone, the last bytes of its connections are waited for this long.
pub(crate) const LINGER: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Timing {
    /// Init ends the command after hearing nothing for this long.
    pub timeout: Duration,
}

impl Timing {
    pub const DEFAULT: Self = Self { timeout: Duration::from_secs(45) };

    pub fn from_environment() -> Result<Self> {
        let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) else {
            return Ok(Self::DEFAULT);
        };
        match parse_duration(&text.to_string_lossy()) {
            Ok(timeout) if (SHORTEST..=LONGEST).contains(&timeout) => Ok(Self { timeout }),
            _ => Err(Error::usage(format!("{VARIABLE} must be a duration from 10s to 24h"))),
        }
    }

    /// The time between two heartbeats, in each direction.
    pub fn heartbeat_interval(self) -> Duration {
        (self.timeout / 9).min(LONGEST_INTERVAL)
    }

    /// A connection that has been silent for this long is given up for a new one.
    pub fn stale_after(self) -> Duration {
        (self.timeout / 3).clamp(Duration::from_secs(5), 3 * LONGEST_INTERVAL)
    }

    /// By this time an init that has heard nothing has ended, so the relay need not wait any longer.
    pub fn lost_at(self, heard_at: Time, lease_end: Time) -> Time {
        lease_end.max(heard_at + self.timeout) + ABANDONED_GRACE + 2 * self.heartbeat_interval()
    }

    /// The silence after which the init of a task has ended.
    pub fn lost_after(self) -> Duration {
        self.lost_at(Time::ZERO, Time::ZERO)
    }

    /// How long a pod's Job lasts without a renewal. Until then a sweep can still see that the container has ended.
    pub fn job_lease(self) -> Duration {
        3 * self.timeout
    }
}
