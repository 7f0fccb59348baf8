//! The keys `env` and `env_file`, at the top of the file and in an entry, and the variables that they give together.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::dotenv;
use super::env_file::{self, EnvFile};
use super::fifo::Wait;
use super::item::Item;
use super::source::Source;
use super::template::{Names, Template};
use crate::api::caller::Caller;
use crate::model::digest::Digest;
use crate::model::error::Result;
use crate::model::text::has_port;

/// The top-level keys can't set such a variable. It would reach the caller's own `tenure` commands, through `with` or
/// `eval`, and choose their session or their defaults.
const RESERVED_PREFIX: &str = "TENURE_";

/// The names under which `[env]` and the top-level `env_file` are part of an entry's definition.
pub(super) const TOP_LEVEL_NAMES: [&str; 2] = ["[env]", "the top-level env_file"];

pub(super) type ReadTemplate<'a> = &'a dyn Fn(&Item<'_>, &str) -> Result<Template>;

/// The two keys of one table.
#[derive(Debug, Default)]
pub(super) struct EnvKeys {
    /// Each value of `env`, with its text as it was written.
    values: BTreeMap<String, (Template, String)>,
    files: Vec<EnvFile>,
}

/// Where the variables of an entry come from. For a command that is no entry, `own` is empty.
#[derive(Debug, Default)]
pub(crate) struct Env {
    pub(super) top: Arc<EnvKeys>,
    pub(super) own: EnvKeys,
}

/// The variables, before their references are filled in.
#[derive(Default)]
pub(crate) struct Variables {
    pub values: BTreeMap<String, Template>,
    /// The variables that were made from `${PORT}`, and that no later key has replaced.
    pub made_from_port: Vec<MadeFromPort>,
    /// The `PORT` that an env file sets, if no later key has replaced it.
    pub port_of_file: Option<String>,
}

pub(crate) struct MadeFromPort {
    pub variable: String,
    pub file: PathBuf,
    pub is_top_level: bool,
    /// The `PORT` that the env files set.
    pub port: Option<u16>,
}

fn is_reserved(name: &str) -> bool {
    name.to_ascii_uppercase().starts_with(RESERVED_PREFIX)
}

impl EnvKeys {
    /// `folder` holds the file.
    pub fn parse(table: &Item<'_>, template: ReadTemplate<'_>, folder: &Path) -> Result<Self> {
        let mut values = BTreeMap::new();
        for item in table.optional("env", Item::entries)?.unwrap_or_default() {
            if item.key.is_empty() || item.key.contains(['=', '\0']) {
                return Err(item.error("a variable's name can't be empty or hold '='"));
            }
            let text = item.scalar()?;
            values.insert(item.key.to_owned(), (template(&item, &text)?, text));
        }
        let files = table.optional("env_file", |item| item.list(|file| EnvFile::parse(file, folder)))?;
        Ok(Self { values, files: files.unwrap_or_default() })
    }

    pub fn parse_top_level(root: &Item<'_>, names: &Names<'_>, folder: &Path) -> Result<Self> {
        let template = |item: &Item<'_>, text: &str| {
            if is_reserved(item.key) {
                Err(item.error(format_args!("names that start with {RESERVED_PREFIX} are Tenure's own")))
            } else if item.key == "env_file" {
                Err(item.error("this key belongs above the first [table] of the file"))
            } else if has_port(text) {
                Err(item.error("[env] is also for commands that have no {port}: name a service, as in {db.port}"))
            } else {
                Template::parse(text, names).map_err(|why| item.error(why))
            }
        };
        Self::parse(root, &template, folder)
    }
}

impl Env {
    pub fn is_empty(&self) -> bool {
        [&*self.top, &self.own].iter().all(|keys| keys.values.is_empty() && keys.files.is_empty())
    }

