//! Waiting for a place in a slot, while the command's process stands at its gate.

use std::io::Read;

use tenure_sys::fd::{self, AsFd};
use tenure_sys::{clock, procfs, signals};

use super::front::Post;
use super::ledger::Ledger;
use super::link::{End, Message};
use super::{Plan, say};
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Pid;
use crate::model::signal::Signal;
use crate::model::slot::Slot;
use crate::model::text::counted;
use crate::model::verdict::Cause;
use crate::store::Store;
use crate::store::mailbox::{Letter, Line, Reply, Request};

pub(super) struct Waiter<'a, 'b> {
    pub plan: &'a Plan,
    pub ledger: &'b mut Ledger<'a>,
    pub post: &'b Post,
    pub link: Option<&'b End>,
    pub gated: Pid,
}

fn ends_the_wait(signal: Signal) -> bool {
    matches!(signal, Signal::INT | Signal::QUIT | Signal::TERM | Signal::HUP)
}

impl Waiter<'_, '_> {
    /// Returns the cause if the workload was ended before it got a place.
    pub fn await_place(mut self, slot: &Slot) -> Result<Option<Cause>> {
        let store = self.ledger.store().filter(|_| self.ledger.file.is_some()).cloned();
        let store = store.ok_or_else(|| Error::system("it needs a state folder to write to"));
        let began = clock::awake();
        let waited = store.and_then(|store| self.wait(&store, slot));
        let record = &mut self.ledger.live.record;
        match waited {
            Ok(None) => {
                let waited_seconds = Some((clock::awake() - began).as_micros() as f64 / 1e6);
                record.slot = Some(Slot { waited_seconds, ..slot.clone() });
                Ok(None)
            }
            Err(_) if self.plan.spec.best_effort => {
                record.slot = None;
                record.containment.unenforced.push("slot".into());
                Ok(None)
            }
            waited => waited.cannot(format_args!("queue for slot {}", slot.name)),
        }
    }

    fn wait(&mut self, store: &Store, slot: &Slot) -> Result<Option<Cause>> {
        let (queue, failed) = (store.queue(slot), |cause: std::io::Error| Error::system(cause.to_string()));
        // It would wait for a workload that waits for it.
        if queue.has_any(&self.ledger.live.enclosing).map_err(failed)? {
            return Ok(None);
        }
        let number = queue.join(self.ledger.live.address()).map_err(failed)?;
        while let Some(blocked) = queue.blocked(number).map_err(failed)? {
            if self.ledger.live.record.slot.replace(slot.clone()).is_none() {
                self.ledger.save();
                self.announce(slot, blocked.ahead);
                if self.plan.spec.service.is_none() {
                    self.ledger.report_once();
                }
            }
            if let Some(cause) = self.next_event(store, &blocked.watched).map_err(failed)? {
                return Ok(Some(cause));
            }
        }
        Ok(None)
    }

    fn announce(&self, slot: &Slot, ahead: usize) {
        // A full pipe must not keep the keeper from its requests.
        if !self.plan.spec.quiet && fd::is_writable(std::io::stderr(), std::time::Duration::ZERO) {
            say(format_args!("waiting for slot {}, behind {}", slot.name, counted(ahead, "workload", "workloads")));
        }
    }

    fn next_event(&mut self, store: &Store, watched: &[Line<'_>]) -> std::io::Result<Option<Cause>> {
        let own = [
            self.link.map(|link| link.from_other.as_fd()),
            Some(self.post.signals.as_fd()),
            self.ledger.file.as_ref().map(|file| file.mailbox.inbox.as_fd()),
            self.ledger.attachments.control.as_ref().map(AsFd::as_fd),
            self.post.caller.as_ref().map(AsFd::as_fd),
        ];
        let sources: Vec<_> = own.into_iter().flatten().chain(watched.iter().map(AsFd::as_fd)).collect();
        let mut ready = fd::wait_many(&sources, None)?.into_iter();
        let [ordered, signalled, written, controlled, orphaned] =
            own.map(|it| it.and_then(|_| ready.next()) == Some(true));
        let causes = [
            ordered.then(|| self.take_orders()).flatten(),
            signalled.then(|| self.take_own_signals()).flatten(),
            written.then(|| self.take_letters(store)).flatten(),
            controlled.then(|| self.take_control_request()),
            orphaned.then_some(Cause::CallerLost),
        ];
        Ok(causes.into_iter().flatten().next())
    }

    fn take_orders(&self) -> Option<Cause> {
        let Some(messages) = self.link?.from_other.receive() else { return Some(Cause::FrontLost) };
        for message in messages {
            match message {
                Message::Signal { signal, .. } if ends_the_wait(signal) => return Some(Cause::Signal(signal)),
                Message::Signal { signal: Signal::TSTP, .. } => {
                    self.link?.to_other.send(Message::Stopped { signal: Signal::TSTP, leader: None })
                }
                _ => {}
            }
        }
        None
    }

    fn take_own_signals(&self) -> Option<Cause> {
        let mut received = self.post.signals.take().into_iter().map(|received| received.signal);
        let ending = received.find(|signal| ends_the_wait(*signal) && !signals::was_ignored(*signal));
        // With every signal blocked at the gate, only KILL can have ended that process.
        let killed = || procfs::stat(self.gated).is_none_or(|stat| stat.dying).then_some(Signal::KILL);
        ending.or_else(killed).map(Cause::Signal)
    }

    fn take_letters(&mut self, store: &Store) -> Option<Cause> {
        let mut cause = None;
        for Letter { request, reply_to } in self.ledger.file.as_mut()?.mailbox.letters() {
            match request {
                Request::Stop { .. } => cause = Some(Cause::Stopped),
                Request::Holders { .. } => {
                    store.reply(reply_to.as_ref(), &Reply::Holders { found: vec![], hidden: false })
                }
                _ => store.reply(reply_to.as_ref(), &Reply::Refused("it is still waiting for its slot".into())),
            }
        }
        cause
    }

    fn take_control_request(&self) -> Cause {
        match self.ledger.attachments.control.as_ref().map(|mut pipe| pipe.read(&mut [0])) {
            Some(Ok(1)) => Cause::Stopped,
            _ => Cause::CallerLost,
        }
    }
}
