//! Programs that are leased at the end of a task, by a keep rule or by `--on-exit session`. The task's keeper stays on
//! for them.

use std::collections::BTreeMap;
use std::time::Duration;

use tenure_sys::fd::AsFd;
use tenure_sys::log::LogFailure;
use tenure_sys::signals::Signals;
use tenure_sys::{clock, process, procfs};

use super::event_sources::{Source, Sources};
use super::lease_timer::LeaseTimer;
use super::tree::Tree;
use super::{lease_request, notice, teardown};
use crate::backend::walk::{self, Member};
use crate::backend::{Backend, Remaining, leftovers, os};
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Result};
use crate::model::keep::{Keep, Running};
use crate::model::labels::LEFT_BY;
use crate::model::lease::marker;
use crate::model::names::{Id, SessionName};
use crate::model::process::{Identity, Pid};
use crate::model::record::{Attempt, Cleanup, Containment, Exit, Kind, Lease, Outcome, Record};
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::{Envelope, Reply};
use crate::store::state::WorkloadState;

const MAX_KEPT: usize = 16;
const MAX_SEARCHES: usize = 8;
/// After `program &`, the shell can exit before its child has become that program.
const SETTLE_TIMEOUT: Duration = Duration::from_millis(250);
const SETTLE_PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Kept {
    pub root: Identity,
    /// How the root has ended, if it was the keeper's child.
    pub exit: Option<Exit>,
    /// Why it is to end, and the most grace that it may have.
    pub ending: Option<(Outcome, Option<Duration>)>,
    state: WorkloadState,
    ttl: Option<Duration>,
    is_shared_daemon: bool,
    timer: LeaseTimer,
    /// `None` while it is the tree's back end.
    backend: Option<Box<dyn Backend>>,
    /// While it is being torn down: whether each of its processes is among those that are being ended.
    is_complete: Option<bool>,
}

/// Spares the members that a rule names, each with its descendants. `group` is the caller's process group.
pub(super) fn select(task: &WorkloadState, tree: &mut Tree<'_>, group: Option<Pid>, kept: &mut Vec<Kept>) {
    let Some(store) = task.published_in() else { return };
    let deadline = clock::awake() + SETTLE_TIMEOUT;
    let mut refused = Vec::new();
    while kept.len() < MAX_KEPT {
        let mut candidates: Vec<_> = tree.own_members().into_iter().filter_map(|it| procfs::stat(it.pid())).collect();
        candidates.retain(|it| !it.dying && tree.leader != Some(it.identity.pid) && !refused.contains(&it.identity));
        // Parents come first, so a daemon is matched before its workers.
        let matched = candidates.iter().find_map(|stat| {
            let pid = stat.identity.pid;
            let running = Running {
                short_name: stat.name.clone(),
                executable: procfs::executable(pid).unwrap_or_default(),
                arguments: procfs::arguments(pid),
                detached: process::group_of(pid) != group,
            };
            Some((stat, tree.plan.spec.keep.iter().find_map(|rule| rule.apply(&running))?))
        });
        let may_wait = tree.leader.is_none() && clock::awake() < deadline;
        match matched {
            // A daemon that is still forking would leave the lease with its parent.
            Some((stat, _)) if stat.busy && may_wait => std::thread::sleep(SETTLE_PAUSE),
            Some((stat, keep)) => match Kept::new(store, task, tree, stat.identity, keep, None) {
                Some(program) => {
                    tree.spare(program.id().clone(), vec![program.root]);
                    kept.push(program);
                }
                None => {
                    // Its workers often match the rule too, and must not be kept without it.
                    let workers = walk::from_root(stat.identity, &mut |_| false).into_iter();
                    refused.push(stat.identity);
                    refused.extend(workers.filter_map(Member::identity));
                }
            },
            None if may_wait && candidates.iter().any(|stat| stat.busy) => std::thread::sleep(SETTLE_PAUSE),
            None => return,
        }
    }
}

/// Spares all the members that no rule has, as one program.
pub(super) fn select_rest(task: &WorkloadState, tree: &mut Tree<'_>, kept: &mut Vec<Kept>) {
    let Some(store) = task.published_in() else { return };
    // A process that forks and exits can be gone by the time that it is looked at, and its child is then found next.
    for _ in 0..MAX_SEARCHES {
        tree.reap(&[]);
        if tree.is_empty() {
            return;
        }
        let Some(root) = tree.members().into_iter().find_map(|member| procfs::identity(member.pid())) else { continue };
        let others = kept.iter().map(|program| program.root).collect();
        let Some(rest) = Kept::new(store, task, tree, root, Keep::rest(), Some(others)) else { return };
        tree.spare(rest.id().clone(), Vec::new());
        tree.is_all_leased = true;
        return kept.push(rest);
    }
}

