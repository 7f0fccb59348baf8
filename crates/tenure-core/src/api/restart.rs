//! What the names given to `restart` mean: live services, and entries of the caller's `tenure.toml`.

use super::caller::Caller;
use super::config::{Project, stack_file};
use super::find::{self, Found, Target};
use super::{places, sharing};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::Name;
use crate::model::place::{CONFIG_LABEL, Purpose};
use crate::model::record::{Kind, Record};
use crate::model::text::{shell_line, shell_word};
use crate::workspace::place;

#[derive(Default)]
pub struct Selection {
    /// The caller's file, with the services that one `up` is to restart or start. That keeps the order of their needs.
    pub of_file: Option<(Project, Vec<Name>)>,
    /// The live services that are restarted one by one.
    pub others: Vec<Target>,
}

/// It fails if any target means nothing that can be restarted. No target means every service of the file.
pub fn select(caller: &Caller, targets: &[Target]) -> Result<Selection> {
    if targets.is_empty() {
        let project = Project::require().map_err(|why| why.prefixed("give a name, as in `tenure restart NAME`"))?;
        if stack_file::in_use(caller).is_none() {
            return Err(Error::failed(format!(
                "nothing of {} is running; `tenure up` starts it",
                project.path.display()
            )));
        }
        let names = project.service_names();
        return Ok(Selection { of_file: Some((project, names)), others: Vec::new() });
    }
    // A file that can't be read does not prevent the restart of a live service.
    let project = project_for(caller, targets);
    let readable = project.as_ref().ok().and_then(Option::as_ref);
    let (mut names, mut others, mut seen) = (Vec::new(), Vec::new(), Vec::new());
    for target in targets {
        match find::live_service(caller, target, Purpose::Use) {
            Ok(entry) if seen.contains(&entry.live.record.id) => {}
            Ok(entry) => {
                let record = &entry.live.record;
                seen.push(record.id.clone());
                let is_own = is_of_own_stack(caller, record) && places::config_folder(&entry.live).is_some();
                match readable.and_then(|project| name_in(project, record)) {
                    Some(name) if is_own && targets.len() > 1 => names.push(name),
                    _ => others.push(target.clone()),
                }
            }
            Err(error) if error.kind() == ErrorKind::Failed => {
                let project = project.as_ref().map_err(Error::clone)?;
                names.push(startable(caller, project.as_ref(), target, error)?);
            }
            Err(error) => return Err(error),
        }
    }
    let of_file = if names.is_empty() { None } else { project?.map(|project| (project, names)) };
    Ok(Selection { of_file, others })
}

/// A Procfile or a `dev` script also counts when its last service has ended, if that is the one to restart.
fn project_for(caller: &Caller, targets: &[Target]) -> Result<Option<Project>> {
    if let Some(project) = Project::in_use(caller)? {
        return Ok(Some(project));
    }
    let Some(file) = stack_file::around(&caller.folder()) else { return Ok(None) };
    let was_started_from_it = |target| match find::find(caller, target, Some(Kind::Service)) {
        Ok(Found::Ended(record)) => record.labels.get(CONFIG_LABEL).is_some_and(|label| file == *label),
        Ok(Found::Live(_)) | Err(_) => false,
    };
    if targets.iter().any(was_started_from_it) { Project::read(&file).map(Some) } else { Ok(None) }
}

fn is_of_own_stack(caller: &Caller, service: &Record) -> bool {
    service.session == *caller.scope() || sharing::is_shared_with(caller)(service)
}

/// The service's name, if it is in the file's place and the file defines it.
fn name_in(project: &Project, service: &Record) -> Option<Name> {
    let is_there = place::of_record(service).is_some_and(|own| own.is_same(&project.place()));
    service.name.clone().filter(|name| is_there && project.service(name).is_some())
}

/// The entry of the file that a target means, given that it means no live service.
fn startable(caller: &Caller, project: Option<&Project>, target: &Target, not_live: Error) -> Result<Name> {
    if let (Target::Name(name), Some(project)) = (target, project)
        && let Some(definition) = project.get(name)
    {
        return if definition.is_step() { Err(find::not_a_service(name)) } else { Ok(name.clone()) };
    }
    let Ok(Found::Ended(record)) = find::find(caller, target, Some(Kind::Service)) else { return Err(not_live) };
    if let Some(name) = project.and_then(|project| name_in(project, &record))
        && is_of_own_stack(caller, &record)
    {
        return Ok(name);
    }
    if record.kind != Kind::Service || record.labels.contains_key(CONFIG_LABEL) {
        return Err(not_live);
    }
    Err(how_to_start_again(caller, &record))
}

/// Any workload can edit a record, so its command is shown and never run.
fn how_to_start_again(caller: &Caller, service: &Record) -> Error {
    let exit = service.exit.map(|exit| format!(", {exit}")).unwrap_or_default();
    let change_folder = match &service.cwd {
        Some(folder) if caller.folder().as_os_str() != folder.as_str() => format!("cd {} && ", shell_word(folder)),
        _ => String::new(),
    };
    let (title, rest) = (service.title(), if service.arguments_omitted { " …" } else { "" });
    Error::failed(format!(
        "{title} is not running ({}{exit}), and no tenure.toml defines it. Start it with the options that it had: \
         {change_folder}tenure serve {title} -- {}{rest}",
        service.outcome,
        shell_line(&service.command)
    ))
}