    /// The values of `[env]` that the entry does not set itself.
    fn inherited(&self) -> impl Iterator<Item = (&String, &(Template, String))> {
        self.top.values.iter().filter(|(name, _)| !self.own.values.contains_key(*name))
    }

    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.inherited().chain(&self.own.values).map(|(_, (template, _))| template)
    }

    pub(super) fn digest_of_own_files(&self) -> Option<Digest> {
        env_file::digest(&self.own.files)
    }

    /// What the top-level keys add to the entry's definition, each under the name that a message gives it. A file
    /// without them adds nothing, so its services keep the digests that an earlier release gave them.
    pub(super) fn top_level_keys(&self) -> Vec<(&'static str, String)> {
        let mut keys = Vec::new();
        let inherited: Vec<_> = self.inherited().map(|(name, (_, text))| format!("{name}\0{text}\0")).collect();
        if !inherited.is_empty() {
            keys.push((TOP_LEVEL_NAMES[0], inherited.concat()));
        }
        if !self.top.files.is_empty() {
            let digest = env_file::digest(&self.top.files);
            keys.push((TOP_LEVEL_NAMES[1], digest.as_ref().map_or("", Digest::as_str).to_owned()));
        }
        keys
    }

    fn fifos(&self) -> impl Iterator<Item = &EnvFile> {
        self.top.files.iter().chain(&self.own.files).filter(|file| file.is_fifo())
    }

    pub fn has_fifo(&self) -> bool {
        self.fifos().next().is_some()
    }

    /// After this, [`Self::read`] does not wait.
    pub fn await_fifos(&self, caller: &Caller, wait: &Wait<'_>) -> Result<()> {
        for file in self.fifos() {
            file.read(caller, wait)?;
        }
        Ok(())
    }

    /// Reads the env files, the top-level ones first, and puts `[env]` and then the entry's `env` over them.
    pub fn read(&self, caller: &Caller, wait: &Wait<'_>) -> Result<Variables> {
        let (mut from_files, mut made_from_port) = (dotenv::Variables::new(), Vec::<MadeFromPort>::new());
        let mut from_top_level = dotenv::Variables::new();
        for (files, is_top_level) in [(&self.top.files, true), (&self.own.files, false)] {
            for file in files {
                let Some(source) = file.read(caller, wait)? else { continue };
                let before = from_files.clone();
                let surprises = dotenv::read(&source, &mut from_files, |name| std::env::var_os(name))?;
                if let Some(line) = surprises.unset {
                    let what = "a ${NAME} in it is not set, and counts as empty; write ${NAME:-} if that is meant";
                    caller.warn(line.describe(what));
                }
                made_from_port.retain(|made| before.get(&made.variable) == from_files.get(&made.variable));
                let port = from_files.get("PORT").and_then(|port| port.parse().ok());
                for variable in surprises.port {
                    made_from_port.push(MadeFromPort { variable, file: source.path.clone(), is_top_level, port });
                }
                if is_top_level {
                    drop_reserved(caller, &mut from_files, &source.path);
                    from_top_level.clone_from(&from_files);
                }
            }
        }
        // The file's number may be the port of another worktree's server.
        from_top_level.remove("PORT");
        let mut port_of_file = from_files.get("PORT").cloned();
        let mut values: BTreeMap<_, _> =
            from_files.into_iter().map(|(name, value)| (name, Template::literal(&value))).collect();
        for (name, (template, text)) in self.inherited().chain(&self.own.values) {
            let is_top_level = !self.own.values.contains_key(name);
            let value = if is_top_level { template.with_variables(&from_top_level) } else { template.clone() };
            values.insert(name.clone(), value);
            let builds_on_files_value = is_top_level && text.contains(&format!("${{{name}}}"));
            if !builds_on_files_value {
                made_from_port.retain(|made| made.variable != *name);
            }
            if name == "PORT" {
                port_of_file = None;
            }
        }
        Ok(Variables { values, made_from_port, port_of_file })
    }
}

fn drop_reserved(caller: &Caller, variables: &mut dotenv::Variables, file: &Path) {
    for name in variables.keys().filter(|name| is_reserved(name)) {
        caller.warn(format!("{}: {name} is ignored, since such names are Tenure's own", file.display()));
    }
    variables.retain(|name, _| !is_reserved(name));
}

/// Whether the file has one of these top-level keys. If it is not TOML, as in a merge conflict, its lines tell.
pub(super) fn has_top_level_key(source: &Source, keys: &[&str]) -> bool {
    let by_parsing = source.with_root(|root| Ok(keys.iter().any(|key| root.get(key).is_some())));
    by_parsing.unwrap_or_else(|_| {
        let lines = source.text.lines().map(str::trim_start);
        let starts_with_key = |text: &str| keys.iter().any(|key| text.starts_with(key));
        lines.clone().any(|line| line.strip_prefix('[').is_some_and(starts_with_key))
            || lines.take_while(|line| !line.starts_with('[')).any(starts_with_key)
    })
}
