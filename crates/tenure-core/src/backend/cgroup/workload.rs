//! The cgroup of one workload.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tenure_sys::fd::ChangeNotifier;
use tenure_sys::log::LogFailure;
use tenure_sys::spawn::{Gated, Parent, Program};

use super::controllers::{self, LEAF};
use super::{cgroupfs, pending};
use crate::backend::cap_counts::CapCounts;
use crate::backend::subreaper::{self, Subreaper};
use crate::backend::walk::{Member, Skip};
use crate::backend::{Backend, Command, News, Remaining, Wake};
use crate::model::caps::{Cap, Limits};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::process::Pid;
use crate::model::record::{BackendName, Cleanup, Usage};
use crate::model::spec::Spec;
use crate::model::verdict::Shortage;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::{CgroupRef, Live};
use crate::store::state::WorkloadState;

pub(crate) struct Cgroup {
    path: PathBuf,
    folder: File,
    /// The caps that the kernel holds, and the leaf under them that the command starts in.
    capped: Option<(Limits, File)>,
    /// Where to note the cgroup, and for which workload, if it can't be removed at the end.
    owner: Option<(Store, Id)>,
    fallback: Fallback,
    /// A kill for the memory cap ends the workload. A session's command runs many things, and can go on without one.
    ends_at_memory_cap: bool,
    /// It becomes readable when the counts for memory have changed.
    memory_events: Option<ChangeNotifier>,
    before_attempt: CapCounts,
}

/// What to do if the first attempt can't be started in the cgroup.
enum Fallback {
    Refuse,
    /// The cgroup was only Tenure's own choice.
    Subreaper,
    /// A shim's command runs whatever happens.
    WithoutPlacement(Box<Spec>),
}

impl Cgroup {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let in_context = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        fs::create_dir(&path).map_err(in_context)?;
        let folder = match File::open(&path) {
            Ok(folder) => folder,
            Err(error) => {
                fs::remove_dir(&path).log_failure();
                return Err(in_context(error));
            }
        };
        Ok(Self {
            path,
            folder,
            capped: None,
            owner: None,
            fallback: Fallback::Refuse,
            ends_at_memory_cap: false,
            memory_events: None,
            before_attempt: CapCounts::default(),
        })
    }

    /// Sets as many of the caps as its parent allows. [`Self::caps`] says which.
    pub fn create_capped(path: PathBuf, wanted: Limits) -> io::Result<Self> {
        if let Some(parent) = path.parent() {
            for cap in Cap::ALL {
                // Memory is counted also without a cap, for the peak and for kills by a cap further out.
                if cap == Cap::Memory || wanted.has(cap) {
                    controllers::enable(parent, cap);
                }
            }
        }
        let outer = Self::create(path)?;
        let leaf = Self::create(outer.path.join(LEAF)).inspect_err(|_| _ = outer.remove())?;
        Ok(Self { capped: Some((controllers::apply(&outer.path, wanted), leaf.folder)), ..outer })
    }

    /// Makes it this workload's, and says so in `live`.
    pub(in crate::backend) fn for_workload(mut self, plan: &Plan, store: Option<&Store>, live: &mut Live) -> Self {
        self.describe(live);
        self.ends_at_memory_cap = self.caps().is_some_and(|held| held.has(Cap::Memory)) && !plan.owns_session;
        if plan.spec.fail_open {
            self.fallback = Fallback::WithoutPlacement(Box::new(plan.spec.clone()));
        } else if plan.spec.backend.is_none() && self.capped.is_none() {
            self.fallback = Fallback::Subreaper;
        }
        self.owned_by(store, &plan.id)
    }

    pub(super) fn owned_by(self, store: Option<&Store>, workload: &Id) -> Self {
        Self { owner: store.map(|store| (store.clone(), workload.clone())), ..self }
    }

    pub(super) fn describe(&self, live: &mut Live) {
        let inode = |folder: &File| folder.metadata().ok().map(|metadata| metadata.ino());
        let leaf = self.capped.as_ref().and_then(|(_, leaf)| inode(leaf));
        let planned = CgroupRef::planned(&self.path);
        live.cgroup = planned.zip(inode(&self.folder)).map(|(planned, id)| CgroupRef { id: Some(id), leaf, ..planned });
        live.record.containment.backend = BackendName::Cgroup;
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The cgroup that processes go into.
    pub fn leaf(&self) -> PathBuf {
        if self.capped.is_some() { self.path.join(LEAF) } else { self.path.clone() }
    }

    /// The caps that the kernel holds. `None` if it was not made for caps or a slice.
    pub fn caps(&self) -> Option<Limits> {
        self.capped.as_ref().map(|(held, _)| *held)
    }

    /// `false` if something still occupies it.
    pub fn remove(&self) -> bool {
        cgroupfs::remove_when_empty(&self.path, cgroupfs::EXIT_TIMEOUT)
    }

    /// `put` moves a process that could not be born inside.
    pub(in crate::backend) fn spawn_or_move(
        &self,
        program: &Program,
        parent: Parent,
        put: impl FnOnce(&Path, Pid) -> io::Result<()>,
    ) -> io::Result<Gated> {
        let leaf = self.capped.as_ref().map_or(&self.folder, |(_, leaf)| leaf);
        cgroupfs::spawn_into(&self.leaf(), leaf, program, parent, put)
    }

    /// For when the first attempt could not be started. Nothing has run yet, so the cgroup can still be given up.
    pub(in crate::backend) fn fall_back(
        &self,
        error: io::Error,
        program: &Program,
        live: &mut Live,
    ) -> Result<(Gated, Option<Box<dyn Backend>>)> {
        let mut other = match &self.fallback {
            Fallback::WithoutPlacement(spec) => {
                self.remove();
                Subreaper::start_without_placement(spec, live)
            }
            Fallback::Subreaper if self.remove() => Subreaper::start(live),
            Fallback::Subreaper | Fallback::Refuse => return Err(error).cannot("start the command"),
        };
        let gated = other.spawn(program, Parent::ThisProcess).cannot("start the command")?;
        Ok((gated, Some(other)))
    }

    fn cap_counts(&self) -> CapCounts {
        let mut counts = CapCounts::default();
        if let Some((_, leaf)) = &self.capped {
            counts = controllers::cap_counts(&self.path);
            counts.own_killed += controllers::kills_by_oomd(leaf);
        }
        counts.own_killed += controllers::kills_by_oomd(&self.folder);
        counts
    }

    fn leave_for_later(&self) {
        if let Some((store, workload)) = &self.owner {
            pending::note(store, workload, &self.path).log_failure();
        }
    }
}

