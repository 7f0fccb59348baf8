//! Comparing one live service with its definition, its folder and its code as they are now.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use tenure_sys::log::LogFailure;

use super::under_policy;
use crate::api::caller::{self, Caller};
use crate::api::config::{Definition, Project, stack_file};
use crate::api::{listening, places, proxy, sharing};
use crate::model::error::Result;
use crate::model::fresh::{self, Change, Demand, Doubt, Files, Findings};
use crate::model::names::{Name, SessionName};
use crate::model::origin::{Origin, Snapshot};
use crate::model::place::Place;
use crate::model::record::{Kind, Record};
use crate::model::stack;
use crate::net::presence;
use crate::store::Store;
use crate::store::live::{Entry, Live};
use crate::store::services::Note;
use crate::workspace::sources::{self, Baseline};
use crate::workspace::worktree::{State, Worktree};
use crate::workspace::{marker, place};

pub(in crate::api) struct Assessment {
    pub findings: Findings,
    /// Its declared sources as they are now, if they could be listed.
    pub sources: Option<Baseline>,
}

/// Reads each `tenure.toml` and each worktree once, so it should not outlast anything that changes them.
pub(in crate::api) struct Assessor<'a> {
    caller: &'a Caller,
    pub(super) store: &'a Store,
    projects: HashMap<PathBuf, Option<Rc<Project>>>,
    worktrees: HashMap<PathBuf, Result<(Worktree, State), String>>,
}

impl<'a> Assessor<'a> {
    pub fn new(caller: &'a Caller) -> Result<Self> {
        Ok(Self { caller, store: caller.store()?, projects: HashMap::new(), worktrees: HashMap::new() })
    }

    /// The file that a service was started from, if it still defines that service.
    pub fn project_of(&mut self, service: &Live) -> Result<Option<Rc<Project>>> {
        let (Some(folder), Some(name)) = (self.folder_of_file(service), &service.record.name) else {
            return Ok(None);
        };
        if !self.projects.contains_key(&folder) {
            self.projects.insert(folder.clone(), Project::of_record(&folder, &service.record)?.map(Rc::new));
        }
        Ok(self.projects[&folder].clone().filter(|project| project.get(name).is_some_and(|it| !it.is_step())))
    }

    /// Whether a run against the service may go on although its file has a mistake.
    pub fn can_do_without_file(&self, service: &Live) -> bool {
        self.folder_of_file(service).is_some_and(|folder| Project::is_dispensable(&folder, service))
    }

    fn folder_of_file(&self, service: &Live) -> Option<PathBuf> {
        let recorded = places::config_folder(service)?;
        // The caller's own file comes first, because the worktree may have been moved since the start.
        let own = stack_file::around(&self.caller.folder());
        let own = own.as_deref().and_then(Path::parent).filter(|folder| places::is_in(service, &place::at(folder)));
        Some(own.unwrap_or(recorded).into())
    }

    /// Leaves out the worktree if its changes would not bear on `demand`.
    pub fn assess_for(&mut self, demand: Demand, service: &Live) -> Findings {
        if demand == Demand::Fresh { self.assess(service).findings } else { self.assess_declared(service).findings }
    }

    pub fn assess(&mut self, service: &Live) -> Assessment {
        let mut assessment = self.assess_declared(service);
        if !assessment.findings.tracked.is_declared() && assessment.findings.changes.is_empty() {
            self.compare_worktree(service, &mut assessment.findings);
        }
        assessment
    }

