//! What a run is to be bound to: the named services and all that they need, each compared with the disk.
//!
//! A survey changes no service and takes no lock, so a `with` whose services are fresh waits for nobody.

use std::rc::Rc;
use std::time::SystemTime;

use super::{Task, Wanted};
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::api::find::{self, Target};
use crate::api::fresh::{self, Assessment, Assessor, Tested};
use crate::api::up::Verb;
use crate::api::up::step_status::{self, Context, Progress, StepStatus};
use crate::api::{places, sharing};
use crate::model::error::{Cannot, Error, ErrorKind, Result};
use crate::model::fresh::{Change, Demand, Doubt, Findings};
use crate::model::names::{Id, Name, SessionName};
use crate::model::place::Purpose;
use crate::model::record::Kind;
use crate::store::live::Live;
use crate::store::mailbox::Request;
use crate::workspace::place;
use crate::workspace::sources::Baseline;

pub(super) struct Member {
    pub name: Name,
    pub service: Live,
    /// The caller named this service. If not, it is only needed by one that was named.
    pub is_named: bool,
    pub assessment: Assessment,
    /// The sources of its own steps.
    pub step_sources: Vec<Baseline>,
}

/// The named services of one file and session.
#[derive(Clone)]
pub(super) struct Group {
    pub session: SessionName,
    pub project: Rc<Project>,
    pub names: Vec<Name>,
}

#[derive(Default)]
pub(super) struct Survey {
    /// The named services come first, in the order of their names.
    pub members: Vec<Member>,
    pub groups: Vec<Group>,
    pub tested: Tested,
    pub tasks: Vec<Task>,
    /// A step's sources have changed since the start of its last run.
    pub has_edited_step: bool,
    /// Services that should be live and are not.
    missing: Vec<Name>,
    /// The stale services that a member only refers to. They are not bound, but may well answer for it.
    pub referred: Vec<(Name, Findings)>,
    /// The latest edit that a member has to reload, and that member.
    pub last_edit: Option<(SystemTime, Name)>,
}

/// Takes one survey.
struct Surveyor<'a> {
    caller: &'a Caller,
    assessor: Assessor<'a>,
    demand: Demand,
    /// The survey follows another one, so it may be the one that the run is judged by.
    is_repeat: bool,
    survey: Survey,
}

impl Survey {
    pub fn take(caller: &Caller, wanted: &Wanted) -> Result<Self> {
        Surveyor::new(caller, wanted, false)?.take(&wanted.services)
    }

    /// The survey that follows this one, once its tasks have been done or time has passed.
    pub fn take_again(&self, caller: &Caller, wanted: &Wanted) -> Result<Self> {
        let mut services = Vec::new();
        for target in &wanted.services {
            services.push(self.replacement_of(caller, target)?.map_or_else(|| target.clone(), Target::Id));
        }
        let mut survey = Surveyor::new(caller, wanted, true)?.take(&services)?;
        survey.excuse_new_services(self);
        Ok(survey)
    }

    /// A service whose definition has changed is started anew, with another id. Returns that id, if `target` is the id
    /// of a member that has been replaced.
    fn replacement_of(&self, caller: &Caller, target: &Target) -> Result<Option<Id>> {
        let Target::Id(id) = target else { return Ok(None) };
        let Some(Member { name, service: old, .. }) = self.member(id) else { return Ok(None) };
        let Some(place) = place::of_live(old) else { return Ok(None) };
        let entries = caller.store()?.entries()?;
        if entries.iter().any(|entry| entry.live.record.id == *id) {
            return Ok(None);
        }
        Ok(places::find_service(&entries, &old.record.session, &place, name).map(|live| live.record.id.clone()))
    }

    fn member(&self, id: &Id) -> Option<&Member> {
        self.members.iter().find(|member| member.service.record.id == *id)
    }

    /// Fails unless every service is ready.
    pub fn check_all_up(&self) -> Result<()> {
        let unready = self.members.iter().filter(|member| !member.service.ready).map(|member| &member.name);
        match self.missing.iter().chain(unready).next() {
            Some(name) => Err(Error::failed(format!("{name} did not become ready; see `tenure logs {name}`"))),
            None => Ok(()),
        }
    }

