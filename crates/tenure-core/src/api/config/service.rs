//! One `[services.NAME]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenure_sys::shell;

use super::env::{Env, EnvKeys, ReadTemplate};
use super::fifo::Wait;
use super::item::{Item, suggest};
use super::settings;
use super::source::Location;
use super::template::{Names, Template};
use crate::api::defaults::Settings;
use crate::model::container::{ContainerSpec, parse_compose_service};
use crate::model::digest::{Digest, Hasher};
use crate::model::error::Result;
use crate::model::glob;
use crate::model::names::Name;
use crate::model::origin::{Config, Tracked};
use crate::model::spec::{MAX_ATTEMPTS, OnExit, Ready, ServiceSpec, Spec, parse_health};
use crate::model::text::has_port;
use crate::model::time::parse_duration;

const KEYS: &[&str] = &[
    "command", "compose", "oneshot", "needs", "cwd", "env", "env_file", "signal", "attempts", "backoff", "slot",
    "sources",
];
const LEASE_KEYS: &[&str] =
    &["ready", "ready_timeout", "ttl", "port", "strict_port", "restart", "reloads", "url", "health", "watch"];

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
    /// The line of a `cmd:` health test.
    pub(crate) health_command: Option<Template>,
    pub(crate) env: Env,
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
    pub(super) fn read(
        table: &Item<'_>,
        defaults: Option<Item<'_>>,
        top: &Arc<EnvKeys>,
        names: &Names<'_>,
        folder: &Path,
    ) -> Result<Self> {
        table.check_keys(&keys())?;
        let name: Name = table.key.parse().map_err(|why| table.error(why))?;
        let is_step = table.optional("oneshot", Item::boolean)?.unwrap_or(false);
        if is_step && let Some(item) = LEASE_KEYS.iter().find_map(|key| table.get(key)) {
            return Err(item.error("this key is for a service that runs on, not for a one-shot step"));
        }
        let template = |item: &Item<'_>, text: &str| {
            if is_step && has_port(text) {
                return Err(item.error("a one-shot step has no {port}: name a service, as in {db.port}"));
            }
            Template::parse(text, names).map_err(|why| item.error(why))
        };
        let path = |item: &Item<'_>| Ok((folder.join(item.text()?), item.location()));

        let command = table.optional("command", |item| command(item, &template, names))?;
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
            Some(Ready::Command(line)) => table.optional("ready", |item| shell_line(item, line, &template, names))?,
            _ => None,
        };
        let health_command = match spec.service.as_ref().and_then(|service| service.health.as_ref()) {
            Some(Ready::Command(line)) => table.optional("health", |item| shell_line(item, line, &template, names))?,
            _ => None,
        };
        let mut definition = Self {
            name,
            needs: table.optional("needs", |item| item.list(|need| needed(need, names)))?.unwrap_or_default(),
            command,
            ready_command,
            health_command,
            env: Env { top: top.clone(), own: EnvKeys::parse(table, &template, folder)? },
            cwd: table.optional("cwd", path)?.unwrap_or_else(|| (folder.into(), table.location())),
            spec,
            settings: settings::read(table)?,
            tracked,
            written: written(table, defaults, is_step)?,
        };
        // The `url` of another service is as much a part of this one's definition as the reference to it.
        let mut urls = Vec::new();
        for other in definition.templates().flat_map(Template::url_references) {
            if *other != definition.name
                && let Some(url) = names.urls.get(other.as_str())
            {
                urls.push((format!("the url of {other}"), url.to_text()));
            }
        }
        definition.written.extend(urls);
        Ok(definition)
    }

    /// Salted digests of the entry's keys and of its env files as they are now. They give no value away.
    pub(crate) fn config(&self, salt: u64) -> Config {
        let mut keys = BTreeMap::new();
        let top_level = self.env.top_level_keys();
        let written = self.written.iter().map(|(key, value)| (key.as_str(), value));
        for (key, value) in written.chain(top_level.iter().map(|(key, value)| (*key, value))) {
            let mut hasher = Hasher::default();
            hasher.add_field(salt.to_le_bytes());
            hasher.add_field(value);
            if key == "env_file" {
                hasher.add_field(self.env.digest_of_own_files().as_ref().map_or("", Digest::as_str));
            }
            keys.insert(key.to_owned(), hasher.finish());
        }
        Config { salt, keys }
    }

    /// Makes text from outside the file a part of the definition. `name` is what a message calls it.
    pub(super) fn depend_on(&mut self, name: &str, text: String) {
        self.written.insert(name.into(), text);
    }

    pub(crate) fn is_step(&self) -> bool {
        self.spec.service.is_none()
    }

    /// The services whose addresses it is given.
    pub(crate) fn references(&self) -> impl Iterator<Item = &Name> {
        self.templates().flat_map(Template::references)
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.command.iter().chain(&self.ready_command).chain(&self.health_command).chain(self.env.templates())
    }

    pub(crate) fn folder(&self) -> Result<PathBuf> {
        let (path, location) = &self.cwd;
        // The `.` makes a file fail too.
        let resolved = path.join(".").metadata().and_then(|_| path.canonicalize());
        resolved.map_err(|why| {
            location.error(format_args!("cannot use the folder {}: {why}", path.display())).caused_by(why)
        })
    }

    /// The writer of a FIFO may take as long as the entry's own start.
    pub(crate) fn wait<'a>(&self, is_cancelled: &'a dyn Fn() -> bool) -> Wait<'a> {
        let timeout = self.spec.service.as_ref().map_or(Wait::default().timeout, |service| service.ready_timeout);
        Wait { timeout, is_cancelled }
    }
}

