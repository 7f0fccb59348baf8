//! How long a client may take. Each connection has one timer that counts seconds, so a request needs none of its own.

// These are in seconds.
const HEAD_TIMEOUT: u32 = 5;
const IDLE_TIMEOUT: u32 = 75;
const READER_TIMEOUT: u32 = 60;

/// What a connection is waiting for, and for how many seconds it has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// The time counts from the head's first byte, so that a client gains nothing by sending slowly.
    Head(u32),
    /// The service may take as long as it likes: it could be at a breakpoint.
    Answer,
    Idle(u32),
}

pub(super) struct Timers {
    pub phase: Phase,
    /// For how long the client has not taken what was written to it.
    blocked: Option<u32>,
    /// Nothing has come at all, as on a connection that a browser opens in advance.
    silent: bool,
    /// For how long nothing has been written to a client that has closed its sending half.
    pub half_closed: Option<u32>,
}

impl Timers {
    pub fn new() -> Self {
        Self { phase: Phase::Head(0), blocked: None, silent: true, half_closed: None }
    }

    /// Whether the client has begun a request's head, and has not finished it in time.
    pub fn is_head_too_slow(&self) -> bool {
        self.phase == Phase::Head(HEAD_TIMEOUT) && !self.silent
    }

    pub fn note_read(&mut self) {
        if std::mem::take(&mut self.silent) || matches!(self.phase, Phase::Idle(_)) {
            self.phase = Phase::Head(0);
        }
    }

    /// Whether the client has closed its sending half, and a quiet second has passed.
    pub fn is_close_due(&self) -> bool {
        self.half_closed.is_some_and(|seconds| seconds > 0)
    }

    pub fn note_write(&mut self, is_blocked: bool) {
        self.blocked = if is_blocked { Some(self.blocked.unwrap_or(0)) } else { None };
    }

    /// Counts a second, and says whether the client has had too many.
    pub fn is_overdue(&mut self) -> bool {
        let (seconds, timeout) = match (&mut self.blocked, &mut self.phase) {
            (Some(seconds), _) => (seconds, READER_TIMEOUT),
            (None, Phase::Head(seconds)) => (seconds, HEAD_TIMEOUT),
            (None, Phase::Idle(seconds)) => (seconds, IDLE_TIMEOUT),
            (None, Phase::Answer) => match &mut self.half_closed {
                Some(seconds) => (seconds, READER_TIMEOUT),
                None => return false,
            },
        };
        *seconds += 1;
        *seconds >= timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_allowed(phase: Phase, blocked: Option<u32>) -> Option<u32> {
        let mut timers = Timers { phase, blocked, silent: false, half_closed: None };
        (1..10_000).find(|_| timers.is_overdue())
    }

    #[test]
    fn only_the_service_may_take_for_ever() {
        assert_eq!(seconds_allowed(Phase::Head(0), None), Some(5));
        assert_eq!(seconds_allowed(Phase::Idle(0), None), Some(75));
        assert_eq!(seconds_allowed(Phase::Answer, Some(0)), Some(60));
        assert_eq!(seconds_allowed(Phase::Answer, None), None);
        let mut left = Timers { phase: Phase::Answer, blocked: None, silent: false, half_closed: Some(0) };
        assert_eq!((1..10_000).find(|_| left.is_overdue()), Some(60));
    }
}
