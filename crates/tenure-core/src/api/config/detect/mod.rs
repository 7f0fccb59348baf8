//! The services of a project that has no `tenure.toml`, found in its Procfile or `package.json`.
//!
//! They become the text of a `tenure.toml`. `tenure init` writes that text, and `tenure up` parses it.

mod entry;
mod framework;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod outline;
mod package;
mod procfile;
mod program;
mod scripts;
#[cfg(test)]
mod tests;
mod workspace;

use std::fs;
use std::path::{Path, PathBuf};

pub use outline::{Entry, Kind, Outline, Runs};
use tenure_sys::files;

use self::entry::Ports;
use self::package::Package;
use self::program::Program;
pub(in crate::api) use self::program::names_a_database;
use super::project::MAX_SERVICES;
use super::source::{MAX_BYTES, Source};
use super::{FILE_NAME, Project, dotenv};
use crate::model::error::{Error, Result};
use crate::workspace::place;

pub(super) const PACKAGE: &str = "package.json";
/// In the order in which they count.
pub(super) const FILE_NAMES: [&str; 3] = ["Procfile.dev", "Procfile", PACKAGE];
/// The file that marks a project with no Procfile, and the server that it has.
const DEFAULT_SERVERS: [(&str, &str); 2] = [("manage.py", "manage.py runserver"), ("bin/rails", "bin/rails server")];

/// `here` and the folders above it, up to the root of its git worktree.
pub(in crate::api) fn folders_from(here: &Path) -> impl Iterator<Item = &Path> {
    let root = place::worktree_around(here);
    here.ancestors().take_while(move |folder| root.is_none_or(|root| folder.starts_with(root)))
}

/// Whether the folder has this file, and not from another user in a shared folder such as `/tmp`. A broken link
/// counts, so that it gets an error and the next file does not run in its place.
pub fn has_file(folder: &Path, name: &str) -> bool {
    fs::symlink_metadata(folder.join(name)).is_ok_and(|found| !files::is_planted(folder, &found))
}

/// Whether `up` may have been given one of this folder's files. It reads none of them.
pub(in crate::api) fn may_have_stack(folder: &Path) -> bool {
    FILE_NAMES.iter().any(|name| has_file(folder, name))
}

/// The file that `up` runs in exactly this folder. A `package.json` that can't be read may have a `dev` script.
pub(in crate::api) fn file_in(folder: &Path) -> Option<PathBuf> {
    let name = FILE_NAMES.into_iter().find(|name| has_file(folder, name))?;
    if name == PACKAGE && Package::read(folder).is_ok_and(|it| it.is_none_or(|it| it.script("dev").is_none())) {
        return None;
    }
    Some(folder.join(name))
}

/// The project that a result of [`file_in`] stands for.
pub(super) fn project(file: &Path) -> Result<Project> {
    let folder = file.parent().unwrap_or(file);
    let mut outline = Outline::default();
    if file.ends_with(PACKAGE) {
        // This reports a mistake in the file, which `dev_entry` passes over.
        Package::read(folder)?;
        outline.entries.push(dev_entry(&outline, folder, "dev", Kind::Server).0);
    } else {
        // Its other lines, or the code, may count on the port that a line names or has by default.
        outline = of_procfile(file, Ports::AsWritten)?;
    }
    let mut project = Project::parse(&Source::generated(file, outline.to_toml()))?;
    for definition in &mut project.services {
        let Some(entry) = outline.entries.iter().find(|entry| entry.name == definition.name) else { continue };
        let called = scripts::called_by(entry, folder);
        scripts::check_for_up(entry, &called, file)?;
        if !called.is_empty() {
            definition.depend_on("its script in package.json", scripts::text_of(&called));
        }
    }
    Ok(project)
}

fn of_procfile(file: &Path, ports: Ports) -> Result<Outline> {
    let (source, folder) = (Source::read(file)?, file.parent().unwrap_or(file));
    let env_file = folder.join(".env");
    let entries = procfile::entries(&procfile::parse(&source)?, &scripts_in(folder), ports, port_in(&env_file));
    // Some people give that name to a Python environment.
    Ok(Outline { entries, notes: Vec::new(), reads_env_file: !env_file.is_dir() })
}

/// A mistake in the file is reported when it is read for a start.
fn port_in(env_file: &Path) -> Option<u16> {
    let mut variables = dotenv::Variables::new();
    dotenv::read_for_comparison(&Source::read(env_file).ok()?, &mut variables).ok()?;
    variables.get("PORT")?.parse().ok().filter(|port| *port != 0)
}

/// A `package.json` that can't be read has no scripts here. Its package manager reports that when it runs.
fn scripts_in(folder: &Path) -> impl Fn(&str, &str) -> Option<String> {
    move |inner, name| Package::read(&folder.join(inner)).ok()??.script(name).map(Into::into)
}

fn dev_entry(outline: &Outline, folder: &Path, name: &str, kind: Kind) -> (Entry, Program) {
    package::dev_entry(outline.free_name(name), package::manager_of(folder), &scripts_in(folder), kind)
}

/// The text of a file that describes a project, under the limits of a `tenure.toml`.
pub fn read_text(path: &Path) -> Result<String> {
    Source::read(path).map(|source| source.text)
}