    /// Drops the warning about new files in the worktree of a service that has started since `earlier`, because it has
    /// probably written them itself. A file that was edited during its start still gets a warning.
    fn excuse_new_services(&mut self, earlier: &Self) {
        for member in &mut self.members {
            let marker = |member: &Member| member.service.record.lease.as_ref().map(|lease| lease.marker.clone());
            let is_new = earlier.members.iter().all(|old| marker(old) != marker(member));
            if !is_new {
                continue;
            }
            let findings = &mut member.assessment.findings;
            findings.excuse_new_files_since_steps();
            if matches!(&findings.changes[..], [Change::Worktree(files)] if files.are_all_new) {
                findings.forget_changes();
            }
        }
    }
}

impl<'a> Surveyor<'a> {
    fn new(caller: &'a Caller, wanted: &Wanted, is_repeat: bool) -> Result<Self> {
        let assessor = Assessor::new(caller)?;
        Ok(Self { caller, assessor, demand: wanted.demand(), is_repeat, survey: Survey::default() })
    }

    fn take(mut self, targets: &[Target]) -> Result<Survey> {
        let (caller, mut groups, mut without_file) = (self.caller, Vec::new(), Vec::new());
        for target in targets {
            let service = match find::live_service(caller, target, Purpose::Use) {
                Ok(entry) => entry.live,
                Err(error) => {
                    let (project, name) = startable(caller, target, error)?;
                    add_to_group(&mut groups, caller.scope(), Rc::new(project), &name);
                    continue;
                }
            };
            let project = self.project_of(&service)?;
            if self.survey.member(&service.record.id).is_some() {
                continue;
            }
            let name = self.add(&service, true)?;
            if let Some(project) = project {
                add_to_group(&mut groups, &service.record.session, project, &name);
                continue;
            }
            if self.needs_restart(&service) {
                self.survey.tasks.push(Task::Restart(Box::new(service.record.clone())));
            }
            without_file.push(service);
        }
        for group in &groups {
            if self.add_needs(group)? {
                let Group { session, project, names } = group.clone();
                self.survey.tasks.push(Task::Up { session, project, names });
            }
        }
        for service in &without_file {
            self.add_needs_on_record(service)?;
        }
        Ok(Survey { groups, ..self.survey })
    }

    /// The file that says what a named service needs.
    fn project_of(&mut self, service: &Live) -> Result<Option<Rc<Project>>> {
        match self.assessor.project_of(service) {
            // The assessment has the mistake as a doubt, which gets a warning.
            Err(_) if self.demand != Demand::Fresh && self.assessor.can_do_without_file(service) => Ok(None),
            Ok(None) => Ok(sharing::project_of_hand_served(service)?.map(Rc::new)),
            project => project,
        }
    }

    /// Makes the service a member, unless it is one already. Returns its name.
    fn add(&mut self, service: &Live, is_named: bool) -> Result<Name> {
        let name = service.record.name.clone().ok_or_else(|| Error::failed("the service has no name"))?;
        if self.survey.member(&service.record.id).is_some() {
            return Ok(name);
        }
        let service = await_start(self.caller, service.clone())?;
        let assessment = self.assessor.assess(&service);
        self.survey.tested.add(&mut self.assessor, &service, &assessment);
        if assessment.findings.tracked.reloads
            && let Some(edited) = self.assessor.edit_to_reload(&service)
        {
            self.survey.last_edit = self.survey.last_edit.take().max(Some((edited, name.clone())));
        }
        let member = Member { name: name.clone(), service, is_named, assessment, step_sources: Vec::new() };
        self.survey.members.push(member);
        Ok(name)
    }

    /// `service` is a member.
    fn needs_restart(&self, service: &Live) -> bool {
        self.survey.member(&service.record.id).is_some_and(|member| {
            fresh::needs_restart(self.caller, &member.service, &member.assessment.findings, self.demand)
        })
    }

