//! The part of the loop that deals with requests. `requests::decide` says what to do about each, and this does it.

use tenure_sys::{clock, debug};

use super::Keeper;
use crate::guard::keeper::machine::{Event, Phase};
use crate::guard::keeper::requests::{self, Action, Addressee};
use crate::model::record::Outcome;
use crate::model::verdict::Cause;
use crate::store::mailbox::{Envelope, Reply, Request};

impl Keeper<'_> {
    /// Answers a request to the workload, or to the kept program at this index.
    pub(super) fn answer(&mut self, Envelope { request, reply_to, version }: Envelope, kept: Option<usize>) {
        debug!("has got {request:?}, in {version:?}");
        if kept.is_none() && self.machine.is_running() && matches!(request, Some(Request::Lease { binding: true, .. }))
        {
            // A TERM to the caller's group reaches a shell's trap directly, and the keeper only through front.
            self.catch_up_with_signals(false);
        }
        let members = |keeper: &Self| match kept {
            Some(index) => keeper.kept[index].members(&keeper.tree),
            None => keeper.tree.own_members(),
        };
        let reply = match (requests::decide(request, self.addressee(kept)), kept) {
            (Action::Reply(reply), _) => Some(reply),
            (Action::Stop { within, .. }, Some(index)) => {
                self.kept[index].end(Outcome::Stopped, within);
                None
            }
            (Action::Stop { cause, within }, None) => {
                let by = within.map(|within| clock::awake().saturating_add(within));
                self.stop_by = [self.stop_by, by].into_iter().flatten().min();
                self.feed(Event::End { cause, within });
                None
            }
            (Action::Spare { lease, guards }, _) => {
                self.tree.spare(lease, guards);
                Some(Reply::Done)
            }
            (Action::Renew { ttl }, Some(index)) => Some(self.kept[index].renew(ttl)),
            (Action::Renew { ttl }, None) => self.service.as_mut().map(|it| it.renew(ttl, &mut self.recorder.state)),
            (Action::AwaitReady { restart_first }, _) => {
                let refusal = self.service.as_mut().and_then(|service| service.add_waiter(reply_to.as_ref()));
                // Nothing else would start a service that waits for an edit, and the caller would wait for ever.
                if restart_first || self.machine.phase() == Phase::AwaitingEdit {
                    self.feed(Event::Abort(Cause::Restart));
                }
                refusal
            }
            (Action::FindHolders { inodes }, _) => Some(requests::find_holders(&members(self), &inodes)),
            (Action::Signal { targets, signals }, _) => {
                Some(requests::signal_members(&members(self), &targets, &signals))
            }
        };
        if let (Some(reply), Some(store)) = (reply, &self.tree.store) {
            store.reply(reply_to.as_ref(), &reply);
        }
    }

    fn addressee(&self, kept: Option<usize>) -> Addressee {
        let (phase, is_running) = (self.machine.phase(), self.machine.is_running());
        match kept {
            Some(index) => Addressee::Kept { is_ending: self.kept[index].is_ending() },
            None if phase == Phase::Queued => Addressee::Queued,
            None if self.service.is_none() => Addressee::Task { is_running },
            None => Addressee::Service {
                is_running,
                is_ending: !is_running && phase != Phase::Starting && !self.machine.may_continue(),
                is_ready: self.recorder.state.live.ready,
            },
        }
    }
}
