//! One `[services.NAME]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tenure_sys::shell;

use super::item::{Item, suggest};
use super::source::{Location, Source};
use super::template::{Names, Template};
use super::{dotenv, settings};
use crate::api::defaults::Settings;
use crate::model::container::{ContainerSpec, parse_compose_service};
use crate::model::digest::{Digest, Hasher};
use crate::model::error::Result;
use crate::model::glob;
use crate::model::names::Name;
use crate::model::origin::{Config, Tracked};
use crate::model::spec::{MAX_ATTEMPTS, OnExit, Ready, ServiceSpec, Spec};
use crate::model::time::parse_duration;

const KEYS: &[&str] = &[
    "command", "compose", "oneshot", "needs", "cwd", "env", "env_file", "signal", "attempts", "backoff", "slot",
    "sources",
];
const LEASE_KEYS: &[&str] = &["ready", "ready_timeout", "ttl", "port", "strict_port", "restart", "reloads"];

pub(super) fn keys() -> Vec<&'static str> {
    let mut keys = [KEYS, LEASE_KEYS].concat();
    keys.extend(settings::KEYS.iter().filter(|key| !LEASE_KEYS.contains(key)));
    keys
}

/// A service, or a one-shot step.
#[derive(Debug)]
pub struct Definition {
    pub(crate) name: Name,
    pub(crate) needs: Vec<Name>,
    pub(crate) command: Vec<Template>,
    /// The line of a `cmd:` readiness test.
    pub(crate) ready_command: Option<Template>,
    env: BTreeMap<String, Template>,
    env_files: Vec<(PathBuf, Location)>,
    cwd: (PathBuf, Location),
    /// The spec before references are filled in and defaults are applied.
    pub(crate) spec: Spec,
    pub(crate) settings: Settings,
    pub(crate) tracked: Tracked,
    /// Each key that bears on what runs, with those of `[defaults]` that it does not set itself.
    written: BTreeMap<String, String>,
}

impl Definition {
    /// `folder` holds the file.
    pub(super) fn read(table: &Item<'_>, defaults: Option<Item<'_>>, names: &Names<'_>, folder: &Path) -> Result<Self> {
        table.check_keys(&keys())?;
        let name: Name = table.key.parse().map_err(|why| table.error(why))?;
        let is_step = table.optional("oneshot", Item::boolean)?.unwrap_or(false);
        if is_step && let Some(item) = LEASE_KEYS.iter().find_map(|key| table.get(key)) {
            return Err(item.error("this key is for a service that runs on, not for a one-shot step"));
        }
        let template = |item: &Item<'_>, text: &str| {
            if is_step && text.replace("${port}", "").contains("{port}") {
                return Err(item.error("a one-shot step has no {port}: name a service, as in {db.port}"));
            }
            Template::parse(text, names).map_err(|why| item.error(why))
        };
        let path = |item: &Item<'_>| Ok((folder.join(item.text()?), item.location()));

