//! What a run is to be bound to: the named services and all that they need, each compared with the disk.
//!
//! A survey changes no service and takes no lock, so a `with` whose services are fresh waits for nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use super::Wanted;
use crate::api::caller::Caller;
use crate::api::config::Project;
use crate::api::find::{self, Target};
use crate::api::fresh::{Assessment, Assessor, Refresh, Refreshed, Tested};
use crate::api::serve::Served;
use crate::api::up::Verb;
use crate::api::up::step_status::{self, Context};
use crate::api::{listening, places, sharing, up};
use crate::model::error::{Cannot, Error, ErrorKind, Result};
use crate::model::fresh::{Change, Demand, Findings, Remedy};
use crate::model::names::{Id, Name, SessionName};
use crate::model::place::Purpose;
use crate::model::record::{Kind, Record};
use crate::net::presence::Presence;
use crate::store::live::Live;
use crate::store::mailbox::Request;
use crate::workspace::place;
use crate::workspace::sources::Baseline;

/// The reloaders of Flask and Django look at their files once a second, and nodemon waits a second after a change.
const RELOAD_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Member {
    pub name: Name,
    pub service: Live,
    /// The caller named this service. If not, it is only needed by one that was named.
    pub is_named: bool,
    pub assessment: Assessment,
    /// The sources of its own steps.
    pub step_sources: Vec<Baseline>,
}

/// What has to be done before the run.
pub enum Task {
    /// Bring up these names of a file, in the session that has them.
    Up { session: SessionName, project: Rc<Project>, names: Vec<Name> },
    /// Restart a service of `tenure serve`.
    Restart(Box<Record>),
}

#[derive(Default)]
pub struct Survey {
    /// The named services come first, in the order of their names.
    pub(super) members: Vec<Member>,
    pub(super) groups: Vec<Group>,
    pub(super) tested: Tested,
    pub tasks: Vec<Task>,
    /// Services that should be live and are not.
    missing: Vec<Name>,
    /// The stale services that a member only refers to. They are not bound, but may well answer for it.
    pub(super) referred: Vec<(Name, Findings)>,
    /// The latest edit that a member has to reload, and that member.
    last_edit: Option<(SystemTime, Name)>,
    /// It follows another survey, so its tasks are not carried out.
    is_repeat: bool,
}

/// The named services of one file and session.
#[derive(Clone)]
pub(super) struct Group {
    pub session: SessionName,
    pub project: Rc<Project>,
    names: Vec<Name>,
}

impl Wanted {
    pub fn demand(&self) -> Demand {
        if self.fresh { Demand::Fresh } else { Demand::IfDeclared }
    }
}

impl Survey {
    pub fn take(caller: &Caller, wanted: &Wanted) -> Result<Self> {
        Self::take_as(caller, wanted, false)
    }

    /// The survey that follows this one, once its tasks have been done or time has passed.
    pub fn take_again(&self, caller: &Caller, wanted: &Wanted) -> Result<Self> {
        let mut services = Vec::new();
        for target in &wanted.services {
            services.push(self.replacement_of(caller, target)?.map_or_else(|| target.clone(), Target::Id));
        }
        let mut survey = Self::take_as(caller, &Wanted { services, ..*wanted }, true)?;
        survey.excuse_new_services(self);
        Ok(survey)
    }

    /// A service whose definition has changed is started anew, with another id. Returns that id, if `target` is the id
    /// of a member that has been replaced.
    fn replacement_of(&self, caller: &Caller, target: &Target) -> Result<Option<Id>> {
        let Target::Id(id) = target else { return Ok(None) };
        let Some(Member { name, service: old, .. }) = self.member(id) else { return Ok(None) };
        let (Some(place), None) = (place::of_live(old), caller.store()?.entry(id)?) else { return Ok(None) };
        for live in caller.store()?.entries()?.into_iter().map(|entry| entry.live) {
            let record = &live.record;
            let has_name = record.kind == Kind::Service && record.name.as_ref() == Some(name);
            if has_name && record.session == old.record.session && places::is_in(&live, &place) {
                return Ok(Some(live.record.id));
            }
        }
        Ok(None)
    }

