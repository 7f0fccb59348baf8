//! The two configuration files: a project's `tenure.toml`, and the user's own.
//!
//! `docs/reference/config.md` describes them, and `docs/tenure.schema.json` is generated from `schema.rs`.

mod audit;
pub mod detect;
mod dotenv;
mod env;
mod env_file;
mod fifo;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod graph;
mod item;
mod project;
#[cfg(test)]
mod schema;
mod service;
mod settings;
mod source;
pub(super) mod stack_file;
mod template;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub use audit::{AcceptedFinding, AuditSettings};
pub(crate) use env::Variables;
pub(super) use fifo::FifoContents;
pub(crate) use fifo::Wait;
pub use project::Project;
pub(crate) use service::Definition;
pub(crate) use template::{Address, Template};
use tenure_sys::files;

use self::item::Item;
use self::source::Source;
use super::defaults::Settings;
use crate::model::error::{Error, Result};
use crate::model::names::Name;
use crate::model::slice::SliceName;
use crate::workspace::marker;

pub(super) const FILE_NAME: &str = "tenure.toml";
const PROJECT_KEYS: &[&str] = &["scope", "env", "env_file", "defaults", "services", "audit"];
const USER_KEYS: &[&str] = &["defaults", "record_arguments", "proxy_port", "slices", "audit"];

/// The nearest `tenure.toml` at or above the current folder, within its git worktree.
fn find_project() -> Option<PathBuf> {
    find_project_from(&std::env::current_dir().ok()?)
}

/// Every `run` calls this, so where there is no file it costs only one `stat` for each folder.
pub(super) fn find_project_from(here: &Path) -> Option<PathBuf> {
    let (folder, file) =
        here.ancestors().find_map(|folder| Some((folder, fs::metadata(folder.join(FILE_NAME)).ok()?)))?;
    // A worktree may lie inside another. The outer one's file belongs to another branch, and must not apply.
    let is_outside = here.ancestors().take_while(|inner| *inner != folder).any(marker::is_worktree_root);
    // Anyone can leave a file in `/tmp`, and it would then apply to everybody's folders below.
    if is_outside || files::is_planted(folder, &file) { None } else { Some(folder.join(FILE_NAME)) }
}

/// Whether the file has an entry of this name. A file that can't be read counts as having it.
pub(super) fn may_define(file: &Path, name: &Name) -> bool {
    let has_it =
        |root: &Item<'_>| Ok(root.get("services").is_some_and(|services| services.get(name.as_str()).is_some()));
    Source::read(file).and_then(|source| source.with_root(has_it)).unwrap_or(true)
}

/// No `XDG_*` variable is heeded: agent clients strip them from only some of their children.
fn find_user_config() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".config/tenure/config.toml")).filter(|path| path.is_absolute() && path.exists())
}

/// What the `[audit]` tables of both files say.
pub fn audit_settings<Kind: FromStr<Err = Error>>() -> Result<AuditSettings<Kind>> {
    let mut settings = AuditSettings { agents: Vec::new(), guards: Vec::new(), accepted: Vec::new() };
    for (path, keys) in [(find_project(), PROJECT_KEYS), (find_user_config(), USER_KEYS)] {
        let Some(path) = path else { continue };
        Source::read(&path)?.with_root(|root| root.check_keys(keys).and_then(|()| audit::read(root, &mut settings)))?;
    }
    Ok(settings)
}

/// The `[defaults]` of the project. A mistake in one of its services stops no `run`.
pub(super) fn project_defaults(folder: &Path) -> Result<Option<(PathBuf, Settings)>> {
    let Some(path) = find_project_from(folder) else { return Ok(None) };
    let defaults =
        Source::read(&path)?.with_root(|root| root.check_keys(PROJECT_KEYS).and_then(|()| defaults_in(root)))?;
    Ok(Some((path, defaults)))
}

fn defaults_in(root: &Item<'_>) -> Result<Settings> {
    root.get("defaults").map_or_else(|| Ok(Settings::default()), |table| settings::read_table(&table))
}

/// The slices that `slices kill` accepts.
pub fn killable_slices() -> Result<Vec<SliceName>> {
    Ok(UserConfig::load()?.killable.unwrap_or_else(|| vec![SliceName::agent(), SliceName::build()]))
}

/// The user's own file.
#[derive(Default)]
pub(crate) struct UserConfig {
    pub defaults: Settings,
    /// The slices that `slices kill` accepts. A project can't set this, because a workload can edit its project's file.
    pub killable: Option<Vec<SliceName>>,
    pub proxy_port: Option<u16>,
}

impl UserConfig {
    pub fn load() -> Result<Self> {
        match find_user_config() {
            Some(path) => Self::parse(&Source::read_users(&path)?),
            None => Ok(Self::default()),
        }
    }

    fn parse(source: &Source) -> Result<Self> {
        source.with_root(|root| {
            root.check_keys(USER_KEYS)?;
            let record_arguments = root.optional("record_arguments", Item::boolean)?;
            let killable = root.optional("slices", |table| {
                table.check_keys(&["killable"])?;
                table.optional("killable", |names| names.list(|name| name.parse(str::parse)))
            })?;
            let proxy_port = root.optional("proxy_port", Item::port)?;
            let defaults = Settings { record_arguments, ..defaults_in(root)? };
            Ok(Self { defaults, killable: killable.flatten(), proxy_port })
        })
    }
}
