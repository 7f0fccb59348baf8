//! A `package.json`, and the package manager that runs its scripts.

use std::path::Path;

use serde_json::Value;

use super::entry::{self, Ports};
use super::outline::{Entry, Kind, Runs};
use super::program::{self, PACKAGE_MANAGERS, Program, Scripts};
use super::{PACKAGE, folders_from};
use crate::api::config::item::hint_for;
use crate::api::config::source::Source;
use crate::model::error::{Error, Result};
use crate::model::names::Name;
use crate::model::shell;

/// npm's comes last, because a stray `npm install` leaves one beside another manager's.
const LOCK_FILES: [(&str, &str); 6] = [
    ("pnpm-lock.yaml", "pnpm"),
    ("pnpm-workspace.yaml", "pnpm"),
    ("bun.lock", "bun"),
    ("bun.lockb", "bun"),
    ("yarn.lock", "yarn"),
    ("package-lock.json", "npm"),
];
const SERVER_PACKAGES: [&str; 10] = [
    "@hapi/hapi",
    "@nestjs/core",
    "@react-router/dev",
    "@remix-run/dev",
    "elysia",
    "express",
    "fastify",
    "hono",
    "koa",
    "nuxt",
];

#[derive(Debug)]
pub(super) struct Package(Value);

impl Package {
    /// `None` if the folder has none.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(PACKAGE);
        if path.exists() { Self::parse(&Source::read(&path)?).map(Some) } else { Ok(None) }
    }

    pub fn parse(source: &Source) -> Result<Self> {
        match serde_json::from_str(&source.text) {
            Ok(value @ Value::Object(_)) => Ok(Self(value)),
            Ok(_) => Err(source.location(0, "").error("expected an object, in { }")),
            Err(why) => Err(syntax_error(source, &why)),
        }
    }

    /// Like npm, it passes over a script that is not a string.
    pub fn script(&self, name: &str) -> Option<&str> {
        self.0["scripts"][name].as_str().filter(|script| !script.trim().is_empty())
    }

    /// The name and the text of each script.
    pub fn scripts(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.0["scripts"].as_object().into_iter().flatten();
        all.filter_map(|(name, script)| Some((name.as_str(), script.as_str()?)))
    }

    /// Yarn also takes them in an object.
    pub fn workspaces(&self) -> Vec<String> {
        let listed = self.0["workspaces"].as_array().or(self.0["workspaces"]["packages"].as_array());
        listed.into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect()
    }

    pub(super) fn declared_manager(&self) -> Option<&'static str> {
        let declared = self.0["packageManager"].as_str().or(self.0["devEngines"]["packageManager"]["name"].as_str())?;
        PACKAGE_MANAGERS.into_iter().find(|name| declared.split('@').next() == Some(name))
    }

    /// Whether its `dev` script calls another script, which may well be that of a package of its workspace.
    pub fn calls_a_manager(&self) -> bool {
        let commands = shell::commands(self.script("dev").unwrap_or_default());
        commands.iter().any(|command| command.program() == "cd" || PACKAGE_MANAGERS.contains(&command.program()))
    }

    /// Whether a `dev` script that is not recognised is likely to listen.
    pub fn looks_like_a_server(&self) -> bool {
        let depends_on =
            |name: &str| ["dependencies", "devDependencies"].iter().any(|key| !self.0[key][name].is_null());
        SERVER_PACKAGES.into_iter().any(depends_on)
            || !self.0["dependencies"]["next"].is_null()
            || self.script("dev").is_some_and(entry::mentions_port)
    }
}

fn syntax_error(source: &Source, why: &serde_json::Error) -> Error {
    let (file, number, message) = (source.path.display(), why.line().max(1), why.to_string());
    let cause = message.split(" at line ").next().unwrap_or(&message);
    let line = source.text.lines().nth(number - 1).unwrap_or_default().trim();
    let hint = if line.starts_with("//") || line.starts_with("/*") { "; JSON has no comments" } else { hint_for(line) };
    Error::usage(format!("{file}:{number}: this is not valid JSON: {cause}, at column {}{hint}", why.column()))
}

/// A workspace names its manager at the root, so the search goes upwards.
pub(super) fn manager_of(folder: &Path) -> &'static str {
    for folder in folders_from(folder) {
        let declared = Package::read(folder).ok().flatten().and_then(|package| package.declared_manager());
        let locked = || LOCK_FILES.iter().find(|(file, _)| folder.join(file).exists()).map(|(_, manager)| *manager);
        if let Some(manager) = declared.or_else(locked) {
            return manager;
        }
    }
    "npm"
}

/// The service that runs a `dev` script, and what that script runs. `kind` counts where the script does not tell.
pub(super) fn dev_entry(name: Name, manager: &str, scripts: Scripts<'_>, kind: Kind) -> (Entry, Program) {
    let line = format!("{manager} run dev");
    let program = program::of_line(&line, scripts);
    let mut entry = entry::of_line(name, &line, &program, kind, Ports::Offered);
    if program == Program::Several && cfg!(unix) {
        entry.runs = Runs::Command(format!("env -u PORT {line}"));
        entry.comments.push("It starts several programs, which can't all take one $PORT. Give each a table.".into());
    }
    (entry, program)
}