    /// Adds the live services that this one was started as needing, for when its file can't say.
    fn add_needs_on_record(&mut self, service: &Live) -> Result<()> {
        if service.origin.as_ref().is_none_or(|origin| origin.needs.is_empty()) {
            return Ok(());
        }
        for entry in self.caller.store()?.entries()? {
            if entry.guarded && entry.live.record.kind == Kind::Service && service.needs(&entry.live) {
                self.add(&entry.live, false)?;
            }
        }
        Ok(())
    }

    /// Adds what the group's services need. Returns whether anything has to be started, restarted or run.
    fn add_needs(&mut self, group: &Group) -> Result<bool> {
        let (owner, project) = (self.caller.working_in(&group.session), &group.project);
        let (selected, live) = (project.select(&group.names)?, places::live_in_place(&owner, project)?);
        let (mut steps, services): (Vec<&Definition>, Vec<_>) = selected.iter().partition(|entry| entry.is_step());
        let (mut has_work, mut progress) = (false, Progress::default());
        for Definition { name, .. } in services {
            let Some(service) = live.iter().find(|live| places::is_service_named(live, name)) else {
                self.survey.missing.push(name.clone());
                has_work = true;
                continue;
            };
            self.add(service, false)?;
            has_work |= self.needs_restart(service);
            progress.records.insert(name.clone(), service.record.clone());
        }
        self.add_referred(&selected, &live);
        steps.sort_by_key(|step| project.depth(&step.name));
        for step in steps {
            // `up` is going to look at the rest, after the earlier steps have made their sources.
            if has_work && !self.is_repeat {
                break;
            }
            let context = Context { project, selected: &selected, progress: &progress, verb: Verb::With(self.demand) };
            let status = step_status::of(&owner, &mut self.assessor, &context, step, group.names.contains(&step.name))?;
            has_work |= status.is_due;
            self.add_step_sources(project, &step.name, &status);
            if let Some(record) = status.record {
                progress.records.insert(step.name.clone(), record);
            }
        }
        Ok(has_work)
    }

    /// Notes those of the `live` workloads that are stale, and that the `selected` entries refer to without a need.
    fn add_referred(&mut self, selected: &[&Definition], live: &[Live]) {
        for other in live {
            if let Some(name) = &other.record.name
                && self.survey.member(&other.record.id).is_none()
                && selected.iter().any(|definition| definition.references().any(|referred| referred == name))
            {
                let findings = self.assessor.assess(other).findings;
                if !findings.changes.is_empty() {
                    self.survey.referred.push((name.clone(), findings));
                }
            }
        }
    }

    /// What a step reads is part of the code of each service that needs it.
    fn add_step_sources(&mut self, project: &Project, step: &Name, status: &StepStatus) {
        let edit = status.change.clone().filter(|change| matches!(change, Change::Sources(_)));
        self.survey.has_edited_step |= edit.is_some();
        for member in &mut self.survey.members {
            if places::is_in(&member.service, &project.place()) && project.is_own_step(&member.name, step) {
                member.step_sources.extend(status.sources.clone());
                member.assessment.findings.changes.extend(edit.clone());
                member.assessment.findings.doubts.extend(status.doubt.clone().map(Doubt::Sources));
            }
        }
        self.survey.tested.sources.extend(status.sources.clone());
    }
}

/// The caller's file, if it defines a name that is not live. Otherwise the reason why it was not found.
fn startable(caller: &Caller, target: &Target, not_found: Error) -> Result<(Project, Name)> {
    let Target::Name(name) = target else { return Err(not_found) };
    let Some(project) = Project::in_use(caller)? else { return Err(not_found) };
    match project.get(name) {
        Some(_) if not_found.kind() != ErrorKind::Failed => Err(not_found),
        Some(definition) if definition.is_step() => Err(find::not_a_service(name)),
        Some(_) => Ok((project, name.clone())),
        None => Err(not_found),
    }
}

fn add_to_group(groups: &mut Vec<Group>, session: &SessionName, project: Rc<Project>, name: &Name) {
    match groups.iter_mut().find(|group| group.session == *session && group.project.path == project.path) {
        Some(group) => group.names.push(name.clone()),
        None => groups.push(Group { session: session.clone(), project, names: vec![name.clone()] }),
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