    fn take_as(caller: &Caller, wanted: &Wanted, is_repeat: bool) -> Result<Self> {
        let mut survey = Self { is_repeat, ..Self::default() };
        let mut assessor = Assessor::new(caller)?;
        let (mut groups, mut without_file) = (Vec::<Group>::new(), Vec::new());
        for target in &wanted.services {
            let service = match find::live_service(caller, target, Purpose::Use) {
                Ok(entry) => entry.live,
                Err(error) => {
                    let (project, name) = startable(caller, target, error)?;
                    add_to_group(&mut groups, caller.scope(), Rc::new(project), &name);
                    continue;
                }
            };
            let project = match assessor.project_of(&service) {
                // The assessment has the mistake as a doubt, which gets a warning.
                Err(_) if !wanted.fresh && assessor.can_do_without_file(&service) => None,
                Ok(None) => sharing::project_of_hand_served(&service)?.map(Rc::new),
                project => project?,
            };
            if project.is_none() {
                without_file.push(service.clone());
            }
            let Some(member) = survey.add(caller, &mut assessor, service, true)? else { continue };
            match project {
                Some(project) => add_to_group(&mut groups, &member.service.record.session, project, &member.name),
                None if is_due(member, wanted) => {
                    let task = Task::Restart(Box::new(member.service.record.clone()));
                    survey.tasks.push(task);
                }
                None => {}
            }
        }
        for group in &groups {
            if survey.add_needs(caller, &mut assessor, group, wanted)? {
                let Group { session, project, names } = group.clone();
                survey.tasks.push(Task::Up { session, project, names });
            }
        }
        for service in &without_file {
            survey.add_needs_on_record(caller, &mut assessor, service)?;
        }
        survey.groups = groups;
        Ok(survey)
    }

    /// Adds the live services that this one was started as needing, for when its file can't say.
    fn add_needs_on_record(&mut self, caller: &Caller, assessor: &mut Assessor<'_>, service: &Live) -> Result<()> {
        if service.origin.as_ref().is_none_or(|origin| origin.needs.is_empty()) {
            return Ok(());
        }
        for entry in caller.store()?.entries()? {
            if entry.guarded && entry.live.record.kind == Kind::Service && service.needs(&entry.live) {
                self.add(caller, assessor, entry.live, false)?;
            }
        }
        Ok(())
    }

    /// `None` if it is a member already.
    fn add(
        &mut self,
        caller: &Caller,
        assessor: &mut Assessor<'_>,
        service: Live,
        is_named: bool,
    ) -> Result<Option<&Member>> {
        if self.member(&service.record.id).is_some() {
            return Ok(None);
        }
        let name = service.record.name.clone().ok_or_else(|| Error::failed("the service has no name"))?;
        let service = await_start(caller, service)?;
        let assessment = assessor.assess(&service);
        self.tested.add(assessor, &service, &assessment);
        if assessment.findings.tracked.reloads
            && let Some(edited) = assessor.edit_to_reload(&service)
        {
            self.last_edit = self.last_edit.take().max(Some((edited, name.clone())));
        }
        self.members.push(Member { name, service, is_named, assessment, step_sources: Vec::new() });
        Ok(self.members.last())
    }

    fn member(&self, id: &Id) -> Option<&Member> {
        self.members.iter().find(|member| member.service.record.id == *id)
    }

