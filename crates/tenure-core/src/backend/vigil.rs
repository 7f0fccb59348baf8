//! How long killed processes are waited for. On a starved machine, or under a CPU cap, an exit
//! takes its turn like any other work, and that is no reason to call the process a survivor.

use std::time::Duration;

use tenure_sys::{clock, procfs};

use crate::model::process::Pid;

/// How long KILL is repeated with no sign that it works.
pub(crate) const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// How long it is repeated at most.
pub(crate) const KILL_LIMIT: Duration = Duration::from_secs(30);
/// Most trees are gone before the first look.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Vigil {
    pub since: Duration,
    looked: Duration,
    fewest: Option<usize>,
    until: Duration,
}

impl Vigil {
    /// From the first KILL.
    pub fn begin() -> Self {
        Self::new(clock::awake())
    }

    fn new(now: Duration) -> Self {
        Self { since: now, looked: now, fewest: None, until: now + KILL_PATIENCE }
    }

    /// When to give up on those that are `left`, as things stand.
    pub fn deadline(&mut self, left: impl FnOnce() -> Vec<Pid>) -> Duration {
        if clock::awake() >= self.looked + LOOK_EVERY {
            let left = left();
            let one_is_ending = left.iter().any(|pid| procfs::is_ending(*pid));
            self.note(clock::awake(), left.len(), one_is_ending);
        }
        self.until
    }

    pub fn is_over(&mut self, left: impl FnOnce() -> Vec<Pid>) -> bool {
        // Read first, so that a verdict never rests on a look from before this process was held up.
        let now = clock::awake();
        now >= self.deadline(left)
    }

    /// Only a new low counts: the children of a process that can't be killed come and go.
    fn note(&mut self, now: Duration, left: usize, one_is_ending: bool) {
        if one_is_ending || self.fewest.is_some_and(|fewest| left < fewest) {
            self.until = (now + KILL_PATIENCE).min(self.since + KILL_LIMIT);
        }
        (self.looked, self.fewest) = (now, Some(self.fewest.map_or(left, |fewest| fewest.min(left))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which it gives up, given what a look in each second finds.
    fn gives_up(look: impl Fn(usize) -> (usize, bool)) -> usize {
        let mut vigil = Vigil::new(Duration::ZERO);
        let is_over = |second: &usize| {
            let (now, (left, one_is_ending)) = (Duration::from_secs(*second as u64), look(*second));
            vigil.note(now, left, one_is_ending);
            now >= vigil.until
        };
        (1..100).find(is_over).unwrap()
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