/// Where `tenure init` writes: the nearest folder of the worktree that has something to run or one of the `other`
/// files. Outside git that is always `here`.
pub fn folder_for_init<'a>(here: &'a Path, other: &[&str]) -> &'a Path {
    let has_input = |folder: &&Path| {
        let has_workspaces = || Package::read(folder).is_ok_and(|it| it.is_some_and(|it| !it.workspaces().is_empty()));
        let mut names = DEFAULT_SERVERS.iter().map(|(file, _)| file).chain(other);
        file_in(folder).is_some() || names.any(|name| has_file(folder, name)) || has_workspaces()
    };
    if place::worktree_around(here).is_none() { here } else { folders_from(here).find(has_input).unwrap_or(here) }
}

/// The `tenure.toml` that a new one in `folder` would replace or hide.
pub fn existing_config(folder: &Path) -> Option<PathBuf> {
    super::find_project_from(folder)
}

impl Outline {
    /// What `tenure init` finds in a folder, apart from its Compose file. `pnpm_globs` are those of
    /// `pnpm-workspace.yaml`.
    pub fn of_folder(folder: &Path, pnpm_globs: Vec<String>) -> Result<Self> {
        let mut outline = Self::of_commands(folder, pnpm_globs)?;
        let file = file_in(folder).unwrap_or_else(|| folder.join(PACKAGE));
        for entry in &mut outline.entries {
            let called = scripts::called_by(entry, folder);
            scripts::check_for_up(entry, &called, &file)?;
            // A server does not reload the script that has started it. For any other entry, `sources` would claim
            // that no other file matters.
            if entry.reloads {
                entry.sources = scripts::sources_of(&called);
            }
        }
        Ok(outline)
    }

    fn of_commands(folder: &Path, pnpm_globs: Vec<String>) -> Result<Self> {
        // A Procfile already says how the packages are started.
        if let Some(file) = file_in(folder).filter(|file| !file.ends_with(PACKAGE)) {
            return of_procfile(&file, Ports::Offered);
        }
        let mut outline = Self::default();
        outline.add_default_server(folder);
        let root = if has_file(folder, PACKAGE) { Package::read(folder)? } else { None };
        let globs = if pnpm_globs.is_empty() { root.as_ref().map(Package::workspaces) } else { Some(pnpm_globs) };
        let before = outline.entries.len();
        outline.add_members(folder, &globs.unwrap_or_default())?;
        let has_members = outline.entries.len() > before;
        if let Some(root) = root.filter(|root| root.script("dev").is_some()) {
            let (entry, program) = dev_entry(&outline, folder, "dev", Kind::Server);
            let is_own_server = matches!(program, Program::Server(_)) && !root.calls_a_manager();
            if !has_members || is_own_server {
                outline.entries.push(entry);
            } else {
                outline.notes.push("The root's dev script is left out, since the packages' own are listed.".into());
            }
        }
        Ok(outline)
    }

    fn add_default_server(&mut self, folder: &Path) {
        let Some((file, line)) = DEFAULT_SERVERS.into_iter().find(|(file, _)| has_file(folder, file)) else { return };
        let launcher = match file {
            "bin/rails" => "",
            _ if has_file(folder, "uv.lock") => "uv run python ",
            _ if has_file(folder, "poetry.lock") => "poetry run python ",
            _ => "python3 ",
        };
        let line = format!("{launcher}{line}");
        let program = program::of_line(&line, &|_, _| None);
        self.entries.push(entry::of_line(self.free_name("web"), &line, &program, Kind::Server, Ports::Offered));
    }

    fn add_members(&mut self, root: &Path, globs: &[String]) -> Result<()> {
        let members = workspace::members(root, globs)
            .map_err(|why| why.prefixed(format_args!("cannot list the workspace in {}", root.display())))?;
        for member in members {
            let folder = root.join(&member);
            let Some(package) = Package::read(&folder)?.filter(|it| it.script("dev").is_some()) else { continue };
            let Some(parts) = member.iter().map(|part| part.to_str()).collect::<Option<Vec<_>>>() else {
                self.notes.push(format!("{} is left out, since its name is not UTF-8.", member.display()));
                continue;
            };
            let (cwd, last) = (parts.join("/"), parts.last().copied().unwrap_or_default());
            // One service that never listens would fail the whole stack, so in doubt it is not waited for.
            let kind = if package.looks_like_a_server() { Kind::Server } else { Kind::Worker };
            let (entry, _) = dev_entry(self, &folder, if self.has(last) { &cwd } else { last }, kind);
            self.entries.push(Entry { cwd: Some(cwd), ..entry });
            self.check_count()?;
        }
        Ok(())
    }

    pub fn check_count(&self) -> Result<()> {
        if self.entries.len() > MAX_SERVICES {
            return Err(Error::usage(format!(
                "there are more than the {MAX_SERVICES} services that a file can hold; run `tenure init` in a package"
            )));
        }
        Ok(())
    }

    /// The path and the text of the `tenure.toml` for `folder`. The text has passed the checks of `tenure up`.
    pub fn to_config(&self, folder: &Path) -> Result<(PathBuf, String)> {
        let source = Source::generated(&folder.join(FILE_NAME), self.to_toml());
        if source.text.len() as u64 > MAX_BYTES {
            return Err(Error::usage(format!("{FILE_NAME} would be over 1 MiB; move the long commands to scripts")));
        }
        Project::parse(&source)?;
        Ok((source.path, source.text))
    }
}