fn shell_line(item: &Item<'_>, text: &str, template: ReadTemplate<'_>, names: &Names<'_>) -> Result<Template> {
    let line = template(item, text)?;
    line.check_for_shell(names).map_err(|why| item.error(why))?;
    Ok(line)
}

fn command(item: &Item<'_>, template: ReadTemplate<'_>, names: &Names<'_>) -> Result<Vec<Template>> {
    let words = if item.is_array() {
        item.list(|word| template(word, &word.word()?))?
    } else {
        vec![shell_line(item, item.text()?, template, names)?]
    };
    if words.first().is_none_or(|first| first.fill(|_| None).trim().is_empty()) {
        return Err(item.error("the command is empty"));
    }
    if item.is_array() {
        return Ok(words);
    }
    Ok(shell::WORDS.into_iter().map(Template::literal).chain(words).collect())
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
    // A default timeout does not apply to a service, and a step has no lease.
    let unused_default = if is_step { "ttl" } else { "timeout" };
    for item in defaults.as_ref().map(Item::entries).transpose()?.unwrap_or_default() {
        if item.key != unused_default {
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
    let port = table.optional("port", Item::port)?;
    let strict_port = table.optional("strict_port", |item| {
        let is_strict = item.boolean()?;
        if is_strict && port.is_none() { Err(item.error("it needs a `port`")) } else { Ok(is_strict) }
    })?;
    let ready_timeout = table.optional("ready_timeout", |item| item.quantity(parse_duration))?;
    let watch = table.optional("watch", |item| match item.boolean()? {
        true if tracked.sources.as_ref().is_none_or(Vec::is_empty) => Err(item.error("it needs `sources` to watch")),
        is_watched => Ok(is_watched),
    })?;
    Ok(ServiceSpec {
        foreground: false,
        // The entry's own `ttl` is among its settings.
        ttl: default.ttl,
        port,
        strict_port: strict_port.unwrap_or(default.strict_port),
        ready: table.optional("ready", |item| item.parse(str::parse))?.unwrap_or(default.ready),
        ready_timeout: ready_timeout.or(default.ready_timeout).filter(|timeout| !timeout.is_zero()),
        restart: table.optional("restart", |item| item.parse(str::parse))?.unwrap_or(default.restart),
        health: table.optional("health", |item| item.parse(parse_health))?.flatten(),
        watch: watch.unwrap_or(default.watch),
        tracked,
        url: table.optional("url", |item| item.parse(str::parse))?,
    })
}
