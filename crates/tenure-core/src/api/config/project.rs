//! A whole `tenure.toml`, checked: each need and reference exists, and there is no cycle.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::OnceLock;

use tenure_sys::log::LogFailure;

use super::env::{self, Env, EnvKeys};
use super::item::{Item, suggest};
use super::service::Definition;
use super::source::Source;
use super::template::Names;
use super::{FILE_NAME, PROJECT_KEYS, defaults_in, graph, stack_file};
use crate::api::caller::Caller;
use crate::api::defaults::{Defaults, Settings};
use crate::model::error::{Error, Result};
use crate::model::names::Name;
use crate::model::place::Place;
use crate::model::stack;
use crate::model::text::printable;
use crate::model::url::UrlTemplate;
use crate::store::live::Live;
use crate::workspace::place;

/// `up` holds up to five descriptors for each service, and a process usually gets 1,024.
pub(super) const MAX_SERVICES: usize = 128;

#[derive(Debug)]
pub struct Project {
    pub path: PathBuf,
    /// In the order of the file.
    pub services: Vec<Definition>,
    /// The top-level `env` and `env_file`.
    pub(crate) env: Env,
    is_worktree_stack: bool,
    needs: Vec<Vec<usize>>,
    depths: Vec<usize>,
    defaults: OnceLock<Result<Defaults>>,
}

impl Project {
    /// The caller's project, if it has top-level variables. A mistake in any other file does not concern them.
    pub(in crate::api) fn in_use_if_it_has_env(caller: &Caller) -> Result<Option<Self>> {
        let Some(file) = stack_file::in_use(caller) else { return Ok(None) };
        let has_keys = || {
            Source::read(&file)
                .log_failure()
                .is_some_and(|source| env::has_top_level_key(&source, &["env", "env_file"]))
        };
        if file.ends_with(FILE_NAME) && !has_keys() { Ok(None) } else { Self::read(&file).map(Some) }
    }

    /// Whether a run against a live service may go on although the file in `folder` has a mistake. With top-level
    /// variables or a `scope`, now or at the service's start, it could reach another database than the file means.
    pub(in crate::api) fn is_dispensable(folder: &Path, service: &Live) -> bool {
        let config = service.origin.as_ref().and_then(|origin| origin.config.as_ref());
        let had_env =
            config.is_some_and(|config| env::TOP_LEVEL_NAMES.iter().any(|key| config.keys.contains_key(*key)));
        let lacks_keys = |source: Source| !env::has_top_level_key(&source, &["env", "env_file", "scope"]);
        !had_env
            && !stack::is_of_worktree_stack(&service.record)
            && Source::read(&folder.join(FILE_NAME)).is_ok_and(lacks_keys)
    }

    /// Whether a Procfile or a `dev` script stands in for `tenure.toml`.
    pub(crate) fn is_detected(&self) -> bool {
        !self.path.ends_with(FILE_NAME)
    }

