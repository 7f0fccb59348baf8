//! Requests between keepers and callers: how a keeper answers them, and how it asks for a lease.

use tenure_sys::{clock, process};

use super::machine::Event;
use super::tree::Tree;
use super::watch::Keeper;
use crate::backend::walk::Member;
use crate::model::error::{Error, Result};
use crate::model::names::{Id, SessionName};
use crate::model::process::Identity;
use crate::model::record::Kind;
use crate::model::signal::Signal;
use crate::model::verdict::Cause;
use crate::net::owner;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::{Letter, PROMPTLY, Reply, Request};

/// Has every enclosing keeper agree to spare `guards`. Each decides in its own loop, so a lease
/// can't race a teardown. The asker's state must be published, or a session's end could miss it.
pub(super) fn obtain_lease(
    store: &Store,
    id: &Id,
    session: &SessionName,
    enclosing: &[Live],
    guards: Vec<Identity>,
) -> Result<()> {
    if let Some(ending) = store.being_ended(&store.lineage(session)) {
        return Err(Error::denied(format!("the lease is denied: session {ending} is ending")));
    }
    let mut binding = true;
    for outer in enclosing {
        let request = Request::Lease { id: id.clone(), guards: guards.clone(), binding };
        let why = match store.ask(&outer.address(), request, Some(PROMPTLY)) {
            Ok(Some(Reply::Done)) => None,
            Ok(_) => Some("it is ending; ask for a lease before teardown begins".into()),
            Err(error) => Some(error.to_string()),
        };
        if let Some(why) = why.filter(|_| binding) {
            return Err(Error::denied(format!("the lease is denied by workload {}: {why}", outer.record.title())));
        }
        // A service has leave to outlive what is beyond it, and passes that on.
        binding &= outer.record.kind != Kind::Service;
    }
    Ok(())
}

pub(super) fn holders(members: &[Member], inodes: &[u64]) -> Reply {
    let owner::Holdings { found, hidden } = owner::search(members, inodes);
    Reply::Holders { found, hidden }
}

/// A target that is no member is left alone.
pub(super) fn signal(members: &[Member], targets: &[Identity], signals: &[Signal]) -> Reply {
    let mut own = targets.iter().filter(|target| members.iter().any(|member| member.pid() == target.pid));
    own.try_for_each(|target| process::signal(*target, signals))
        .map_or_else(|error| Reply::Refused(error.to_string()), |()| Reply::Done)
}

pub(super) fn grant(tree: &mut Tree<'_>, id: Id, guards: Vec<Identity>) -> Reply {
    tree.spare(id, guards);
    Reply::Done
}

impl Keeper<'_, '_> {
    pub(super) fn take_letters(&mut self) {
        for Letter { request, reply_to } in
            self.ledger.file.as_mut().map(|file| file.mailbox.letters()).unwrap_or_default()
        {
            if let Some((reply, store)) = self.answer(request, reply_to.as_ref()).zip(self.ledger.store()) {
                store.reply(reply_to.as_ref(), &reply);
            }
        }
    }

    /// From the program that launched this workload: a byte for each wish, and the end of file
    /// when it has gone.
    pub(super) fn take_control_requests(&mut self) {
        let mut wish = [0];
        let event =
            match self.ledger.attachments.control.as_ref().map(|mut pipe| std::io::Read::read(&mut pipe, &mut wish)) {
                Some(Ok(1)) => Event::End {
                    cause: Cause::Stopped,
                    within: (wish == [super::launch::KILL]).then_some(std::time::Duration::ZERO),
                },
                _ => {
                    self.ledger.attachments.control = None;
                    Event::End { cause: Cause::CallerLost, within: None }
                }
            };
        self.feed(event);
    }

    /// `None` if the answer comes later, or as the workload's end.
    fn answer(&mut self, request: Request, reply_to: Option<&Id>) -> Option<Reply> {
        if matches!(request, Request::Lease { binding: true, .. }) {
            // A TERM to the caller's group reaches a trap directly, and the keeper only through front.
            self.catch_up_with_front(false);
        }
        let is_up = self.machine.is_running() || self.machine.may_continue();
        match (request, &mut self.service) {
            (Request::Stop { within }, _) => {
                let by = within.map(|within| clock::awake().saturating_add(within));
                self.tree.stop_by = self.tree.stop_by.into_iter().chain(by).min();
                self.feed(Event::End { cause: Cause::Stopped, within });
                None
            }
            (Request::Lease { binding: true, .. }, _) if !self.machine.is_running() => Some(Reply::Ending),
            (Request::Lease { id, guards, .. }, _) => Some(grant(self.tree, id, guards)),
            (Request::Holders { inodes }, _) => Some(holders(&self.tree.own_members(), &inodes)),
            (Request::Signal { targets, signals }, _) => Some(signal(&self.tree.own_members(), &targets, &signals)),
            (Request::Renew { .. } | Request::Restart | Request::AwaitReady, None) => {
                Some(Reply::Refused("it is a task, not a service".into()))
            }
            (Request::Renew { .. } | Request::Restart | Request::AwaitReady, Some(_)) if !is_up => Some(Reply::Ending),
            (Request::Renew { ttl }, Some(service)) => Some(service.renew(ttl, self.ledger)),
            (Request::AwaitReady, Some(_)) if self.ledger.live.ready => Some(Reply::Done),
            (request @ (Request::AwaitReady | Request::Restart), Some(service)) => {
                let refusal = service.add_waiter(reply_to);
                if matches!(request, Request::Restart) {
                    self.feed(Event::Abort(Cause::Restart));
                }
                refusal
            }
        }
    }
}