    /// Compares everything but the worktree. A change there restarts a service only when the caller demands fresh code.
    pub fn assess_declared(&mut self, service: &Live) -> Assessment {
        let mut findings = Findings::default();
        let project = self.project_of(service);
        let definition = match (&project, &service.record.name) {
            (Ok(Some(project)), Some(name)) => project.get(name),
            _ => None,
        };
        let Some((origin, snapshot)) = service.origin.as_ref().zip(service.snapshot.as_ref()) else {
            let mut findings = without_origin(service, definition);
            compare_scope(&service.record, &project, &mut findings);
            return Assessment { findings, sources: None };
        };
        compare_scope(&service.record, &project, &mut findings);
        findings.tracked = definition.map_or(&origin.tracked, |definition| &definition.tracked).clone();
        match (definition, &project) {
            (Some(definition), _) => findings.changes.extend(compare_definition(origin, definition)),
            (None, Err(error)) => findings.doubts.push(Doubt::Other(error.to_string())),
            (None, Ok(_)) if origin.config.is_some() => {
                findings
                    .doubts
                    .push(Doubt::Other(format!("its {} no longer defines it", stack_file::name_of(&service.record))));
            }
            (None, Ok(_)) => findings.doubts.extend(self.doubt_if_defined(service)),
        }
        findings.changes.extend(self.moved_addresses(service).into_iter().map(Change::Address));
        let folder = folder_of(origin, snapshot);
        if !place::folder_at(&folder).is_same(&snapshot.folder) {
            findings.changes.push(Change::Folder);
        }
        let sources = if findings.changes.is_empty() { self.compare_sources(service, &mut findings) } else { None };
        if let Ok(Some(project)) = &project {
            self.compare_with_steps(project, service, &mut findings);
        }
        Assessment { findings, sources }
    }

    /// Returns a doubt if `tenure serve` started the service and the `tenure.toml` of its place defines the same name.
    fn doubt_if_defined(&self, service: &Live) -> Option<Doubt> {
        let (name, own_place) = (service.record.name.as_ref()?, service.record.place.as_ref()?);
        Project::in_folder(Path::new(own_place.path())).ok()??.get(name)?;
        let fix = format!("`tenure stop {name}` and `tenure up` apply that");
        Some(Doubt::Other(format!("it was started by `tenure serve`, and not as its tenure.toml has it; {fix}")))
    }

    /// The services that no longer have the port which this one was given for them. One that is not
    /// live counts if somebody else has that port now.
    pub fn moved_addresses(&self, service: &Live) -> Vec<Name> {
        let (Some(origin), Some(own_place)) = (&service.origin, &service.record.place) else { return Vec::new() };
        let mut moved = Vec::new();
        if origin.addresses.is_empty() && origin.proxy_port.is_none() {
            return moved;
        }
        let entries = self.store.entries().log_failure().unwrap_or_default();
        if let Some(given) = origin.proxy_port {
            let running = entries.iter().map(|entry| &entry.live.record).find(|record| proxy::is_proxy(record));
            if running.map_or_else(|| listening::is_taken(given), |proxy| proxy.port() != Some(given)) {
                moved.extend("proxy".parse().ok());
            }
        }
        for (name, given) in &origin.addresses {
            let has_moved = self.has_moved(&entries, (&service.record.session, own_place, name), *given);
            if has_moved.unwrap_or_else(|| listening::is_taken(*given)) {
                moved.push(name.clone());
            }
        }
        moved
    }

    /// Whether a service listens on another port than `given`. `None` if it is not live.
    pub(super) fn has_moved(
        &self,
        entries: &[Entry],
        (session, place, name): (&SessionName, &Place, &Name),
        given: u16,
    ) -> Option<bool> {
        let is_meant = |other: &&Live| {
            other.record.name.as_ref() == Some(name)
                && other.record.kind == Kind::Service
                && other.record.session == *session
                && places::is_in(other, place)
        };
        let service = entries.iter().map(|entry| &entry.live).find(is_meant)?;
        Some(presence::address_of(self.store, service).is_some_and(|now| now.port() != given))
    }

