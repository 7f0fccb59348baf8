//! The part of the loop that deals with kept programs: their requests, their leases, and the start of their teardowns.

use super::Keeper;
use crate::guard::keeper::event_sources::Source;
use crate::guard::keeper::kept;
use crate::guard::keeper::machine::{Event, Phase};

impl Keeper<'_> {
    pub(super) fn attend_to_kept_programs(&mut self, woken: &[Source]) {
        for source in woken {
            match *source {
                Source::KeptLease(index) => self.kept[index].check_lease(),
                Source::KeptMailbox(index) => {
                    for envelope in self.kept[index].take_requests() {
                        self.answer(envelope, Some(index));
                    }
                }
                _ => {}
            }
        }
        self.end_next_kept_program();
    }

    /// One program is torn down at a time. Any other that is to end waits until that one has its record.
    pub(super) fn end_next_kept_program(&mut self) {
        if self.machine.phase() == Phase::Tending
            && let Some(grace) = kept::begin_next_teardown(&mut self.kept, &mut self.tree)
        {
            self.feed(Event::EndKept(grace));
            // If it has left nothing, no event would come to say so.
            self.reap();
        }
    }
}