        let command = table.optional("command", |item| command(item, &template))?;
        let container = table.optional("compose", |item| match command {
            Some(_) => Err(item.error("the Compose file says what to run: leave out `command`")),
            None => item.parse(parse_compose_service).map(ContainerSpec::Compose),
        })?;
        let command = match command {
            Some(command) => command,
            None if container.is_some() => Vec::new(),
            None => return Err(table.error("there is no `command` or `compose`")),
        };
        let tracked = Tracked {
            sources: table.optional("sources", sources)?,
            root: Some(folder.into()),
            reloads: table.optional("reloads", Item::boolean)?.unwrap_or(false),
        };
        let default = Spec::new(command.iter().map(|word| word.fill(|_| None).into()).collect());
        let spec = Spec {
            name: Some(name.clone()),
            on_exit: if is_step { OnExit::Kill } else { OnExit::Wait },
            signal: table.optional("signal", |item| item.quantity(str::parse))?.unwrap_or(default.signal),
            attempts: table.optional("attempts", |item| item.integer(1..=MAX_ATTEMPTS))?.unwrap_or(default.attempts),
            backoff: table.optional("backoff", |item| item.quantity(parse_duration))?.unwrap_or(default.backoff),
            slot: table.optional("slot", |item| item.parse(str::parse))?,
            service: if is_step { None } else { Some(service_spec(table, tracked.clone())?) },
            container,
            ..default
        };
        let ready_command = match spec.service.as_ref().map(|service| &service.ready) {
            Some(Ready::Command(line)) => table.optional("ready", |item| template(item, line))?,
            _ => None,
        };
        Ok(Self {
            name,
            needs: table.optional("needs", |item| item.list(|need| needed(need, names)))?.unwrap_or_default(),
            command,
            ready_command,
            env: table.optional("env", |item| env(item, &template))?.unwrap_or_default(),
            env_files: table.optional("env_file", |item| item.list(path))?.unwrap_or_default(),
            cwd: table.optional("cwd", path)?.unwrap_or_else(|| (folder.into(), table.location())),
            spec,
            settings: settings::read(table)?,
            tracked,
            written: written(table, defaults, is_step)?,
        })
    }

    /// Salted digests of the entry's keys and of its env files as they are now. They give no value away.
    pub(crate) fn config(&self, salt: u64) -> Config {
        let mut keys = BTreeMap::new();
        for (key, value) in &self.written {
            let mut hasher = Hasher::default();
            hasher.add_field(salt.to_le_bytes());
            hasher.add_field(value);
            if key == "env_file" {
                hasher.add_field(self.digest_of_env_files().as_ref().map_or("", Digest::as_str));
            }
            keys.insert(key.clone(), hasher.finish());
        }
        Config { salt, keys }
    }

    /// The caller's own variables must not count, since each caller has others. `None` if the files can't be read.
    fn digest_of_env_files(&self) -> Option<Digest> {
        let mut hasher = Hasher::default();
        let mut variables = dotenv::Variables::new();
        for (path, _) in &self.env_files {
            let source = Source::read(path).ok()?;
            // A default that no caller has needed yet may be malformed. Every edit of such a file counts.
            if dotenv::read_for_comparison(&source, &mut variables).is_err() {
                hasher.add_field(&source.text);
            }
        }
        for (name, value) in &variables {
            hasher.add_field(name);
            hasher.add_field(value);
        }
        Some(hasher.finish())
    }

    pub(crate) fn is_step(&self) -> bool {
        self.spec.service.is_none()
    }

    /// The services whose addresses it is given.
    pub(crate) fn references(&self) -> impl Iterator<Item = &Name> {
        self.command.iter().chain(&self.ready_command).chain(self.env.values()).flat_map(Template::references)
    }

    pub(crate) fn folder(&self) -> Result<PathBuf> {
        let (path, location) = &self.cwd;
        // The `.` makes a file fail too.
        let resolved = path.join(".").metadata().and_then(|_| path.canonicalize());
        resolved.map_err(|why| {
            location.error(format_args!("cannot use the folder {}: {why}", path.display())).caused_by(why)
        })
    }

    /// Reads its `env_file`s, and puts `env` over them.
    pub(crate) fn variables(&self, warn: impl Fn(String)) -> Result<BTreeMap<String, Template>> {
        let mut variables = dotenv::Variables::new();
        let mut uses_port = None;
        for (path, location) in &self.env_files {
            let source = Source::read(path).map_err(|why| location.error(why))?;
            let surprises = dotenv::read(&source, &mut variables, |name| std::env::var_os(name))?;
            if let Some(line) = surprises.unset {
                warn(
                    line.describe("a ${NAME} in it is not set, and counts as empty; write ${NAME:-} if that is meant"),
                );
            }
            if let Some(key) = surprises.port.into_iter().find(|key| !self.env.contains_key(key)) {
                uses_port = Some((key, path));
            }
        }
        if let (Some(service), Some((key, path))) = (&self.spec.service, uses_port)
            && service.port.is_none_or(|port| variables.get("PORT") != Some(&port.to_string()))
        {
            let (name, file) = (&self.name, path.display());
            warn(format!(
                "{file} makes {key} from ${{PORT}}, but {name} gets another port; set {key} in its `env`, with {{port}}"
            ));
        }
        let from_files = variables.into_iter().map(|(name, value)| (name, Template::literal(&value)));
        Ok(from_files.chain(self.env.clone()).collect())
    }
}

