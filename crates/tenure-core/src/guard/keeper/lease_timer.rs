//! The timer of one lease, a service's or a kept program's.

use std::time::Duration;

use tenure_sys::clock::{self, Alarm};
use tenure_sys::fd::{AsFd, BorrowedFd};

use crate::model::error::{Cannot, Result};
use crate::model::lease::Term;
use crate::model::time::Timestamp;
use crate::store::live::Live;
use crate::store::mailbox::Reply;
use crate::store::state::WorkloadState;

pub(super) struct LeaseTimer {
    alarm: Alarm,
    term: Option<Term>,
}

impl LeaseTimer {
    pub fn new() -> Result<Self> {
        Ok(Self { alarm: Alarm::new().cannot("set a timer for the lease")?, term: None })
    }

    /// Starts the term afresh, and returns when it ends.
    pub fn start(&mut self, ttl: Option<Duration>) -> Result<Option<Timestamp>> {
        self.set(ttl.map(|ttl| Term::starting(clock::uptime(), ttl)))
    }

    fn set(&mut self, term: Option<Term>) -> Result<Option<Timestamp>> {
        self.alarm.set(term.map(|term| term.end)).cannot("set a timer for the lease")?;
        self.term = term;
        Ok(term.map(|term| Timestamp::now().plus(term.end.saturating_sub(clock::uptime().total))))
    }

    /// For when the timer has fired. A lease that gets more time has its new end written to `live`.
    pub fn has_expired(&mut self, live: &mut Live) -> bool {
        let Some(term) = self.term else { return false };
        let expires = self.set(term.remaining(clock::uptime())).ok().flatten();
        if expires.is_some()
            && let Some(lease) = &mut live.record.lease
        {
            lease.expires = expires;
        }
        expires.is_none()
    }

    /// Starts the term afresh, and saves its new end.
    pub fn renew(&mut self, ttl: Option<Duration>, state: &mut WorkloadState) -> Reply {
        let reply = match (self.start(ttl), &mut state.live.record.lease) {
            (Ok(expires), Some(lease)) => {
                lease.expires = expires;
                Reply::Done
            }
            (Ok(_), None) => Reply::Refused("it has no lease".into()),
            (Err(error), _) => Reply::Refused(error.to_string()),
        };
        state.save();
        reply
    }
}

impl AsFd for LeaseTimer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }
}