    fn compare_sources(&self, service: &Live, findings: &mut Findings) -> Option<Baseline> {
        let (origin, snapshot, record) = (service.origin.as_ref()?, service.snapshot.as_ref()?, &service.record);
        let globs = origin.tracked.sources.clone()?;
        let root = origin.tracked.root.clone().unwrap_or_else(|| folder_of(origin, snapshot).into());
        let scan = match sources::scan(self.store, &self.store.folder_of(record)?, Path::new(&root), &globs) {
            Ok(scan) => scan,
            Err(why) => {
                findings.doubts.push(Doubt::Sources(why));
                return None;
            }
        };
        findings.doubts.extend(scan.doubt.clone().map(Doubt::Sources));
        // Sources that could not be listed at the service's start count as changed, so that a restart records them.
        let changed = snapshot.sources.as_ref().map_or(Some(Default::default()), |then| scan.changes_since(then));
        findings.changes.extend(changed.map(Change::Sources));
        let key = (record.session.clone(), record.name.clone()?, record.place.clone());
        Some(Baseline { service: key, root, globs, digest: scan.digest })
    }

    fn compare_worktree(&mut self, service: &Live, findings: &mut Findings) {
        let Some(origin) = &service.origin else { return };
        let (Some(root), Some(snapshot)) = (worktree_of(service), &service.snapshot) else {
            return findings.doubts.push(Doubt::Ordinary);
        };
        // The outer repository may no longer list the new files in there.
        if place::worktree_around(&folder_of(origin, snapshot)) != Some(&root) {
            findings.doubts.push(Doubt::Other("its folder has become part of another git repository".into()));
        }
        let noted = self.store.folder_of(&service.record).and_then(|it| it.read::<(String, State)>(Note::Worktree));
        let marker = service.record.lease.as_ref().map(|lease| &lease.marker);
        let changes = match (self.worktree(&root), noted) {
            (Err(why), _) => Err(why.clone()),
            (Ok((worktree, now)), Some((of, before))) if Some(&of) == marker => worktree.changes(&before, now),
            (Ok(_), _) => Err("its worktree could not be noted at its start; `tenure restart` tries again".into()),
        };
        match changes {
            Ok(files) if files.is_empty() => {}
            Ok(files) => findings.changes.push(Change::Worktree(files)),
            Err(why) => findings.doubts.push(Doubt::Other(why)),
        }
    }

    /// For a service that `reloads`: the time of the latest edit or step, if that is after its start.
    pub fn edit_to_reload(&mut self, service: &Live) -> Option<SystemTime> {
        let project = self.project_of(service).ok().flatten();
        let built = project.and_then(|project| self.end_of_steps(&project, &service.record));
        let edited = self.last_edit(service).max(built)?;
        if edited > service.record.attempts.last()?.started.into() { Some(edited) } else { None }
    }

    fn last_edit(&mut self, service: &Live) -> Option<SystemTime> {
        let folder = self.store.folder_of(&service.record)?;
        let (worktree, now) = self.worktree(&worktree_of(service)?).as_ref().ok()?;
        // A file whose edit has been undone is no longer uncommitted, so it is known only from the state that was last
        // saved.
        let earlier = folder.read::<State>(Note::LastSeen);
        if earlier.as_ref() != Some(now) {
            // If this write fails, `with` does not wait for the reload of such a file.
            folder.write(Note::LastSeen, now).log_failure();
        }
        worktree.last_edit(&[now, earlier.as_ref().unwrap_or(now)])
    }

    /// The files that differ from `before`, or why git can't tell.
    pub(super) fn changes_in_worktree(&mut self, root: &Path, before: &State) -> Result<Files, String> {
        match self.worktree(root) {
            Ok((worktree, now)) => worktree.changes(before, now),
            Err(why) => Err(why.clone()),
        }
    }

    pub(super) fn worktree(&mut self, root: &Path) -> &Result<(Worktree, State), String> {
        let state_folder = self.store.home();
        self.worktrees.entry(root.into()).or_insert_with(|| {
            let worktree = Worktree::look(root, state_folder)?;
            let state = worktree.state()?;
            Ok((worktree, state))
        })
    }

