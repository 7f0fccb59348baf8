//! Programs that are leased at the end of a task, by a keep rule or by `--on-exit session`. The task's keeper stays on
//! for them.

mod ending;
mod selection;
pub(super) mod shared_panes;

use std::time::Duration;

use tenure_sys::fd::AsFd;

pub(super) use self::ending::{begin_next_teardown, lend_backend, record_end};
pub(super) use self::selection::{publish, select, select_rest};
use super::event_sources::{EventSources, Source};
use super::lease_timer::LeaseTimer;
use super::notice;
use super::tree::Tree;
use crate::backend::walk::{self, Member};
use crate::backend::{Backend, leftovers};
use crate::model::names::Id;
use crate::model::process::Identity;
use crate::model::record::{Exit, Outcome};
use crate::model::time::Timestamp;
use crate::store::mailbox::{Envelope, Reply};
use crate::store::state::WorkloadState;

pub(in crate::guard) struct Kept {
    pub root: Identity,
    /// How the root has ended, if it was the keeper's child.
    pub exit: Option<Exit>,
    /// Why it is to end, and the most grace that it may have.
    ending: Option<(Outcome, Option<Duration>)>,
    state: WorkloadState,
    ttl: Option<Duration>,
    is_shared_daemon: bool,
    timer: LeaseTimer,
    /// `None` while it is the tree's back end.
    backend: Option<Box<dyn Backend>>,
    /// While it is being torn down: whether each of its processes is among those that are being ended.
    is_complete: Option<bool>,
}

impl Kept {
    fn id(&self) -> &Id {
        &self.state.live.record.id
    }

    /// Whether it is all that `--on-exit session` has left, and not one program.
    fn is_rest(&self) -> bool {
        self.state.live.all_but.is_some()
    }

    /// What the caller is told of it. `None` if a rule has named this very program.
    pub fn notice(&self) -> Option<String> {
        if !self.is_shared_daemon {
            return None;
        }
        let record = &self.state.live.record;
        let lease = record.as_retained()?;
        let under = walk::from_root(self.root, &mut |_| false).into_iter().skip(1).map(Member::pid);
        Some(notice::kept_daemon(&lease, &leftovers::listing(under, record.arguments_omitted).ended, Timestamp::now()))
    }

    /// A program has no sources before its lease is published.
    pub fn add_event_sources<'a>(&'a self, index: usize, sources: &mut EventSources<'a>) {
        let Some(file) = &self.state.file else { return };
        sources.add(Source::KeptMailbox(index), Some(file.mailbox.inbox.as_fd()));
        sources.add(Source::KeptLease(index), Some(self.timer.as_fd()));
    }

    pub fn is_ending(&self) -> bool {
        self.ending.is_some() || self.is_complete.is_some()
    }

    /// The first reason stays, and a program whose processes have gone by themselves keeps its own result.
    pub fn end(&mut self, outcome: Outcome, within: Option<Duration>) {
        if !self.is_ending() {
            self.ending = Some((outcome, within));
        }
    }

    /// For when the lease's timer has fired.
    pub fn check_lease(&mut self) {
        if self.timer.has_expired(&mut self.state.live) {
            self.end(Outcome::Expired, None);
        }
    }

    pub fn renew(&mut self, ttl: Option<Duration>) -> Reply {
        self.timer.renew(ttl, &mut self.state)
    }

    pub fn take_requests(&mut self) -> Vec<Envelope> {
        self.state.file.as_mut().map(|file| file.mailbox.receive()).unwrap_or_default()
    }

    pub fn members(&self, tree: &Tree<'_>) -> Vec<Member> {
        if self.is_rest() { tree.own_members() } else { walk::from_root(self.root, &mut |_| false) }
    }
}