    /// The file in exactly this folder, if there is one.
    pub(crate) fn in_folder(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        match std::fs::metadata(&path) {
            Err(why) if matches!(why.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            // A file that can't be looked at may well be there.
            _ => Self::parse(&Source::read(&path)?).map(Some),
        }
    }

    /// Has the caller's flags count for every entry, as if they were `TENURE_DEFAULT_*` variables.
    pub fn apply_flags(&mut self, flags: Settings) {
        self.defaults = OnceLock::from(Defaults::read(self.folder()).map(|defaults| defaults.with_flags(flags)));
    }

    /// The defaults for its entries. They are read once, since that parses the whole file again.
    pub(in crate::api) fn defaults(&self) -> Result<Defaults> {
        self.defaults.get_or_init(|| Defaults::read(self.folder())).clone()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(crate) fn place(&self) -> Place {
        place::at(self.folder())
    }

    /// Whether the file has `scope = "worktree"`. A caller outside that worktree's sessions still gets a stack of its own.
    pub fn is_worktree_stack(&self) -> bool {
        self.is_worktree_stack
    }

    /// The names of its services, without the steps.
    pub fn service_names(&self) -> Vec<Name> {
        self.services.iter().filter(|entry| !entry.is_step()).map(|entry| entry.name.clone()).collect()
    }

    /// The project around the current folder. With no `tenure.toml`, a Procfile or a `dev` script stands in.
    pub fn require() -> Result<Self> {
        Self::read(&stack_file::require()?)
    }

    /// Like [`Self::require`], but a file that can't be read counts as an empty one, and `warn` gets the error.
    pub fn require_even_if_broken(warn: impl FnOnce(Error)) -> Result<Self> {
        let path = stack_file::require()?;
        match Self::read(&path) {
            Err(error) => {
                warn(error);
                Ok(Self {
                    path,
                    services: Vec::new(),
                    env: Env::default(),
                    is_worktree_stack: false,
                    needs: Vec::new(),
                    depths: Vec::new(),
                    defaults: OnceLock::new(),
                })
            }
            read => read,
        }
    }

    pub(super) fn parse(source: &Source) -> Result<Self> {
        source.with_root(|root| {
            root.check_keys(PROJECT_KEYS)?;
            // This only checks them. `Self::defaults` reads them together with the user's own.
            defaults_in(root)?;
            let is_worktree_stack = root.optional("scope", |item| item.parse(is_worktree_scope))?.unwrap_or(false);
            let tables = root.optional("services", Item::entries)?.unwrap_or_default();
            if let Some(extra) = tables.get(MAX_SERVICES) {
                return Err(extra.error(format_args!("a file holds at most {MAX_SERVICES} services")));
            }
            let is_step = |table: &Item<'_>| table.optional("oneshot", Item::boolean).is_ok_and(|it| it == Some(true));
            let named = |steps| tables.iter().filter(|table| is_step(table) == steps).map(|table| table.key).collect();
            let mut names = Names { services: named(false), steps: named(true), urls: Default::default() };
            for table in &tables {
                if let Some(url) = table.optional("url", |item| item.parse(str::parse))? {
                    names.urls.insert(table.key, url);
                }
            }
            let folder = source.path.parent().unwrap_or(&source.path);
            let top = Arc::new(EnvKeys::parse_top_level(root, &names, folder)?);
            let services: Vec<_> = tables
                .iter()
                .map(|table| Definition::read(table, root.get("defaults"), &top, &names, folder))
                .collect::<Result<_>>()?;

            let index = |name: &Name| services.iter().position(|service| service.name == *name);
            let needs: Vec<_> =
                services.iter().map(|service| service.needs.iter().filter_map(index).collect()).collect();
            let depths = graph::depths(&needs).map_err(|cycle| {
                let (first, names) = (&tables[cycle[0]], cycle.iter().map(|node| tables[*node].key));
                let why = format!("there is a dependency cycle: {}", names.collect::<Vec<_>>().join(" -> "));
                first.get("needs").as_ref().unwrap_or(first).error(why)
            })?;
            Ok(Self {
                path: source.path.clone(),
                services,
                env: Env { top, own: EnvKeys::default() },
                is_worktree_stack,
                needs,
                depths,
                defaults: OnceLock::new(),
            })
        })
    }

    fn index(&self, name: &Name) -> Option<usize> {
        self.services.iter().position(|service| service.name == *name)
    }

    pub(crate) fn get(&self, name: &Name) -> Option<&Definition> {
        self.index(name).map(|index| &self.services[index])
    }

    /// [`Self::get`], but `None` for a step.
    pub(crate) fn service(&self, name: &Name) -> Option<&Definition> {
        self.get(name).filter(|definition| !definition.is_step())
    }

    pub(crate) fn url_of(&self, name: &Name) -> Option<&UrlTemplate> {
        self.get(name)?.spec.service.as_ref()?.url.as_ref()
    }

    /// The named entries and all that they need, in the order of the file. An empty list selects every entry.
    pub(crate) fn select(&self, names: &[Name]) -> Result<Vec<&Definition>> {
        let unknown = |name: &Name| {
            let known: Vec<_> = self.services.iter().map(|service| service.name.as_str()).collect();
            Error::usage(format!("{} has no service '{name}'; {}", self.path.display(), suggest(name.as_str(), &known)))
        };
        let roots: Vec<_> = match names {
            [] => (0..self.services.len()).collect(),
            _ => names.iter().map(|name| self.index(name).ok_or_else(|| unknown(name))).collect::<Result<_>>()?,
        };
        Ok(graph::closure(&self.needs, roots).into_iter().map(|index| &self.services[index]).collect())
    }

    /// Whether `one` needs `other`, however indirectly.
    pub(crate) fn depends(&self, one: &Name, other: &Name) -> bool {
        let needed = graph::closure(&self.needs, self.index(one));
        one != other && self.index(other).is_some_and(|other| needed.contains(&other))
    }

    /// Whether any entry has `sources` or `reloads`.
    pub(crate) fn declares_any(&self) -> bool {
        self.services.iter().any(|entry| entry.tracked.is_declared())
    }

    /// The steps that a service needs itself or through other steps, and not through another service.
    pub(crate) fn own_steps(&self, service: &Name) -> Vec<&Definition> {
        let only_steps = |needs: &Vec<usize>| needs.iter().copied().filter(|it| self.services[*it].is_step()).collect();
        let needs: Vec<Vec<usize>> = self.needs.iter().map(only_steps).collect();
        let reached = graph::closure(&needs, self.index(service)).into_iter().map(|index| &self.services[index]);
        reached.filter(|definition| definition.is_step()).collect()
    }

    /// Whether `step` is among the service's [`Self::own_steps`].
    pub(crate) fn is_own_step(&self, service: &Name, step: &Name) -> bool {
        self.own_steps(service).iter().any(|own| own.name == *step)
    }

    /// An entry's depth is higher than that of every entry that it needs. `None` for a name that is not in the file.
    pub(crate) fn depth(&self, name: &Name) -> Option<usize> {
        self.index(name).map(|index| self.depths[index])
    }
}

fn is_worktree_scope(text: &str) -> Result<bool> {
    match text {
        "session" => Ok(false),
        "worktree" => Ok(true),
        _ => Err(Error::usage(format!("'{}' is not one of session, worktree", printable(text)))),
    }
}
