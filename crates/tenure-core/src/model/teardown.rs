//! The one sequence by which Tenure ends a set of processes: ask them to stop, kill them, and at last give up.
//!
//! The keeper's state machine and a container's init follow it, and so does `backend::terminate` for a caller that
//! can wait.

use std::time::Duration;

/// How long KILL is repeated with no sign that it works.
pub(crate) const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long it is repeated at most.
pub(crate) const KILL_LIMIT: Duration = Duration::from_secs(30);
/// How often the killed processes are counted. Most trees are gone before the first count.
const COUNT_EVERY: Duration = Duration::from_secs(1);

/// A reading of the monotonic clock.
pub(crate) type Time = Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Teardown {
    /// The command has been told to stop, and may stop its own workers first.
    AskingLeader {
        rest_at: Time,
        kill_at: Time,
    },
    AskingAll {
        kill_at: Time,
    },
    Killing {
        give_up_at: Time,
    },
}

impl Teardown {
    /// The command has the first half of the grace period to itself.
    pub fn asking_leader(grace: Duration, now: Time) -> Self {
        Self::AskingLeader { rest_at: now + grace / 2, kill_at: now + grace }
    }

    /// With no time left, it starts with KILL.
    pub fn asking_all(kill_at: Time, now: Time) -> Self {
        if now >= kill_at { Self::killing(now) } else { Self::AskingAll { kill_at } }
    }

    pub fn killing(now: Time) -> Self {
        Self::Killing { give_up_at: now + KILL_TIMEOUT }
    }

    /// When this step is over.
    pub fn deadline(self) -> Time {
        match self {
            Self::AskingLeader { rest_at, .. } => rest_at,
            Self::AskingAll { kill_at } => kill_at,
            Self::Killing { give_up_at } => give_up_at,
        }
    }

    /// The step that follows this one. `None` is to give up.
    pub fn next(self, now: Time) -> Option<Self> {
        match self {
            Self::AskingLeader { kill_at, .. } => Some(Self::asking_all(kill_at, now)),
            Self::AskingAll { .. } => Some(Self::killing(now)),
            Self::Killing { .. } => None,
        }
    }

    /// Leaves no more than `grace` from now. No deadline moves later.
    pub fn shorten(&mut self, grace: Duration, now: Time) {
        match self {
            Self::AskingLeader { rest_at, kill_at } => {
                *rest_at = (*rest_at).min(now + grace / 2);
                *kill_at = (*kill_at).min(now + grace);
            }
            Self::AskingAll { kill_at } => *kill_at = (*kill_at).min(now + grace),
            Self::Killing { .. } => {}
        }
    }

    /// Waits for the killed processes until `until`, if that is later than planned.
    pub fn wait_until(&mut self, until: Time) {
        if let Self::Killing { give_up_at } = self {
            *give_up_at = until.max(*give_up_at);
        }
    }
}

/// How long killed processes are waited for. On a starved machine, or under a CPU cap, an exit takes its turn like
/// any other work, and that is no reason to call the process a survivor.
pub(crate) struct KillDeadline {
    pub first_kill: Time,
    pub until: Time,
    counted_at: Time,
    fewest: Option<usize>,
}

impl KillDeadline {
    pub fn new(first_kill: Time) -> Self {
        Self { first_kill, until: first_kill + KILL_TIMEOUT, counted_at: first_kill, fewest: None }
    }

    pub fn is_count_due(&self, now: Time) -> bool {
        now >= self.counted_at + COUNT_EVERY
    }

    /// Takes in how many are `left`, and whether one of them needs only a CPU to end. Only a new low counts as
    /// progress, because the children of a process that can't be killed come and go.
    pub fn note_count(&mut self, now: Time, left: usize, one_is_ending: bool) {
        if one_is_ending || self.fewest.is_some_and(|fewest| left < fewest) {
            self.until = (now + KILL_TIMEOUT).min(self.first_kill + KILL_LIMIT);
        }
        self.counted_at = now;
        self.fewest = Some(self.fewest.unwrap_or(left).min(left));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which it gives up, given what a look in each second finds.
    fn gives_up(look: impl Fn(usize) -> (usize, bool)) -> usize {
        let mut deadline = KillDeadline::new(Duration::ZERO);
        let is_over = |second: &usize| {
            let (now, (left, one_is_ending)) = (Duration::from_secs(*second as u64), look(*second));
            deadline.note_count(now, left, one_is_ending);
            now >= deadline.until
        };
        (1..100).find(is_over).unwrap()
    }

    #[test]
    fn the_processes_are_counted_only_now_and_then() {
        let mut deadline = KillDeadline::new(Duration::ZERO);
        assert!(!deadline.is_count_due(COUNT_EVERY / 2) && deadline.is_count_due(COUNT_EVERY));
        deadline.note_count(COUNT_EVERY * 3, 1, false);
        assert!(!deadline.is_count_due(COUNT_EVERY * 3) && deadline.is_count_due(COUNT_EVERY * 4));
    }

    #[test]
    fn what_does_not_die_is_given_five_seconds() {
        assert_eq!(gives_up(|_| (1, false)), 5);
        assert_eq!(gives_up(|second| (2 - second % 2, false)), 5);
    }

    #[test]
    fn the_wait_goes_on_while_processes_end_but_not_for_ever() {
        assert_eq!(gives_up(|second| (10usize.saturating_sub(second).max(1), false)), 9 + 5);
        assert_eq!(gives_up(|second| (1, second <= 12)), 12 + 5);
        assert_eq!(gives_up(|_| (1, true)), 30);
    }
}
