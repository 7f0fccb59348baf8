//! A cgroup on top of the subreaper. It can be killed at one stroke, and found after both guards have died.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tenure_sys::process::{self, Alone};
use tenure_sys::spawn::{Gated, Parent, Program};

use super::controllers::{self, LEAF};
use super::subreaper::Subreaper;
use super::walk::Member;
use super::{Container, Skip, cgroupfs};
use crate::model::caps::{Cap, Limits};
use crate::model::process::Pid;
use crate::model::record::{Backend, Usage};
use crate::store::live::CgroupRef;

pub(crate) struct Cgroup {
    path: PathBuf,
    folder: File,
    /// The caps that the kernel holds, and the leaf under them that the command starts in.
    capped: Option<(Limits, File)>,
}

impl Cgroup {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let in_context = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        fs::create_dir(&path).map_err(in_context)?;
        let folder = File::open(&path).map_err(in_context).inspect_err(|_| drop(fs::remove_dir(&path)))?;
        Ok(Self { path, folder, capped: None })
    }

    /// Sets as many of the caps as its parent allows; [`Container::caps`] says which.
    pub fn create_capped(path: PathBuf, wanted: Limits) -> io::Result<Self> {
        if let Some(parent) = path.parent() {
            // Memory also without a cap, for the peak and for kills by a cap further out.
            let needed = Cap::ALL.into_iter().filter(|cap| *cap == Cap::Memory || wanted.has(*cap));
            needed.for_each(|cap| controllers::enable(parent, cap));
        }
        let outer = Self::create(path)?;
        let leaf = Self::create(outer.path.join(LEAF)).inspect_err(|_| _ = outer.release())?;
        Ok(Self { capped: Some((controllers::apply(&outer.path, wanted), leaf.folder)), ..outer })
    }

    /// The cgroup that processes go into.
    pub fn leaf(&self) -> PathBuf {
        if self.capped.is_some() { self.path.join(LEAF) } else { self.path.clone() }
    }

    /// `put` moves a process that could not be born inside.
    pub(super) fn spawn_or_move(
        &self,
        program: &Program,
        alone: Alone,
        parent: Parent,
        put: impl FnOnce(&Path, Pid) -> io::Result<()>,
    ) -> io::Result<Gated> {
        let leaf = self.capped.as_ref().map_or(&self.folder, |(_, leaf)| leaf);
        program.spawn(alone, parent, Some(leaf.as_fd())).or_else(|_| {
            // No clone3 (before Linux 5.7, or under seccomp). Moving a process costs milliseconds.
            let gated = program.spawn(alone, parent, None)?;
            put(&self.leaf(), gated.pid).inspect_err(|_| process::end_child(gated.pid))?;
            Ok(gated)
        })
    }
}

impl Container for Cgroup {
    fn backend(&self) -> Backend {
        Backend::Cgroup
    }

    fn spawn(&self, program: &Program, alone: Alone, parent: Parent) -> io::Result<Gated> {
        self.spawn_or_move(program, alone, parent, cgroupfs::move_into)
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
        let reaped = Subreaper.usage();
        // Missing before Linux 5.19, and without the controller.
        let peak = self.capped.as_ref().and_then(|_| controllers::number(&self.path, "memory.peak"));
        Usage { peak_memory_bytes: peak.or(reaped.peak_memory_bytes), ..reaped }
    }

    fn caps(&self) -> Option<Limits> {
        self.capped.as_ref().map(|(held, _)| *held)
    }

    fn cgroup(&self) -> Option<CgroupRef> {
        let id = |folder: &File| folder.metadata().ok().map(|metadata| metadata.ino());
        let leaf = self.capped.as_ref().and_then(|(_, leaf)| id(leaf));
        Some(CgroupRef { path: self.path.to_str()?.to_owned(), id: Some(id(&self.folder)?), leaf })
    }

    fn release(&self) -> bool {
        cgroupfs::remove_when_empty(&self.path, cgroupfs::EXITING)
    }
}
