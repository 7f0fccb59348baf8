//! Containment by ancestry. The keeper is a child subreaper, so every orphan comes back to it.

use std::io;

use tenure_sys::process::{self, Alone};
use tenure_sys::spawn::{Gated, Parent, Program};

use super::walk::{self, Member};
use super::{Container, Skip};
use crate::model::record::{Backend, Usage};
use crate::store::live::CgroupRef;

pub(crate) struct Subreaper;

impl Container for Subreaper {
    fn backend(&self) -> Backend {
        Backend::Subreaper
    }

    fn spawn(&self, program: &Program, alone: Alone, parent: Parent) -> io::Result<Gated> {
        program.spawn(alone, parent, None)
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        walk::own_descendants(skip)
    }

    /// Every descendant has an ancestor that is our child, alive or not yet reaped, so no race
    /// with a fork can make the tree look empty.
    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        !process::has_children()
            || skip.is_some_and(|skip| walk::own_children().is_ok_and(|children| children.into_iter().all(skip)))
    }

    fn kill_all(&self) {}

    fn usage(&self) -> Usage {
        let (cpu, peak) = process::children_usage().unzip();
        Usage { wall_seconds: None, cpu_seconds: cpu.map(|cpu| cpu.as_secs_f64()), peak_memory_bytes: peak }
    }

    fn cgroup(&self) -> Option<CgroupRef> {
        None
    }

    fn release(&self) -> bool {
        true
    }
}
