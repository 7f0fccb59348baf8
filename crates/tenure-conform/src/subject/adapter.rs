//! The adapter file: how to ask one subject for each operation.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::Ability;
use super::template::{Mistake, Template, check_word};

const DEFAULT_PATIENCE: f64 = 15.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adapter {
    pub name: String,
    pub version: Option<Template>,
    patience: Option<Spanned<f64>>,
    #[serde(default)]
    pub env: BTreeMap<String, Spanned<String>>,
    pub setup: Option<Operation>,
    pub task: Task,
    pub record: Option<Record>,
    pub serve: Option<Serve>,
    pub restart: Option<Operation>,
    pub stop: Option<Operation>,
    pub renew: Option<Operation>,
    pub release: Option<Release>,
    pub validate: Option<Operation>,
    pub pinned: Option<Operation>,
    pub list: Option<List>,
    pub agent: Option<Agent>,
    pub export: Option<Export>,
    pub worktree: Option<WorktreeCommands>,
    pub private_ports: Option<PrivatePorts>,
    #[serde(default)]
    pub cleanup: Cleanup,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operation {
    pub command: Template,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub command: Template,
    pub timeout: Option<Template>,
    pub retry: Option<Template>,
    pub key_env: Option<String>,
    /// The command only talks to a daemon, so a signal to it says nothing about the subject.
    #[serde(default)]
    pub client_only: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub command: Template,
    pub outcome: Pointer,
    pub succeeded: Vec<String>,
    pub failed: Vec<String>,
    pub attempts: Option<Pointer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Serve {
    pub command: Template,
    pub ttl: Option<Template>,
    /// The command does not work inside one of the subject's tasks, as in a container.
    #[serde(default)]
    pub outside_tasks: bool,
    pub marker: Option<Marker>,
    pub generation: Option<Pointer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Marker {
    pub env: String,
    pub at: Pointer,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub command: Template,
    pub denied: Vec<i32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List {
    pub command: Template,
    pub session: Pointer,
    pub name: Pointer,
    pub expires: Option<Pointer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub prepare: Template,
    pub command: Template,
    pub report: Template,
    pub briefing: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub command: Template,
    /// These two name attributes of a span.
    pub outcome: String,
    pub attempts: String,
    pub failed: Vec<String>,
}

/// Commands that run in a git worktree, all in one session.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorktreeCommands {
    pub serve: Template,
    pub port_env: String,
    pub sources: Option<Template>,
    pub test: Template,
    pub url_env: String,
    pub refresh: Option<Template>,
    pub fresh: Option<Freshness>,
    pub stop: Template,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Freshness {
    pub command: Template,
    pub at: Pointer,
}

/// Runs a command in a git worktree. The options give that worktree a localhost of its own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrivatePorts {
    pub command: Template,
    pub options: Template,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cleanup {
    pub each_session: Option<Template>,
    pub command: Option<Template>,
    pub leftovers: Option<Template>,
}

/// Where a value is in a command's JSON output (RFC 6901).
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Pointer(String);

impl TryFrom<String> for Pointer {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.is_empty() || text.starts_with('/') {
            Ok(Self(text))
        } else {
            Err(format!("a JSON pointer starts with a slash: \"/{text}\""))
        }
    }
}

impl Pointer {
    pub fn find<'a>(&self, json: &'a serde_json::Value) -> Option<&'a serde_json::Value> {
        json.pointer(&self.0).filter(|value| !value.is_null())
    }

    /// A string as it is, and any other value as JSON.
    pub fn text(&self, json: &serde_json::Value) -> Result<String, String> {
        let value = self.find(json).ok_or_else(|| format!("its output has no {}", self.0))?;
        Ok(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }
}

impl Adapter {
    /// An error reads `LINE: problem`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed = toml::from_str::<Self>(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            (offset, error.message().to_owned())
        });
        let checked = parsed.and_then(|adapter| adapter.check().map(|()| adapter));
        checked.map_err(|(offset, problem)| {
            let line = 1 + text.bytes().take(offset).filter(|&b| b == b'\n').count();
            format!("{line}: {problem}")
        })
    }

    /// How many seconds a command may take before it counts as hung.
    pub fn patience(&self) -> f64 {
        self.patience.as_ref().map_or(DEFAULT_PATIENCE, |seconds| *seconds.get_ref())
    }

    pub fn abilities(&self) -> Vec<Ability> {
        let serve = self.serve.as_ref();
        let worktree = self.worktree.as_ref();
        let offers = [
            (Ability::Timeout, self.task.timeout.is_some()),
            (Ability::Retry, self.task.retry.is_some()),
            (Ability::Key, self.task.key_env.is_some()),
            (Ability::Record, self.record.is_some()),
            (Ability::Serve, serve.is_some()),
            (Ability::Ttl, serve.is_some_and(|s| s.ttl.is_some())),
            (Ability::Marker, serve.is_some_and(|s| s.marker.is_some())),
            (Ability::Stop, self.stop.is_some()),
            (Ability::Renew, self.renew.is_some()),
            (Ability::Release, self.release.is_some()),
            (Ability::Pinned, self.pinned.is_some()),
            (Ability::List, self.list.is_some()),
            (Ability::Export, self.export.is_some()),
            (Ability::Worktree, worktree.is_some()),
            (Ability::Refresh, worktree.is_some_and(|w| w.refresh.is_some())),
            (Ability::Sources, worktree.is_some_and(|w| w.sources.is_some())),
        ];
        let offered = offers.into_iter().filter(|(_, offered)| *offered);
        offered.map(|(ability, _)| ability).collect()
    }

    fn check(&self) -> Result<(), Mistake> {
        if let Some(seconds) = &self.patience
            && !(0.1..=600.0).contains(seconds.get_ref())
        {
            return Err((seconds.span().start, "give 0.1 to 600 seconds".into()));
        }
        for value in self.env.values() {
            check_word(value, &[])?;
        }
        for (template, allowed) in self.templates() {
            if let Some(template) = template {
                template.check(&Vec::from_iter(allowed.split_whitespace()))?;
            }
        }
        let task = &self.task;
        task.command.must_have("command")?;
        if let Some(agent) = &self.agent {
            agent.command.must_have("command")?;
        }
        if task.timeout.is_some() || task.retry.is_some() {
            task.command.must_have("options")?;
        }
        if let Some(serve) = &self.serve {
            serve.command.must_have("command")?;
            if serve.ttl.is_some() {
                serve.command.must_have("options")?;
            }
        }
        if let Some(worktree) = &self.worktree {
            for (command, options) in [(&worktree.serve, &worktree.sources), (&worktree.test, &worktree.refresh)] {
                command.must_have("command")?;
                if options.is_some() {
                    command.must_have("options")?;
                }
            }
        }
        if let Some(private_ports) = &self.private_ports {
            private_ports.command.must_have("command")?;
            private_ports.command.must_have("options")?;
        }
        Ok(())
    }

    /// Each command line, with the placeholders that it may use.
    fn templates(&self) -> [(Option<&Template>, &'static str); 30] {
        fn of(operation: &Option<Operation>) -> Option<&Template> {
            operation.as_ref().map(|operation| &operation.command)
        }
        let (task, serve, cleanup) = (&self.task, self.serve.as_ref(), &self.cleanup);
        let worktree = self.worktree.as_ref();
        [
            (self.version.as_ref(), ""),
            (of(&self.setup), ""),
            (self.agent.as_ref().map(|a| &a.prepare), "client"),
            (self.agent.as_ref().map(|a| &a.command), "session client command"),
            (self.agent.as_ref().map(|a| &a.report), "session"),
            (Some(&task.command), "session name record options command"),
            (task.timeout.as_ref(), "seconds"),
            (task.retry.as_ref(), "attempts retries seconds milliseconds"),
            (self.record.as_ref().map(|r| &r.command), "session name record"),
            (serve.map(|s| &s.command), "session name port options command"),
            (serve.and_then(|s| s.ttl.as_ref()), "seconds"),
            (of(&self.restart), "session name port"),
            (of(&self.stop), "session name"),
            (of(&self.renew), "session name seconds"),
            (self.release.as_ref().map(|r| &r.command), "session port"),
            (of(&self.validate), "session name port generation marker"),
            (of(&self.pinned), "session name port generation"),
            (self.list.as_ref().map(|l| &l.command), ""),
            (self.export.as_ref().map(|e| &e.command), "url"),
            (worktree.map(|w| &w.serve), "session name port options command"),
            (worktree.and_then(|w| w.sources.as_ref()), "glob"),
            (worktree.map(|w| &w.test), "session name record options command"),
            (worktree.and_then(|w| w.refresh.as_ref()), ""),
            (worktree.and_then(|w| w.fresh.as_ref()).map(|f| &f.command), "session name record"),
            (worktree.map(|w| &w.stop), "session name"),
            (self.private_ports.as_ref().map(|p| &p.command), "session name options command"),
            (self.private_ports.as_ref().map(|p| &p.options), ""),
            (cleanup.each_session.as_ref(), "session"),
            (cleanup.command.as_ref(), ""),
            (cleanup.leftovers.as_ref(), ""),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_names_its_line() {
        const START: &str = "name = 'x'\n[task]\n";
        let cases = [
            ("command = ['{command}'", "3: "),
            ("command = 'run'", "3: invalid type"),
            ("command = []", "3: this list is empty"),
            ("command = ['run']", "3: add \"{command}\""),
            ("command = ['{command}']\ntimeout = ['1']", "3: add \"{options}\""),
            ("command = ['{command}',\n  '{prot}']", "4: {prot} has no value"),
            ("command = ['sh', '-c', 'x {command}']", "3: {command} must be"),
            ("command = ['{command}']\ntimout = []", "4: unknown field `timout`"),
            ("command = ['{command}']\n[release]\ncommand = ['x']", "4: missing field"),
            ("command = ['{command}']\n[list]\nname = 'name'", "5: a JSON pointer"),
            ("command = ['{command}']\n[env]\nA = '{port}'", "5: {port} has no value"),
        ];
        for (rest, expected) in cases {
            let error = Adapter::parse(&format!("{START}{rest}")).err().unwrap();
            assert!(error.starts_with(expected), "{rest}: {error}");
        }
    }
}
