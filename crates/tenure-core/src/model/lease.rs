//! When a lease ends, and how fast a service comes back.

use std::time::Duration;

use tenure_sys::uptime::Uptime;

use super::error::{Error, Result};
use super::names::SessionName;
use super::time::{MAX_DURATION, parse_duration};

pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(8 * 3600);
/// The time to renew a lease that ran out while the machine slept.
const AFTER_WAKING: Duration = Duration::from_secs(60);
/// The two clocks are read one after the other, so a small difference is no sleep.
const LEAST_SLEEP: Duration = Duration::from_secs(1);

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A generation that lasted this long was not part of a crash loop.
pub(crate) const STEADY: Duration = Duration::from_secs(60);

/// `none` is a lease that lasts as long as its session.
pub fn parse_ttl(text: &str) -> Result<Option<Duration>> {
    if text == "none" {
        return Ok(None);
    }
    match parse_duration(text)? {
        Duration::ZERO => Err(Error::usage("a lease of 0 would end at once: give a duration, or 'none' for no limit")),
        ttl => Ok(Some(ttl)),
    }
}

/// The token of one generation. The random part keeps two state folders from agreeing by chance.
pub fn marker(session: &SessionName, service: &str, generation: u64, random: u64) -> String {
    format!("{session}:{service}:{generation}:{random:016x}")
}

/// The end of a lease.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Term {
    /// On the clock of [`Uptime::total`].
    pub end: Duration,
    asleep_before: Duration,
    extended: bool,
}

impl Term {
    pub fn starting(now: Uptime, ttl: Duration) -> Self {
        Self {
            end: now.total + ttl.min(MAX_DURATION),
            asleep_before: now.total.saturating_sub(now.awake),
            extended: false,
        }
    }

    /// The term that is left at `now`; `None` once the lease has expired.
    pub fn remaining(self, now: Uptime) -> Option<Self> {
        if now.total < self.end {
            return Some(self);
        }
        // A timer that is due while the machine is awake fires on time. One that is late after a
        // sleep was due during it.
        let slept = now.total.saturating_sub(now.awake) >= self.asleep_before + LEAST_SLEEP;
        let late = now.total >= self.end + LEAST_SLEEP;
        if slept && late && !self.extended {
            Some(Self { extended: true, ..Self::starting(now, AFTER_WAKING) })
        } else {
            None
        }
    }
}

/// The pause before a restart that follows `short_lives` generations in a row that did not last.
pub(crate) fn restart_pause(backoff: Duration, short_lives: u32) -> Duration {
    let first = if backoff.is_zero() { FIRST_PAUSE } else { backoff };
    first.saturating_mul(1 << short_lives.min(20)).min(LONGEST_PAUSE.max(first))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(awake: u64, asleep: u64) -> Uptime {
        Uptime { total: Duration::from_secs(awake + asleep), awake: Duration::from_secs(awake) }
    }

    fn hour() -> Term {
        Term::starting(at(100, 500), Duration::from_secs(3600))
    }

    #[test]
    fn a_lease_ends_on_time() {
        assert!(hour().remaining(at(3699, 500)).is_some());
        assert!(hour().remaining(at(3700, 500)).is_none());
        assert!(hour().remaining(at(3710, 500)).is_none(), "a late timer is no sleep");
    }

    #[test]
    fn no_request_overflows_the_clock() {
        assert_eq!(Term::starting(at(0, 0), Duration::MAX).end, MAX_DURATION);
        assert!(Term::starting(at(100, 0), Duration::MAX).remaining(at(200, 0)).is_some());
    }

    #[test]
    fn time_asleep_counts() {
        assert!(hour().remaining(at(700, 3500)).is_none());
    }

    #[test]
    fn a_lease_that_ran_out_in_a_sleep_gets_one_minute_once() {
        let extended = hour().remaining(at(200, 90_000)).unwrap();
        assert!(extended.remaining(at(259, 90_000)).is_some());
        assert!(extended.remaining(at(260, 90_000)).is_none());
        assert!(extended.remaining(at(210, 180_000)).is_none(), "a second sleep adds nothing");
    }

    #[test]
    fn a_sleep_in_which_the_lease_did_not_run_out_adds_nothing() {
        assert!(hour().remaining(at(3600, 600)).is_none());
        assert!(hour().remaining(at(3700, 501)).is_some(), "the shortest sleep that counts");
    }

    #[test]
    fn a_ttl_is_a_duration_or_none_and_never_zero() {
        assert_eq!((parse_ttl("8h").unwrap(), parse_ttl("none").unwrap()), (Some(DEFAULT_TTL), None));
        assert!(parse_ttl("0").is_err());
    }

    #[test]
    fn each_generation_has_a_marker_of_its_own() {
        let (a, b) = ("a".parse().unwrap(), "b".parse().unwrap());
        let parts = [(&a, "web", 1, 1), (&b, "web", 1, 1), (&a, "api", 1, 1), (&a, "web", 2, 1), (&a, "web", 1, 2)];
        let markers = parts.map(|(session, service, generation, random)| marker(session, service, generation, random));
        assert_eq!(std::collections::HashSet::from(markers).len(), parts.len());
    }

    #[test]
    fn restarts_slow_down_to_a_limit() {
        let pauses = [0, 1, 2, 40].map(|lives| restart_pause(Duration::ZERO, lives).as_millis());
        assert_eq!(pauses, [250, 500, 1000, 30_000]);
        assert_eq!(restart_pause(Duration::from_secs(90), 3), Duration::from_secs(90));
    }
}
