//! What a run is to be bound to: the named services and all that they need, each compared with the disk.
//!
//! A survey changes nothing and takes no lock, so a `with` whose services are fresh waits for nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::Wanted;
use crate::model::error::{Cannot, Error, ErrorKind, Result};
use crate::model::fresh::{Change, Demand, Remedy};
use crate::model::names::{Name, SessionName};
use crate::model::place::Purpose;
use crate::model::record::{Kind, Record};
use crate::net::presence::Presence;
use crate::ops::caller::Caller;
use crate::ops::config::Project;
use crate::ops::find::{self, Target};
use crate::ops::fresh::{Assessment, Assessor, Refresh, Refreshed, Tested};
use crate::ops::serve::Served;
use crate::ops::up::standing::{self, Context};
use crate::ops::{listening, up};
use crate::store::live::Live;
use crate::store::mailbox::Request;

pub(super) struct Member {
    pub name: Name,
    pub service: Live,
    /// Otherwise it is only needed by one that is.
    pub is_named: bool,
    pub assessment: Assessment,
}

/// What has to be done before the run.
pub(crate) enum Task {
    /// Bring up these names of a file, in the session that has them.
    Up { session: SessionName, project: Rc<Project>, names: Vec<Name> },
    /// Restart a service of `tenure serve`.
    Restart(Box<Record>),
}

pub(crate) struct Survey {
    /// The named services come first, in the order of their names.
    pub(super) members: Vec<Member>,
    pub(super) tested: Tested,
    pub tasks: Vec<Task>,
    /// Services that should be live and are not.
    missing: Vec<Name>,
}

/// The named services of one file and session.
struct Stack {
    session: SessionName,
    project: Rc<Project>,
    names: Vec<Name>,
}

impl Wanted {
    pub fn demand(&self) -> Demand {
        if self.fresh { Demand::Fresh } else { Demand::IfDeclared }
    }
}

impl Survey {
    pub fn take(caller: &Caller, wanted: &Wanted) -> Result<Self> {
        let mut survey =
            Self { members: Vec::new(), tested: Tested::default(), tasks: Vec::new(), missing: Vec::new() };
        let mut assessor = Assessor::new(caller)?;
        let mut stacks: Vec<Stack> = Vec::new();
        for target in &wanted.services {
            let service = match find::live_service(caller, target, Purpose::Use) {
                Ok(entry) => entry.live,
                Err(error) => {
                    let (project, name) = startable(target, error)?;
                    add_to_stack(&mut stacks, caller.scope(), Rc::new(project), &name);
                    continue;
                }
            };
            let project = assessor.project_of(&service)?;
            let Some(member) = survey.add(caller, &mut assessor, service, true)? else { continue };
            match project {
                Some(project) => add_to_stack(&mut stacks, &member.service.record.session, project, &member.name),
                None if is_due(member, wanted) => {
                    let task = Task::Restart(Box::new(member.service.record.clone()));
                    survey.tasks.push(task);
                }
                None => {}
            }
        }
        for stack in stacks {
            if survey.add_needs(caller, &mut assessor, &stack, wanted)? {
                survey.tasks.push(Task::Up { session: stack.session, project: stack.project, names: stack.names });
            }
        }
        Ok(survey)
    }

    /// `None` if it is a member already.
    fn add(
        &mut self,
        caller: &Caller,
        assessor: &mut Assessor<'_>,
        service: Live,
        is_named: bool,
    ) -> Result<Option<&Member>> {
        if self.member(&service).is_some() {
            return Ok(None);
        }
        let name = service.record.name.clone().ok_or_else(|| Error::failed("the service has no name"))?;
        let service = await_start(caller, service)?;
        let assessment = assessor.assess(&service);
        self.tested.add(assessor, &service, &assessment);
        self.members.push(Member { name, service, is_named, assessment });
        Ok(self.members.last())
    }

    fn member(&self, service: &Live) -> Option<&Member> {
        self.members.iter().find(|member| member.service.record.id == service.record.id)
    }

