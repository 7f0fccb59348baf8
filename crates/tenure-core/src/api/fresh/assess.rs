//! Comparing one live service with its definition, its folder and its code as they are now.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::api::caller::Caller;
use crate::api::config::{self, Definition, Project, stack_file};
use crate::api::{places, sharing};
use crate::model::error::Result;
use crate::model::fresh::{self, Change, Demand, Doubt, Findings};
use crate::model::origin::{Origin, Snapshot};
use crate::model::record::Record;
use crate::model::stack;
use crate::store::Store;
use crate::store::live::Live;
use crate::workspace::place;
use crate::workspace::sources::{self, Baseline};
use crate::workspace::worktree::{State, Worktree};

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
    pub(super) worktrees: HashMap<PathBuf, Result<(Worktree, State), String>>,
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
        Ok(self.projects[&folder].clone().filter(|project| project.service(name).is_some()))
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
        let mut findings = Findings::default();
        compare_scope(&service.record, &project, &mut findings);
        findings.tracked = definition.map_or(&origin.tracked, |definition| &definition.tracked).clone();
        match (definition, &project) {
            (Some(definition), _) => findings.changes.extend(compare_definition(origin, definition)),
            (None, Err(error)) => findings.doubts.push(Doubt::Other(error.to_string())),
            (None, Ok(_)) if origin.config.is_some() => {
                let file = stack_file::name_of(&service.record);
                findings.doubts.push(Doubt::Other(format!("its {file} no longer defines it")));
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
        let folder = Path::new(own_place.path());
        let is_defined = match Project::in_folder(folder) {
            Ok(project) => project.is_some_and(|project| project.get(name).is_some()),
            // The mistake may be in another entry.
            Err(_) => config::may_define(&folder.join(config::FILE_NAME), name),
        };
        if !is_defined {
            return None;
        }
        let fix = format!("`tenure stop {name}` and `tenure up` apply that");
        Some(Doubt::Other(format!("it was started by `tenure serve`, and not as its tenure.toml has it; {fix}")))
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

    /// Warns of the services that are stale or in doubt. Each comes with whether it has just been started. If so its
    /// worktree is not compared, because it has written any new files there itself.
    pub fn warn(&mut self, services: &[(Live, bool)]) {
        let mut all = Vec::new();
        for (service, is_new) in services {
            let mut findings = if *is_new { self.assess_declared(service) } else { self.assess(service) }.findings;
            if *is_new {
                findings.excuse_new_files_since_steps();
            }
            if let Some(name) = &service.record.name {
                all.push((name.clone(), findings));
            }
        }
        for line in fresh::warnings(&all) {
            self.caller.warn(line);
        }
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