/// Makes each lease real. A program whose lease can't be recorded is a leftover after all.
pub(super) fn publish(kept: &mut Vec<Kept>, tree: &mut Tree<'_>, signals: &Signals) {
    let is_lost = |program: &mut Kept| {
        (!program.is_rest() && !process::may_exist(program.root)) || program.publish().log_failure().is_none()
    };
    let lost: Vec<Kept> = kept.extract_if(.., is_lost).collect();
    for program in lost {
        tree.stop_sparing(program.id());
        tree.is_all_leased &= !program.is_rest();
        teardown::end_tree(tree, signals, program.state.live.grace);
        if let Some(mut backend) = program.backend {
            backend.release(Remaining::Leases, &mut Cleanup::default()).log_failure();
        }
    }
    if let Some(store) = &tree.store {
        let programs: Vec<&Live> = kept.iter().map(|program| &program.state.live).collect();
        os::leave_enclosing_tasks(store, &tree.plan.enclosing, &programs);
    }
}

/// Makes the back end of the program at `index` the tree's. The tree's goes back to its program, or is dropped if it
/// was the task's.
pub(super) fn lend_backend(kept: &mut [Kept], index: usize, tree: &mut Tree<'_>) {
    let Some(backend) = kept[index].backend.take() else { return };
    let previous = std::mem::replace(&mut tree.backend, backend);
    let mut others = kept.iter_mut().enumerate().filter(|(other, _)| *other != index);
    if let Some((_, owner)) = others.find(|(_, program)| program.backend.is_none()) {
        owner.backend = Some(previous);
    }
}

/// If a program is to end, leaves only its processes unspared in the tree, and returns its grace period.
pub(super) fn begin_next_teardown(kept: &mut [Kept], tree: &mut Tree<'_>) -> Option<Duration> {
    // An orphan could be any program's, so the last lease answers for them all.
    let is_last = kept.len() == 1;
    let has_gone = |program: &Kept| {
        if program.is_rest() {
            tree.is_empty()
        } else {
            !process::may_exist(program.root) && (!is_last || tree.is_empty())
        }
    };
    let index = kept.iter().position(|program| program.ending.is_some() || has_gone(program))?;
    lend_backend(kept, index, tree);

    let listed = tree.backend.listed();
    let mut of_others = Vec::new();
    let is_rest = kept[index].is_rest();
    if is_rest {
        let listed_by_others = kept.iter().filter_map(|program| program.backend.as_ref()?.listed()).flatten();
        of_others.extend(listed_by_others.filter_map(procfs::identity));
    } else if !is_last {
        for orphan in tree.members() {
            if listed.as_ref().is_none_or(|listed| !listed.contains(&orphan.pid())) {
                of_others.extend(procfs::identity(orphan.pid()));
            }
        }
    }
    let program = &mut kept[index];
    // Where the kernel lists no members, an orphan that is spared may be this program's.
    program.is_complete = Some(is_rest || listed.is_some() || of_others.is_empty());
    tree.stop_sparing(program.id());
    tree.spare(program.id().clone(), of_others);
    let within = program.ending.and_then(|(_, within)| within);
    Some(within.unwrap_or(Duration::MAX).min(program.state.live.grace))
}

/// Records the program whose teardown is over, and takes it off the list.
pub(super) fn record_end(kept: &mut Vec<Kept>, tree: &mut Tree<'_>) {
    let Some(index) = kept.iter().position(|program| program.is_complete.is_some()) else { return };
    let Kept { mut exit, ending, state, is_complete, .. } = kept.remove(index);
    if state.live.all_but.is_some() {
        exit = tree.last_exit;
    }
    let mut record = state.live.record;
    record.cleanup = Some(tree.close().proven_if(is_complete == Some(true)));
    tree.stop_sparing(&record.id);

    (record.outcome, record.tenure_exit) = match (ending, exit) {
        (Some((outcome, _)), _) => (outcome, Some(0)),
        (None, Some(exit)) if exit.status() == 0 => (Outcome::Succeeded, Some(0)),
        (None, Some(exit)) => (Outcome::Failed, Some(exit.status())),
        (None, None) => (Outcome::Unknown, None),
    };
    (record.exit, record.ended) = (exit, Some(Timestamp::now()));
    for attempt in &mut record.attempts {
        (attempt.exit, attempt.ended) = (exit, record.ended);
    }
    let is_recorded = state.store.is_ok_and(|store| store.append_or_note_loss(&record).log_failure().is_some());
    // With no record of what may be left, the state file must stay for a sweep.
    if let Some(file) = state.file
        && (is_recorded || record.is_clean())
    {
        file.remove();
    }
}