    /// Returns whether anything of the stack has to be started, restarted or run.
    fn add_needs(
        &mut self,
        caller: &Caller,
        assessor: &mut Assessor<'_>,
        stack: &Stack,
        wanted: &Wanted,
    ) -> Result<bool> {
        let (owner, project) = (caller.working_in(&stack.session), &stack.project);
        let (selected, live) = (project.select(&stack.names)?, up::live_in_place(&owner, project)?);
        let (mut has_work, mut records) = (false, BTreeMap::new());
        for definition in selected.iter().filter(|definition| !definition.is_step()) {
            let is_it =
                |live: &&Live| live.record.kind == Kind::Service && live.record.name.as_ref() == Some(&definition.name);
            let Some(service) = live.iter().find(is_it) else {
                self.missing.push(definition.name.clone());
                has_work = true;
                continue;
            };
            self.add(caller, assessor, service.clone(), false)?;
            has_work |= self.member(service).is_some_and(|member| is_due(member, wanted));
            records.insert(definition.name.clone(), service.record.clone());
        }
        let mut steps: Vec<_> = selected.iter().filter(|definition| definition.is_step()).collect();
        steps.sort_by_key(|step| project.depth(&step.name));
        for step in steps {
            if has_work {
                break;
            }
            let none = &BTreeSet::new();
            let context = Context {
                project,
                selected: &selected,
                records: &records,
                missing: none,
                restarted: none,
                is_for_with: true,
            };
            let standing = standing::of(&owner, &context, step, stack.names.contains(&step.name))?;
            has_work |= standing.is_due;
            records.extend(standing.record.map(|record| (step.name.clone(), record)));
        }
        Ok(has_work)
    }

    /// Waits for the listeners that reloaders have closed. Returns whether that took time.
    pub fn await_listeners(&self, caller: &Caller) -> Result<bool> {
        let mut took_time = false;
        for member in &self.members {
            let waited = listening::wait(caller, &member.service, Duration::MAX, member.is_named)?;
            // Of a named service the verdict says so.
            if !member.is_named && matches!(waited.presence, Presence::Closed(_)) {
                caller.warn(listening::closed(&member.service).to_string());
            }
            took_time |= waited.took_time;
        }
        Ok(took_time)
    }

    /// Fails unless every service is ready.
    pub fn check_all_up(&self) -> Result<()> {
        let unready = self.members.iter().filter(|member| !member.service.ready).map(|member| &member.name);
        match self.missing.iter().chain(unready).next() {
            Some(name) => Err(Error::failed(format!("{name} did not become ready; see `tenure logs {name}`"))),
            None => Ok(()),
        }
    }

    /// What is new in the worktree of a service that has started since `earlier` is of its own making,
    /// and no reason for a warning.
    pub fn excuse_new_services(&mut self, earlier: &Self) {
        for member in &mut self.members {
            let marker = |member: &Member| member.service.record.lease.as_ref().map(|lease| lease.marker.clone());
            let is_new = earlier.members.iter().all(|old| marker(old) != marker(member));
            if is_new && matches!(member.assessment.findings.changes[..], [Change::Worktree(_)]) {
                member.assessment.findings.forget_changes();
            }
        }
    }
}

fn is_due(member: &Member, wanted: &Wanted) -> bool {
    !member.service.kept && member.assessment.findings.remedy(wanted.demand()) != Remedy::Keep
}

/// The caller's file, if it defines a name that is not live. Otherwise the reason why it was not found.
fn startable(target: &Target, not_found: Error) -> Result<(Project, Name)> {
    let Target::Name(name) = target else { return Err(not_found) };
    match Project::find()? {
        Some(project) if not_found.kind() == ErrorKind::Failed => match project.get(name) {
            Some(definition) if !definition.is_step() => Ok((project, name.clone())),
            Some(_) => {
                Err(Error::failed(format!("{name} is a one-shot step, not a service; `tenure up {name}` runs it")))
            }
            None => Err(not_found),
        },
        _ => Err(not_found),
    }
}

fn add_to_stack(stacks: &mut Vec<Stack>, session: &SessionName, project: Rc<Project>, name: &Name) {
    match stacks.iter_mut().find(|stack| stack.session == *session && stack.project.path == project.path) {
        Some(stack) => stack.names.push(name.clone()),
        None => stacks.push(Stack { session: session.clone(), project, names: vec![name.clone()] }),
    }
}

/// Waits out a start or a restart that is under way. The service that comes back may still not be ready.
fn await_start(caller: &Caller, service: Live) -> Result<Live> {
    if service.ready {
        return Ok(service);
    }
    let store = caller.store()?;
    let asked = store.ask_until_ready(&service, Request::AwaitReady, &|| false);
    asked.cannot(format_args!("reach {}", service.record.title()))?;
    Ok(store.entry(&service.record.id)?.map_or(service, |entry| entry.live))
}

impl Task {
    /// Does a [`Task::Restart`]. Returns the start that failed, if it did.
    pub fn restart(caller: &Caller, wanted: &Wanted, service: &Record) -> Result<Option<Served>> {
        match Refresh::by_keeper(caller, wanted.demand()).apply(service)? {
            Refreshed::Restarted(served) if !served.is_up() => Ok(Some(*served)),
            Refreshed::Restarted(_) | Refreshed::Kept | Refreshed::Gone => Ok(None),
        }
    }
}