impl Backend for Cgroup {
    fn take_charge(&mut self, _: &mut Live) -> Result<()> {
        if self.ends_at_memory_cap {
            self.memory_events = ChangeNotifier::on(&self.path.join("memory.events")).log_failure();
        }
        subreaper::adopt_orphans()
    }

    fn program(&self, _: &Plan, command: Command) -> Result<Program> {
        let mut program = command.into_program()?;
        program.may_share_memory = self.capped.is_none();
        Ok(program)
    }

    fn spawn(&mut self, program: &Program, parent: Parent) -> io::Result<Gated> {
        self.spawn_or_move(program, parent, cgroupfs::move_into)
    }

    fn spawn_first(&mut self, program: &Program, live: &mut Live) -> Result<(Gated, Option<Box<dyn Backend>>)> {
        match self.spawn(program, Parent::ThisProcess) {
            Ok(gated) => Ok((gated, None)),
            Err(error) => self.fall_back(error, program, live),
        }
    }

    fn begin_attempt(&mut self, _: u32) -> News {
        self.before_attempt = self.cap_counts();
        News::STARTED
    }

    fn event_source(&self) -> Option<BorrowedFd<'_>> {
        self.memory_events.as_ref().map(AsFd::as_fd)
    }

    /// The kernel limits the rate of its notices, so a child's exit can overtake the news of a kill.
    fn poll(&mut self, wake: Wake, _: &mut WorkloadState) -> News {
        if !wake.by_source && !wake.by_child {
            return News::NONE;
        }
        let Some(memory_events) = &self.memory_events else { return News::NONE };
        // The notifier of a cgroup that has been removed would be readable for ever.
        if memory_events.reset().is_err() {
            self.memory_events = None;
            return News::NONE;
        }
        News { is_out_of_memory: self.cap_counts().killed_at_own_cap(self.before_attempt), ..News::NONE }
    }

    /// Ancestry also finds a descendant that has moved to another cgroup.
    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        subreaper::members(skip)
    }

    fn children(&self) -> Vec<Pid> {
        subreaper::children()
    }

    fn listed(&self) -> Option<Vec<Pid>> {
        Some(cgroupfs::processes(&self.leaf()))
    }

    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        subreaper::is_empty(skip)
    }

    /// `cgroup.kill` is missing before Linux 5.14. The members are also killed one by one.
    fn kill_all(&self) {
        cgroupfs::kill(&self.path).log_failure();
    }

    fn shortage(&self) -> Shortage {
        self.cap_counts().shortage_since(self.before_attempt)
    }

    fn usage(&self) -> Usage {
        let mut usage = subreaper::usage();
        // `memory.peak` is missing before Linux 5.19, and without the controller.
        if self.capped.is_some() {
            usage.peak_memory_bytes = controllers::number(&self.path, "memory.peak").or(usage.peak_memory_bytes);
        }
        usage
    }

    fn split_off(&self, plan: &Plan, task: &WorkloadState, kept: &mut Live) -> Option<Box<dyn Backend>> {
        Some(super::split_off(plan, task, kept))
    }

    /// The kernel refuses to remove a cgroup that holds a process, so the removal is the proof.
    fn release(&mut self, remaining: Remaining, _: &mut Cleanup) -> Result<()> {
        if remaining != Remaining::Survivors && self.remove() {
            return Ok(());
        }
        if remaining == Remaining::Nothing {
            // A process that is no descendant has been put inside.
            self.kill_all();
            if self.remove() {
                return Ok(());
            }
        }
        self.leave_for_later();
        match remaining {
            // A lease that could not move out is what occupies it.
            Remaining::Leases => Ok(()),
            _ => Err(Error::unknown(format!("its cgroup {} could not be removed", self.path.display()))),
        }
    }
}
