//! Teardown against a back end that has no processes. Its PIDs are above any that a system gives out.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use tenure_sys::process::Change;
use tenure_sys::spawn::{Gated, Parent, Program};

use super::*;
use crate::backend::walk::Skip;
use crate::backend::{Backend, Remaining};
use crate::model::error::{Error, Result};
use crate::model::names::{Id, SessionName};
use crate::model::record::{Cleanup, CleanupState, Usage};
use crate::model::spec::Spec;
use crate::store::live::Live;

const POLITE: Pid = Pid::MAX - 1;
const STUBBORN: Pid = Pid::MAX - 2;
const UNKILLABLE: Pid = Pid::MAX - 3;
const HELPER: Pid = Pid::MAX - 4;

#[derive(Default)]
struct System {
    alive: Vec<Pid>,
    sent: Vec<(Pid, Signal)>,
    release_fails: bool,
}

struct Fake(Rc<RefCell<System>>);

impl Backend for Fake {
    fn take_charge(&mut self, _: &mut Live) -> Result<()> {
        Ok(())
    }

    fn spawn(&mut self, _: &Program, _: Parent) -> io::Result<Gated> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        self.children().into_iter().filter(|pid| !skip(*pid)).map(Member::Child).collect()
    }

    fn children(&self) -> Vec<Pid> {
        self.0.borrow().alive.clone()
    }

    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        skip.map_or(self.children().is_empty(), |skip| self.members(skip).is_empty())
    }

    fn signal(&self, member: Member, signals: &[Signal]) -> io::Result<()> {
        let (system, pid) = (&mut *self.0.borrow_mut(), member.pid());
        if pid == UNKILLABLE {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        system.sent.push((pid, signals[0]));
        if signals[0] == Signal::KILL || pid == POLITE {
            system.alive.retain(|other| *other != pid);
        }
        Ok(())
    }

    fn next_change(&self) -> Option<(Pid, Change)> {
        None
    }

    fn usage(&self) -> Usage {
        Usage::default()
    }

    fn release(&mut self, _: Remaining, _: &mut Cleanup) -> Result<()> {
        if self.0.borrow().release_fails { Err(Error::unknown("it is occupied")) } else { Ok(()) }
    }
}

/// Asks twice, kills twice, and returns the cleanup and the signals that were sent.
fn tear_down(system: System) -> (Cleanup, Vec<(Pid, Signal)>) {
    let plan = Plan::new(Id::from_random(1), Spec::new(vec!["x".into()]), SessionName::shared(), Vec::new());
    let system = Rc::new(RefCell::new(system));
    let mut tree = Tree::new(Box::new(Fake(system.clone())), &plan, None);
    tree.helpers.push(HELPER);
    let mut stopper = Stopper::default();
    for _ in 0..2 {
        stopper.ask_rest(&mut tree, Asking { within: plan.spec.grace, asked_group: None, foreign_pipes: None });
    }
    for _ in 0..2 {
        stopper.kill(&mut tree, true);
    }
    (tree.close(), system.take().sent)
}

#[test]
fn each_member_is_asked_once_and_only_one_that_stays_is_killed() {
    let (cleanup, sent) = tear_down(System { alive: vec![POLITE, STUBBORN, HELPER], ..System::default() });
    assert_eq!(sent, [(POLITE, Signal::TERM), (STUBBORN, Signal::TERM), (STUBBORN, Signal::KILL)]);
    assert_eq!(cleanup.state, CleanupState::Clean);
}

#[test]
fn a_refused_kill_is_never_recorded_as_clean() {
    let (cleanup, _) = tear_down(System { alive: vec![STUBBORN, UNKILLABLE], ..System::default() });
    assert_eq!(cleanup.state, CleanupState::Survivors);
    assert_eq!(Vec::from_iter(cleanup.survivors.iter().map(|survivor| survivor.pid)), [UNKILLABLE]);
}

#[test]
fn an_empty_tree_is_not_clean_if_its_back_end_cannot_be_released() {
    assert_eq!(tear_down(System { release_fails: true, ..System::default() }).0.state, CleanupState::Unknown);
}
