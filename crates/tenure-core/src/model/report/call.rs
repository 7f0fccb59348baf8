//! A call of `tenure` itself in a client's line.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::names::Name;
use crate::model::record::{Kind, Record};
use crate::model::text::base_name;

/// The flags that take no value, among those of the verbs that start workloads.
pub const SWITCHES: [&str; 17] = [
    "-q",
    "--quiet",
    "--fail-on-leak",
    "--die-with-parent",
    "--allow-breakaway",
    "--fence",
    "--best-effort",
    "--pull",
    "--pinned",
    "--require-marker",
    "--fresh",
    "--private-ports",
    "--foreground",
    "--strict-port",
    "--reloads",
    "--watch",
    "--json",
];

pub(super) enum Call<'a> {
    /// `run`, `with` or `session run`.
    Task {
        name: Option<Name>,
        labels: BTreeMap<String, String>,
        services: BTreeSet<Name>,
        command: &'a [String],
        cwd: Option<&'a str>,
    },
    /// `serve` or `restart`.
    Service(Name),
    Up,
    Report,
    /// It starts no workload.
    Other,
}

impl<'a> Call<'a> {
    pub fn of(words: &'a [String]) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        if !matches!(base_name(program), "tenure" | "tenure.exe") {
            return None;
        }
        let (mut name, mut labels, mut operands) = (None, BTreeMap::new(), Vec::new());
        let (mut rest, mut cwd) = (arguments, None);
        while let [word, after @ ..] = rest {
            if matches!(operands[..], ["run"] | ["session", "run"] | ["exec", _]) && !word.starts_with('-') {
                break;
            }
            rest = after;
            if word == "--" {
                break;
            }
            if !word.starts_with('-') {
                operands.push(word.as_str());
                continue;
            }
            if matches!(word.as_str(), "-h" | "--help") {
                return Some(Self::Other);
            }
            let (flag, value) = match (word.split_once('='), rest) {
                (Some(pair), _) => pair,
                (None, [value, after @ ..]) if !value.starts_with('-') && !SWITCHES.contains(&word.as_str()) => {
                    rest = after;
                    (word.as_str(), value.as_str())
                }
                (None, _) => continue,
            };
            match (flag, value.split_once('=')) {
                ("--cwd", _) => cwd = Some(value),
                ("--name", _) => name = value.parse().ok(),
                ("--label", Some((key, value))) => {
                    labels.insert(key.into(), value.into());
                }
                _ => {}
            }
        }
        Some(match operands[..] {
            ["run" | "exec", ..] | ["session", "run", ..] => {
                Self::Task { name, labels, services: BTreeSet::new(), command: rest, cwd }
            }
            ["with", ref services @ ..] => {
                let services = services.iter().filter_map(|service| service.parse().ok()).collect();
                Self::Task { name, labels, services, command: rest, cwd }
            }
            ["serve" | "restart", name, ..] => name.parse().map_or(Self::Other, Self::Service),
            ["up", ..] => Self::Up,
            ["report", ..] => Self::Report,
            _ => Self::Other,
        })
    }

    /// Whether this call could have left `record`.
    pub fn may_have_left(&self, record: &Record) -> bool {
        match self {
            Self::Task { name, command, .. } => {
                let is_expanded = command.iter().any(|word| word.contains(['$', '`', '*', '?', '~', '{']));
                let is_comparable = !(is_expanded || record.arguments_omitted || record.shortened);
                let same_command = !is_comparable || record.command == *command;
                record.kind == Kind::Task && same_command && (name.is_none() || record.name == *name)
            }
            Self::Service(name) => record.name.as_ref() == Some(name),
            Self::Up => record.name.is_some(),
            Self::Report | Self::Other => false,
        }
    }
}
