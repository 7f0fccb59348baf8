//! A workload's place in the queue of a slot.

use std::time::Duration;

use tenure_sys::clock;
use tenure_sys::fd::{self, AsFd, BorrowedFd};

use crate::model::error::{Cannot, Error, Result};
use crate::model::slot::Slot;
use crate::model::spec::Spec;
use crate::model::text::counted;
use crate::store::mailbox::Connection;
use crate::store::state::WorkloadState;

pub(super) struct SlotWait {
    slot: Slot,
    is_best_effort: bool,
    began: Duration,
    /// `None` before it has joined the queue.
    ticket: Option<u64>,
    /// The workloads whose end could give it a place.
    ahead: Vec<Connection>,
}

impl SlotWait {
    /// `None` for a workload with no slot.
    pub fn new(spec: &Spec) -> Option<Self> {
        let slot = spec.slot.clone()?;
        Some(Self { slot, is_best_effort: spec.best_effort, began: clock::awake(), ticket: None, ahead: Vec::new() })
    }

    /// Each becomes ready when a workload that is ahead has ended.
    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.ahead.iter().map(AsFd::as_fd)
    }

    /// Joins the queue, or looks at it again. Returns whether the command may start.
    pub fn check(&mut self, state: &mut WorkloadState) -> Result<bool> {
        match self.has_place(state) {
            Ok(true) => {
                let waited_seconds = Some((clock::awake() - self.began).as_micros() as f64 / 1e6);
                state.live.record.slot = Some(Slot { waited_seconds, ..self.slot.clone() });
                Ok(true)
            }
            Err(_) if self.is_best_effort => {
                state.live.record.slot = None;
                state.live.record.containment.unenforced.push("slot".into());
                Ok(true)
            }
            other => other.cannot(format_args!("queue for slot {}", self.slot.name)),
        }
    }

    fn has_place(&mut self, state: &mut WorkloadState) -> Result<bool> {
        let store =
            state.published_in().cloned().ok_or_else(|| Error::system("it needs a state folder to write to"))?;
        let queue = store.queue(&self.slot);
        let failed = |cause: std::io::Error| Error::system(cause.to_string()).caused_by(cause);
        let ticket = match self.ticket {
            Some(ticket) => ticket,
            // A workload around this one holds the slot, and waits for this one.
            None if queue.has_any(&state.live.enclosing).map_err(failed)? => return Ok(true),
            None => *self.ticket.insert(queue.join(state.live.address()).map_err(failed)?),
        };
        let Some(blocked) = queue.blocked(ticket).map_err(failed)? else { return Ok(true) };
        self.ahead = blocked.watched;
        if state.live.record.slot.is_none() {
            state.live.record.slot = Some(self.slot.clone());
            state.save();
            // A full pipe must not keep the keeper from its requests.
            if fd::is_writable(std::io::stderr(), Duration::ZERO) {
                let ahead = counted(blocked.ahead, "workload", "workloads");
                state.warn(format_args!("waiting for slot {}, behind {ahead}", self.slot.name));
            }
        }
        Ok(false)
    }
}
