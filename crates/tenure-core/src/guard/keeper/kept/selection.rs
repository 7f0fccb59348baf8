//! Choosing the programs that are kept from a task, and giving each its lease.

use std::collections::BTreeMap;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::signals::Signals;
use tenure_sys::{clock, process, procfs};

use super::Kept;
use crate::backend::walk::{self, Member};
use crate::backend::{Remaining, leftovers, os};
use crate::guard::keeper::lease_timer::LeaseTimer;
use crate::guard::keeper::tree::Tree;
use crate::guard::keeper::{lease_request, teardown};
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Result};
use crate::model::keep::{Keep, KeepRule, Running};
use crate::model::labels::LEFT_BY;
use crate::model::lease::marker;
use crate::model::names::{Id, SessionName};
use crate::model::process::{Identity, Pid};
use crate::model::record::{Attempt, Cleanup, Containment, Kind, Lease, Outcome, Record};
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

const MAX_KEPT: usize = 16;
const MAX_SEARCHES: usize = 8;
/// After `program &`, the shell can exit before its child has become that program.
const SETTLE_TIMEOUT: Duration = Duration::from_millis(250);
const SETTLE_PAUSE: Duration = Duration::from_millis(2);

/// Spares the members that a rule names, each with its descendants. `group` is the caller's process group.
pub(in crate::guard) fn select(task: &WorkloadState, tree: &mut Tree<'_>, group: Option<Pid>, kept: &mut Vec<Kept>) {
    let Some(store) = task.published_in() else { return };
    let deadline = clock::awake() + SETTLE_TIMEOUT;
    let mut refused = Vec::new();
    while kept.len() < MAX_KEPT {
        let mut candidates: Vec<_> = tree.own_members().into_iter().filter_map(|it| procfs::stat(it.pid())).collect();
        candidates.retain(|it| !it.dying && tree.leader != Some(it.identity.pid) && !refused.contains(&it.identity));
        // Parents come first, so a daemon is matched before its workers.
        let matched = candidates.iter().find_map(|stat| Some((stat, apply_rules(&tree.plan.spec.keep, stat, group)?)));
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

/// What the first rule that names this process says.
fn apply_rules(rules: &[KeepRule], process: &procfs::Stat, group: Option<Pid>) -> Option<Keep> {
    let pid = process.identity.pid;
    let running = Running {
        short_name: process.name.clone(),
        executable: procfs::executable(pid).unwrap_or_default(),
        arguments: procfs::arguments(pid),
        detached: process::group_of(pid) != group,
    };
    rules.iter().find_map(|rule| rule.apply(&running))
}

/// Spares all the members that no rule has, as one program.
pub(in crate::guard) fn select_rest(task: &WorkloadState, tree: &mut Tree<'_>, kept: &mut Vec<Kept>) {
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
        kept.push(rest);
        return;
    }
}

/// Makes each lease real. A program whose lease can't be recorded is a leftover after all.
pub(in crate::guard) fn publish(kept: &mut Vec<Kept>, tree: &mut Tree<'_>, signals: &Signals) {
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
}
