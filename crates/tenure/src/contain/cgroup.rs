//! A cgroup on top of the subreaper. It can be killed at one stroke, and found after both guards have died.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::subreaper::Subreaper;
use super::walk::Member;
use super::{Container, Skip, cgroupfs};
use crate::model::record::{Backend, Usage};
use crate::store::live::CgroupRef;
use crate::sys::process::{self, Alone};
use crate::sys::spawn::{Gated, Parent, Program};

pub(crate) struct Cgroup {
    path: PathBuf,
    folder: File,
}

impl Cgroup {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let in_context = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        fs::create_dir(&path).map_err(in_context)?;
        let folder = File::open(&path).map_err(in_context).inspect_err(|_| drop(fs::remove_dir(&path)))?;
        Ok(Self { path, folder })
    }
}

impl Container for Cgroup {
    fn backend(&self) -> Backend {
        Backend::Cgroup
    }

    fn spawn(&self, program: &Program, alone: Alone, parent: Parent) -> io::Result<Gated> {
        program.spawn(alone, parent, Some(self.folder.as_fd())).or_else(|_| {
            // No clone3 (before Linux 5.7, or under seccomp). Moving a process costs milliseconds.
            let gated = program.spawn(alone, parent, None)?;
            cgroupfs::move_into(&self.path, gated.pid).inspect_err(|_| process::end_child(gated.pid))?;
            Ok(gated)
        })
    }

    /// By ancestry, which also finds a descendant that has moved to another cgroup.
    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        Subreaper.members(skip)
    }

    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        Subreaper.is_empty(skip)
    }

    fn kill_all(&self) {
        // Missing before Linux 5.14. The members are also killed one by one.
        let _ = cgroupfs::kill(&self.path);
    }

    fn usage(&self) -> Usage {
        Subreaper.usage()
    }

    fn cgroup(&self) -> Option<CgroupRef> {
        Some(CgroupRef { path: self.path.to_str()?.to_owned(), id: Some(self.folder.metadata().ok()?.ino()) })
    }

    fn release(&self) -> bool {
        cgroupfs::remove_when_empty(&self.path, cgroupfs::EXITING)
    }
}
