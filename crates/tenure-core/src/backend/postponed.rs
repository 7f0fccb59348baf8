//! Stands in for a scope that the keeper is to make, because its anchor must be the keeper's child.
//!
//! Front never learns more. If the keeper is killed it ends the tree by ancestry, and systemd then
//! removes the empty scope.

use std::io;

use tenure_sys::process::Alone;
use tenure_sys::spawn::{Gated, Parent, Program};

use super::site::Site;
use super::subreaper::Subreaper;
use super::walk::Member;
use super::{Container, Skip};
use crate::model::error::Result;
use crate::model::record::{Backend, Containment, Usage};
use crate::store::live::CgroupRef;

pub(super) struct Postponed(pub Site);

impl Container for Postponed {
    fn backend(&self) -> Backend {
        Backend::Unknown
    }

    fn successor(
        &self,
        first: &Program,
        alone: Alone,
        containment: &mut Containment,
    ) -> Option<Result<Box<dyn Container>>> {
        Some(self.0.create(alone, Some(first), containment))
    }

    fn spawn(&self, _: &Program, _: Alone, _: Parent) -> io::Result<Gated> {
        Err(io::Error::other("its scope has not been made"))
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        Subreaper.members(skip)
    }

    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        Subreaper.is_empty(skip)
    }

    fn kill_all(&self) {}

    fn usage(&self) -> Usage {
        Subreaper.usage()
    }

    fn cgroup(&self) -> Option<CgroupRef> {
        None
    }

    fn release(&self) -> bool {
        true
    }
}