    /// Adds what the group's services need. Returns whether anything has to be started, restarted or run.
    fn add_needs(
        &mut self,
        caller: &Caller,
        assessor: &mut Assessor<'_>,
        group: &Group,
        wanted: &Wanted,
    ) -> Result<bool> {
        let (owner, project) = (caller.working_in(&group.session), &group.project);
        let (selected, live) = (project.select(&group.names)?, up::live_in_place(&owner, project)?);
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
            has_work |= self.member(&service.record.id).is_some_and(|member| is_due(member, wanted));
            records.insert(definition.name.clone(), service.record.clone());
        }
        for other in &live {
            if let Some(name) = &other.record.name
                && self.member(&other.record.id).is_none()
                && selected.iter().any(|definition| definition.references().any(|referred| referred == name))
            {
                let findings = assessor.assess(other).findings;
                if !findings.changes.is_empty() {
                    self.referred.push((name.clone(), findings));
                }
            }
        }
        let mut steps: Vec<_> = selected.iter().filter(|definition| definition.is_step()).collect();
        steps.sort_by_key(|step| project.depth(&step.name));
        for step in steps {
            // `up` is going to look at the rest, after the earlier steps have made their sources.
            if has_work && !self.is_repeat {
                break;
            }
            let none = &BTreeSet::new();
            let context = Context {
                project,
                selected: &selected,
                records: &records,
                missing: none,
                restarted: none,
                stale: none,
                verb: Verb::With(wanted.demand()),
            };
            let status = step_status::of(&owner, assessor, &context, step, group.names.contains(&step.name))?;
            has_work |= status.is_due;
            if let Some(sources) = status.sources {
                self.add_step_sources(project, &step.name, &sources, status.change.as_ref());
            }
            records.extend(status.record.map(|record| (step.name.clone(), record)));
        }
        Ok(has_work)
    }

    /// What a step reads is part of the code of each service that needs it. `change` is what has changed since the
    /// start of the step's last run.
    fn add_step_sources(&mut self, project: &Project, step: &Name, sources: &Baseline, change: Option<&Change>) {
        for member in &mut self.members {
            let is_of_file = places::is_in(&member.service, &project.place());
            if is_of_file && project.own_steps(&member.name).iter().any(|own| own.name == *step) {
                member.step_sources.push(sources.clone());
                if let Some(edit @ Change::Sources(_)) = change {
                    member.assessment.findings.changes.push(edit.clone());
                }
            }
        }
        self.tested.sources.push(sources.clone());
    }

    /// Waits for others' steps. Gives reloaders time to notice an edit, and waits for the listeners that they have closed,
    /// and for the first result of each health test. Returns whether that took time.
    pub fn await_listeners(&self, caller: &Caller) -> Result<bool> {
        let mut took_time = false;
        for group in &self.groups {
            took_time |= super::steps::await_running(caller, &group.session, &group.project, &group.names)?;
        }
        if let Some((edited, name)) = &self.last_edit
            && let Some(left) = RELOAD_DELAY.checked_sub(edited.elapsed().unwrap_or_default())
        {
            caller.inform(format!("giving {name} {:.1} s to reload", left.as_secs_f64()));
            std::thread::sleep(left);
            took_time = true;
        }
        for member in &self.members {
            let waited = listening::wait(caller, &member.service, Duration::MAX, member.is_named)?;
            // For a named service, the run's verdict reports a closed listener.
            if !member.is_named
                && let Presence::Closed(address) = waited.presence
            {
                if listening::is_taken(address.port()) {
                    let (name, port) = (&member.name, address.port());
                    return Err(Error::failed(format!("cannot run against {name}: somebody else has its port {port}")));
                }
                caller.warn(listening::closed(&member.service).to_string());
            }
            took_time |= waited.took_time;
            took_time |= super::health::await_first_result(caller, &member.service)?;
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

fn is_due(member: &Member, wanted: &Wanted) -> bool {
    !member.service.kept && member.assessment.findings.remedy(wanted.demand()) != Remedy::Keep
}

/// The caller's file, if it defines a name that is not live. Otherwise the reason why it was not found.
fn startable(caller: &Caller, target: &Target, not_found: Error) -> Result<(Project, Name)> {
    let Target::Name(name) = target else { return Err(not_found) };
    match Project::in_use(caller)? {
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

impl Task {
    /// Does a [`Task::Restart`]. Returns the start that failed, if it did.
    pub fn restart(caller: &Caller, wanted: &Wanted, service: &Record) -> Result<Option<Served>> {
        match Refresh::by_keeper(caller, wanted.demand()).apply(service)? {
            Refreshed::Restarted(served) if !served.is_up() => Ok(Some(*served)),
            Refreshed::Restarted(_) | Refreshed::Kept | Refreshed::Gone => Ok(None),
        }
    }
}
