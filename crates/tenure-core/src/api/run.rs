//! Giving a workload its id and its session.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Command;

use super::caller::Caller;
use super::{network, placement, places, session, shared_helper, sharing, up};
use crate::guard::attachments::Attachments;
use crate::guard::front;
use crate::guard::launch::{self, Launched};
use crate::model::error::{Cannot, Error, Result};
use crate::model::labels;
use crate::model::names::{Id, SessionName};
use crate::model::origin::{Origin, Terms};
use crate::model::place::Place;
use crate::model::spec::{OnExit, Spec};
use crate::model::stack::{self, Starter};
use crate::model::text::{clip, has_port};
use crate::plan::Plan;
use crate::workspace::place;

/// A keeper passes nine tenths of its remaining grace period on to a nested one. With many more levels than this, the
/// innermost would have no time to write its record. The limit also ends a script that runs itself without end.
const MAX_NESTING: usize = 32;
/// This many characters fit in a label, however many bytes each has.
const MAX_TITLE: usize = 256;

/// A workload in the session that the caller works in.
pub fn plan(caller: &Caller, spec: Spec) -> Result<Plan> {
    if caller.enclosing.len() >= MAX_NESTING {
        return Err(Error::usage(format!(
            "this command already runs inside {MAX_NESTING} workloads, which is the most: run it without Tenure, or look \
             for a script that calls itself"
        )));
    }
    let spec = placement::admit(spec, &caller.enclosing, caller.in_worktree_stack())?;
    session::enter(caller)?;
    let network = network::admit(caller, &spec)?;
    let plan = Plan { network, ..plan_in(caller.scope().clone(), caller, spec) };
    Ok(Plan { shared_helper: shared_helper::start_for(caller, &plan), ..plan })
}

/// A service that starts in the caller's folder.
pub fn plan_service(caller: &Caller, spec: Spec) -> Result<Plan> {
    let name = spec.name.as_ref().ok_or_else(|| Error::usage("a service needs a name"))?;
    let place = places::for_start(caller, name);
    let caller = &sharing::for_serve(caller, name, &place)?;
    up::follow_stack(caller, name)?;
    plan_at(caller, spec, place)
}

/// A service or a step that belongs to `place`.
pub(super) fn plan_at(caller: &Caller, mut spec: Spec, place: Place) -> Result<Plan> {
    place::check_identified(&place)?;
    if caller.in_worktree_stack() {
        spec.labels.insert(stack::SCOPE_LABEL.into(), stack::WORKTREE.into());
    }
    if spec.service.is_some()
        && !spec.quiet
        && let Some(warning) = session::parent_warning(caller)
    {
        caller.warn(warning);
    }
    // The origin is taken before `plan` adds the caps of enclosing tasks, which the caller has not asked for.
    let mut origin = origin(caller, &spec);
    let plan = plan(caller, spec)?;
    if let Some(origin) = origin.as_mut().filter(|_| plan.network.is_some()) {
        // Planning may have moved this process to other namespaces.
        origin.confinement = tenure_sys::confinement::own();
    }
    if let Some(origin) = &mut origin {
        origin.policy = plan.policy.as_ref().map(|policy| policy.digest());
    }
    Ok(Plan { place: Some(place), origin, ..plan })
}

/// What a service is started from, for later comparison with the disk. `None` for a task.
pub(super) fn origin(caller: &Caller, spec: &Spec) -> Option<Origin> {
    let service = spec.service.as_ref()?;
    let (folder, mut starter) = (caller.folder(), None);
    if caller.in_worktree_stack() {
        let was_fenced = caller.enclosing.iter().any(|live| live.record.containment.fence);
        starter = Some(Starter { session: caller.user().clone(), was_fenced });
    }
    Some(Origin {
        folder: folder.canonicalize().unwrap_or(folder).into(),
        tracked: service.tracked.clone(),
        terms: Terms::of(spec),
        wanted_port: service.port,
        url: service.url.clone(),
        uses_port: service.url.is_some() || spec.command.iter().any(|word| has_port(&word.to_string_lossy())),
        ready_timeout: service.ready_timeout,
        starter,
        ttl: service.ttl,
        confinement: tenure_sys::confinement::own(),
        call_sandbox: super::sandbox::of_call(caller),
        ..Origin::default()
    })
}

/// A task whose session ends with it. Without a name, that is a new child of the caller's.
pub fn plan_session(caller: &Caller, spec: Spec) -> Result<Plan> {
    if spec.on_exit == OnExit::Session {
        return Err(Error::usage("this session ends with its command, so --on-exit session would keep nothing"));
    }
    let mut plan = Plan { owns_session: true, ..plan(caller, spec)? };
    if caller.actor.named.is_none() {
        plan.session = SessionName::for_run(&plan.spec.program(), &plan.id);
        session::start_child(caller, &plan.session)?;
    }
    Ok(plan)
}

/// A task that only holds a new session open for as long as its `command` and its caller live. No defaults apply to it.
pub fn plan_holder(caller: &Caller, title: &str, command: Vec<OsString>) -> Result<Plan> {
    let store = caller.store()?;
    let title = clip(title, MAX_TITLE);
    let labels = BTreeMap::from([(labels::HOLDS.into(), title.to_string())]);
    let spec = Spec { labels, quiet: true, die_with_parent: true, ..Spec::new(command) };
    let mut plan = Plan { owns_session: true, ..plan(caller, spec)? };
    let stem = if title.contains(|c: char| c.is_ascii_alphanumeric()) { &title } else { "session" };
    plan.session = SessionName::for_run(stem, &plan.id);
    session::start_child(caller, &plan.session)?;
    store.mark_held(&plan.session).cannot("start a session")?;
    Ok(plan)
}

/// Plans a workload in `session` with no check of authority. The session must need none, or the caller has checked.
pub(crate) fn plan_in(session: SessionName, caller: &Caller, spec: Spec) -> Plan {
    Plan::new(Id::from_random(tenure_sys::random()), spec, session, caller.enclosing.clone())
}

/// Turns this process into the workload's front, and exits as the command did. It must have one thread.
pub fn become_front(caller: Caller, plan: &Plan, attachments: Attachments) -> ! {
    front::run_front(plan, caller.store, attachments)
}

/// Starts the workload's front in a new process. `front` comes from [`super::own_command`].
pub fn launch(caller: &Caller, front: Command, plan: Plan) -> Result<Launched> {
    launch::launch(front, plan, caller.store.as_ref(), None)
}