impl Kept {
    /// `None` if the program can't have a lease. `all_but` is as in [`Live`].
    fn new(
        store: &Store,
        task: &WorkloadState,
        tree: &Tree<'_>,
        root: Identity,
        keep: Keep,
        all_but: Option<Vec<Identity>>,
    ) -> Option<Self> {
        let plan = tree.plan;
        let session = match (keep.shared, plan.owns_session) {
            (true, _) => SessionName::shared(),
            // Its own session ends with this task, and would take the lease along.
            (false, true) => store.session(&plan.session).and_then(|it| it.parent).unwrap_or_else(SessionName::shared),
            (false, false) => plan.session.clone(),
        };
        let (command, labels) = match all_but {
            Some(_) => (task.live.record.command.clone(), BTreeMap::from([(LEFT_BY.into(), plan.id.to_string())])),
            None => (leftovers::describe(root.pid, plan.spec.omit_arguments)?.1, BTreeMap::new()),
        };
        let timer = LeaseTimer::new().log_failure()?;
        let id = Id::from_random(tenure_sys::random());
        let keeper = task.live.keeper;
        lease_request::obtain_lease(store, &id, &session, &plan.enclosing, Vec::from_iter(keeper)).log_failure()?;

        let of_task = &task.live.record.containment;
        // A shared daemon works for every session, so one task's caps are not its own.
        let limits = if keep.shared { Limits::default() } else { of_task.limits };
        let now = Timestamp::now();
        let record = Record {
            parent: Some(plan.id.clone()),
            kind: Kind::Service,
            name: Some(keep.name),
            command,
            labels,
            arguments_omitted: plan.spec.omit_arguments,
            outcome: Outcome::Running,
            attempts: vec![Attempt::starting(now)],
            containment: Containment {
                fence: of_task.fence,
                private_ports: of_task.private_ports,
                shared_ports: of_task.shared_ports.clone(),
                slice: of_task.slice.clone(),
                limits,
                ..Containment::default()
            },
            ..Record::blank(id, session, now)
        };
        let mut live = Live {
            keeper,
            leader: Some(root),
            enclosing: task.live.enclosing.clone(),
            network: task.live.network.clone(),
            kept: true,
            kept_from: Some(plan.session.clone()),
            all_but,
            ready: true,
            grace: task.live.grace,
            ..Live::new(record)
        };
        let backend = Some(tree.backend.split_off(plan, task, &mut live)?);
        let held = &mut live.record.containment;
        held.unenforced = limits.caps().filter(|cap| !held.limits.has(*cap)).map(|cap| cap.name().into()).collect();
        let state = WorkloadState::new(live, Ok(store.clone()), true);
        Some(Self {
            root,
            exit: None,
            ending: None,
            state,
            ttl: keep.ttl,
            is_shared_daemon: keep.shared,
            timer,
            backend,
            is_complete: None,
        })
    }

    fn id(&self) -> &Id {
        &self.state.live.record.id
    }

    fn is_rest(&self) -> bool {
        self.state.live.all_but.is_some()
    }

    fn publish(&mut self) -> Result<()> {
        let store = self.state.store.clone()?;
        let record = &mut self.state.live.record;
        let name = record.name.clone().ok_or("it has no name").cannot("keep a program")?;
        store.register_session(&record.session, None).cannot("record a lease")?;
        let generation =
            store.service_folder(&record.session, &name, None).next_generation().cannot("record a lease")?;
        let marker = marker(&record.session, name.as_str(), generation, tenure_sys::random());
        record.lease = Some(Lease { generation, marker, expires: self.timer.start(self.ttl)?, ..Lease::default() });
        self.state.publish()
    }

    /// What the caller is told of it. `None` if a rule has named this very program.
    pub fn notice(&self) -> Option<String> {
        let record = &self.state.live.record;
        let lease = record.as_retained().filter(|_| self.is_shared_daemon)?;
        let under = walk::from_root(self.root, &mut |_| false).into_iter().skip(1).map(Member::pid);
        Some(notice::kept_daemon(&lease, &leftovers::listing(under, record.arguments_omitted).ended, Timestamp::now()))
    }

    /// A program has no sources before its lease is published.
    pub fn add_sources<'a>(&'a self, index: usize, sources: &mut Sources<'a>) {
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
        let reply = self.timer.renew(ttl, &mut self.state.live);
        self.state.save();
        reply
    }

    pub fn take_requests(&mut self) -> Vec<Envelope> {
        self.state.file.as_mut().map(|file| file.mailbox.receive()).unwrap_or_default()
    }

    pub fn members(&self, tree: &Tree<'_>) -> Vec<Member> {
        if self.is_rest() { tree.own_members() } else { walk::from_root(self.root, &mut |_| false) }
    }
}
