//! What a keeper knows of its service after the start: its health, its crashes, and whether its sources are watched.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fresh::Files;
use super::process::Identity;

/// How the reason starts for a generation that was ended for its health.
pub(crate) const WAS_UNHEALTHY: &str = "it was unhealthy";
/// How the reason ends for a service that was stopped while it kept failing.
pub(crate) const IN_CRASH_LOOP: &str = ", in a crash loop";
/// Likewise, for one that has been unhealthy and has not passed its health test since.
pub(crate) const NOT_RECOVERED: &str = ", before it was healthy again";
/// How many restarts in a row the same files may cause just after a start, before they are slowed down.
const MAX_QUICK_RESTARTS: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Part of a live service's state.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Monitoring {
    /// How its health test has failed, while the current generation is unhealthy.
    pub unhealthy: Option<String>,
    /// The current generation is ready, and its health test has no result yet.
    pub awaits_health: bool,
    /// How often it has become unhealthy. A run compares this, since the service may have recovered before its end.
    pub times_unhealthy: u64,
    /// It has not passed its health test since it was last unhealthy, in this generation or an earlier one.
    pub has_not_recovered: bool,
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

/// Notices a watched service that changes its own sources whenever it starts. A person who keeps saving one file looks the
/// same, so the restart is only put off, and never dropped.
#[derive(Default)]
pub(crate) struct RepeatedChange {
    files: Files,
    count: u32,
}

impl RepeatedChange {
    /// The pause before a restart for these files. With `is_early`, they changed during a start or just after it.
    pub fn pause(&mut self, files: Files, is_early: bool) -> Duration {
        self.count = if is_early && files == self.files { self.count.saturating_add(1) } else { 0 };
        self.files = files;
        match self.count.checked_sub(MAX_QUICK_RESTARTS) {
            Some(more) => Duration::from_secs(1 << more.min(8)).min(LONGEST_PAUSE),
            None => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_early_change_is_slowed_down() {
        let mut repeated = RepeatedChange::default();
        let mut pause = |name: &str, is_early| {
            let mut files = Files::default();
            files.add(name);
            repeated.pause(files, is_early).as_secs()
        };
        assert_eq!([(); 11].map(|()| pause("pid", true)), [0, 0, 0, 0, 0, 1, 2, 4, 8, 10, 10]);
        assert_eq!(pause("app.py", true), 0);
        assert_eq!([(); 9].map(|()| pause("app.py", false)), [0; 9]);
    }
}