type ReadTemplate<'a> = &'a dyn Fn(&Item<'_>, &str) -> Result<Template>;

fn command(item: &Item<'_>, template: ReadTemplate<'_>) -> Result<Vec<Template>> {
    let words = if item.is_array() {
        item.list(|word| template(word, &word.word()?))?
    } else {
        vec![template(item, item.text()?)?]
    };
    if words.first().is_none_or(|first| first.fill(|_| None).trim().is_empty()) {
        return Err(item.error("the command is empty"));
    }
    if item.is_array() {
        return Ok(words);
    }
    Ok(shell::WORDS.into_iter().map(Template::literal).chain(words).collect())
}

fn env(table: &Item<'_>, template: ReadTemplate<'_>) -> Result<BTreeMap<String, Template>> {
    let mut variables = BTreeMap::new();
    for item in table.entries()? {
        if item.key.is_empty() || item.key.contains(['=', '\0']) {
            return Err(item.error("a variable's name can't be empty or hold '='"));
        }
        variables.insert(item.key.to_owned(), template(&item, &item.scalar()?)?);
    }
    Ok(variables)
}

fn needed(item: &Item<'_>, names: &Names<'_>) -> Result<Name> {
    let (name, known) = (item.text()?, [&names.services[..], &names.steps].concat());
    if !known.contains(&name) {
        return Err(item.error(format_args!("there is no service '{name}'; {}", suggest(name, &known))));
    }
    item.parse(str::parse)
}

fn sources(item: &Item<'_>) -> Result<Vec<String>> {
    let globs = item.list(|glob| glob.parse(glob::check))?;
    glob::check_all(&globs).map_err(|why| item.error(why))?;
    Ok(globs)
}

fn written(table: &Item<'_>, defaults: Option<Item<'_>>, is_step: bool) -> Result<BTreeMap<String, String>> {
    let mut written = BTreeMap::new();
    for item in defaults.as_ref().map(Item::entries).transpose()?.unwrap_or_default() {
        // A default timeout does not apply to a service, and a step has no lease.
        if item.key != if is_step { "ttl" } else { "timeout" } {
            written.insert(item.key.to_owned(), item.canonical()?);
        }
    }
    for item in table.entries()?.iter().filter(|item| item.key != "needs") {
        written.insert(item.key.to_owned(), item.canonical()?);
    }
    Ok(written)
}

fn service_spec(table: &Item<'_>, tracked: Tracked) -> Result<ServiceSpec> {
    let default = ServiceSpec::default();
    let port = table.optional("port", |item| item.integer(1..=u16::MAX.into()))?.map(|port| port as u16);
    let strict_port = table.optional("strict_port", |item| {
        let is_strict = item.boolean()?;
        if is_strict && port.is_none() { Err(item.error("it needs a `port`")) } else { Ok(is_strict) }
    })?;
    let ready_timeout = table.optional("ready_timeout", |item| item.quantity(parse_duration))?;
    Ok(ServiceSpec {
        foreground: false,
        // The entry's own `ttl` is among its settings.
        ttl: default.ttl,
        port,
        strict_port: strict_port.unwrap_or(default.strict_port),
        ready: table.optional("ready", |item| item.parse(str::parse))?.unwrap_or(default.ready),
        ready_timeout: ready_timeout.or(default.ready_timeout).filter(|timeout| !timeout.is_zero()),
        restart: table.optional("restart", |item| item.parse(str::parse))?.unwrap_or(default.restart),
        tracked,
    })
}