    /// Warns of the services that are stale or in doubt. Each comes with whether it has just been started. If so its
    /// worktree is not compared, because it has written any new files there itself.
    pub fn warn(&mut self, services: &[(Live, bool)]) {
        let mut all = Vec::new();
        for (service, is_new) in services {
            let mut assessment = if *is_new { self.assess_declared(service) } else { self.assess(service) };
            if *is_new {
                assessment.findings.excuse_new_files_since_steps();
            }
            if let Some(name) = &service.record.name {
                all.push((name.clone(), assessment.findings));
            }
        }
        for line in fresh::warnings(&all) {
            self.caller.warn(line);
        }
    }
}

/// The root of the worktree that a service was started in, if git may be asked about it.
pub(super) fn worktree_of(service: &Live) -> Option<PathBuf> {
    let Some(root) = service.snapshot.as_ref()?.worktree.as_ref().map(Path::new) else {
        // The repository was made after the start, so it is asked only if the caller is in it.
        let root = caller::worktree();
        let is_inside = Path::new(&service.origin.as_ref()?.folder).starts_with(&root);
        return (is_inside && marker::is_worktree_root(&root) && under_policy::may_run_git_in(&root)).then_some(root);
    };
    if marker::is_worktree_root(root) && under_policy::may_run_git_for(service, root) {
        Some(root.into())
    } else {
        None
    }
}

/// Where the current generation was started. The origin has the exact bytes of a path that is not UTF-8.
pub(in crate::api) fn folder_of(origin: &Origin, snapshot: &Snapshot) -> PathBuf {
    if origin.folder.to_string_lossy() == snapshot.folder.path {
        origin.folder.clone().into()
    } else {
        snapshot.folder.path.clone().into()
    }
}

fn compare_definition(origin: &Origin, definition: &Definition) -> Option<Change> {
    let then = origin.config.as_ref()?;
    let mut keys = then.changed_keys(&definition.config(then.salt));
    // The same text names another folder once a link has been changed or the worktree has been moved.
    if definition.folder().is_ok_and(|folder| folder != origin.folder) && !keys.iter().any(|key| key == "cwd") {
        keys.push("cwd".into());
    }
    if keys.is_empty() { None } else { Some(Change::Definition(keys)) }
}

/// Notes whether the file shares its stack, and whether that was so at the service's start.
fn compare_scope(service: &Record, project: &Result<Option<Rc<Project>>>, findings: &mut Findings) {
    let Ok(Some(project)) = project else { return };
    findings.follows_definition = project.is_worktree_stack();
    findings.has_no_config = project.is_detected();
    // Any other session has a stack of its own, whatever the file says.
    let should_be_shared = project.is_worktree_stack() && service.session == sharing::session_of(project.folder());
    if should_be_shared != stack::is_of_worktree_stack(service) {
        findings.changes.push(Change::Definition(vec!["scope".into()]));
    }
}

/// Assesses a service that has no recorded origin: a program leased by `--keep`, or one that the first release started.
fn without_origin(service: &Live, definition: Option<&Definition>) -> Findings {
    let mut findings = Findings::default();
    if service.kept {
        findings.doubts.push(Doubt::Ordinary);
        return findings;
    }
    let title = service.record.title();
    let fix = match definition {
        Some(_) => format!("`tenure restart {title}` starts it anew"),
        None => format!("`tenure stop {title}`, and start it again"),
    };
    findings.doubts.push(Doubt::Other(format!("an earlier release of Tenure started it; {fix}")));
    if let Some(definition) = definition {
        findings.tracked = definition.tracked.clone();
        if definition.spec.command_digest() != service.command_digest {
            findings.changes.push(Change::Definition(vec!["command".into()]));
        } else if definition.tracked.is_declared() {
            // The first release refused these keys, so they have been added since the start.
            findings.changes.push(Change::Definition(vec!["sources or reloads".into()]));
        }
        findings.may_be_redefined = true;
    }
    findings
}
