//! Calls of `systemd-run` in source text, and whether each names a slice. Nothing is ever run.

mod code;
mod shell;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::HashSet;

use tenure_core::model::shell::script::UNKNOWN;
use tenure_core::model::slice::SliceName;
use tenure_core::model::text::base_name;

use super::rules::{Finding, Kind, Rules, Verdict, is_shell};

const RUNNER: &str = "systemd-run";
/// The options of `systemd-run` whose value may be the next word.
const WITH_VALUE: &[&str] = &[
    "p",
    "u",
    "E",
    "H",
    "M",
    "C",
    "unit",
    "property",
    "description",
    "slice",
    "service-type",
    "uid",
    "gid",
    "nice",
    "working-directory",
    "setenv",
    "host",
    "machine",
    "capsule",
    "path-property",
    "socket-property",
    "timer-property",
    "on-active",
    "on-boot",
    "on-startup",
    "on-unit-active",
    "on-unit-inactive",
    "on-calendar",
    "job-mode",
    "background",
    "expand-environment",
    "json",
];
const MENTIONING: &[&str] =
    &["echo", "printf", "which", "type", "hash", "man", "grep", "test", "[", "[[", "for", "case"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Language {
    Shell,
    JavaScript,
    Python,
}

impl Language {
    pub fn of_name(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1 {
            "sh" | "bash" | "zsh" | "ksh" | "bashrc" | "zshrc" | "profile" | "bash_profile" | "envrc" => {
                Some(Self::Shell)
            }
            "js" | "mjs" | "cjs" | "ts" | "mts" | "cts" => Some(Self::JavaScript),
            "py" => Some(Self::Python),
            _ => None,
        }
    }

    pub fn of_first_line(line: &str) -> Option<Self> {
        line.trim_start_matches('\u{feff}').strip_prefix("#!")?.split_whitespace().map(base_name).find_map(|name| {
            match name {
                "node" | "nodejs" | "bun" | "deno" | "tsx" | "zx" => Some(Self::JavaScript),
                _ if name.starts_with("python") || name == "uv" => Some(Self::Python),
                _ => is_shell(name).then_some(Self::Shell),
            }
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct Command {
    line: usize,
    pub words: Vec<String>,
    /// It is put in a variable, where more may be added to it.
    stored: bool,
    /// It has no words, and stands for a line that names the runner in a script that could not be parsed.
    unread: bool,
}

pub(super) fn commands(text: &str, language: Language) -> Vec<Command> {
    match language {
        Language::Shell => shell::commands(text, 1),
        _ => code::commands(text, language),
    }
}

pub(super) fn judge(path: &str, text: &str, language: Language, rules: &Rules) -> Vec<Finding> {
    let mut findings = Vec::new();
    let names_a_slice = text.contains("--slice") || text.contains("Slice");
    if !names_a_slice && let Some((before, _)) = text.split_once("StartTransientUnit") {
        let subject = format!("{path}:{}", before.matches('\n').count() + 1);
        let reason = "it asks systemd for a unit directly, and the file names no slice";
        findings.push(Verdict::Unknown.of(Kind::ScopeWithoutSlice, subject, reason, "pass the Slice property"));
    }
    let commands = if text.contains(RUNNER) { commands(text, language) } else { Vec::new() };
    for command in &commands {
        let Some(call) = arguments(&command.words).and_then(Call::read) else { continue };
        let kind = if call.is_scope { Kind::ScopeWithoutSlice } else { Kind::UnitWithoutSlice };
        let subject = format!("{path}:{}", command.line);
        let may_be_unset = || {
            let reason = "the slice that systemd-run is given may be unset here";
            let fix = "write --slice=agent, or give the variable a default, as in ${SLICE:-agent}";
            Verdict::Unknown.of(kind, &subject, reason, fix)
        };
        let finding = match &call.slice {
            Some(slice) if is_human(slice) && !call.is_for_a_person() => {
                let reason = "systemd-run starts this in the slice for people's terminals, which nothing caps or kills";
                Some(Verdict::Escape.of(Kind::RouteToHuman, &subject, reason, "use --slice=agent or --slice=build"))
            }
            Some(slice) if !is_blank(slice) => None,
            _ if needs_no_slice(call.command, rules) => None,
            Some(slice) if slice.contains(UNKNOWN) => Some(may_be_unset()),
            _ if call.may_hide_options || (command.stored && names_a_slice) => Some(may_be_unset()),
            _ => {
                let reason = "systemd-run is given no slice, so its command leaves the caller's slice and caps";
                Some(Verdict::Escape.of(kind, &subject, reason, "add --slice=agent, or use `tenure run --slice agent`"))
            }
        };
        findings.extend(finding);
    }
    let mut judged: HashSet<String> = findings.iter().map(|finding| finding.subject.clone()).collect();
    for command in commands.iter().filter(|command| command.unread) {
        let subject = format!("{path}:{}", command.line);
        if judged.insert(subject.clone()) {
            let reason = "this line names systemd-run, in a script that is no valid Bash or is too large to parse";
            let fix =
                "check the script with `bash -n`, move the call to a script of its own, or accept this in the config";
            findings.push(Verdict::Unknown.of(Kind::Unread, subject, reason, fix));
        }
    }
    findings
}

/// Whether no part of the slice's name is known, so that it may be empty at run time.
fn is_blank(slice: &str) -> bool {
    slice.trim_end_matches(".slice").chars().all(|c| c == UNKNOWN)
}

pub(super) fn is_human(slice: &str) -> bool {
    slice.replace(UNKNOWN, "x").parse::<SliceName>().is_ok_and(|slice| slice.is_human())
}

pub(super) fn after_dashes(words: &[String]) -> &[String] {
    words.iter().position(|word| word == "--").map_or(&[], |dashes| &words[dashes + 1..])
}

/// Whether the command may run outside the slices. A guard may, and so may Tenure when it puts the work in a slice
/// itself.
pub(super) fn needs_no_slice(words: &[String], rules: &Rules) -> bool {
    match words {
        [first, verb, rest @ ..] if base_name(first) == "tenure" && !verb.contains(UNKNOWN) => {
            let mut options = rest.iter().take_while(|word| *word != "--");
            let starts_work =
                ["run", "session", "serve", "with", "exec", "up"].contains(&verb.as_str()) || verb.starts_with('-');
            !starts_work || options.any(|word| word.starts_with("--slice"))
        }
        _ => rules.is_guard(words),
    }
}

/// The arguments of `systemd-run`, if these words run it and do not just speak of it.
fn arguments(words: &[String]) -> Option<&[String]> {
    let at = words.iter().position(|word| base_name(word) == RUNNER)?;
    let (before, after) = (&words[..at], &words[at + 1..]);
    let is_mention = before.iter().any(|word| MENTIONING.contains(&word.as_str()))
        || before.windows(2).any(|pair| pair[0] == "command" && pair[1].starts_with('-'));
    let is_called = before.last().is_none_or(|word| ["exec", "sudo"].contains(&word.as_str()));
    if is_mention {
        return None;
    }
    let first = after.first()?;
    (is_called || first.starts_with(['-', UNKNOWN])).then_some(after)
}

#[derive(Default)]
struct Call<'a> {
    is_scope: bool,
    slice: Option<String>,
    may_hide_options: bool,
    command: &'a [String],
}

impl<'a> Call<'a> {
    /// `None` if it starts nothing.
    fn read(words: &'a [String]) -> Option<Self> {
        let (mut call, mut rest) = (Self::default(), words);
        while let [word, after @ ..] = rest {
            let (name, attached) = match (word.strip_prefix("--"), word.strip_prefix('-')) {
                (Some(""), _) => return Some(Self { command: after, ..call }),
                (Some(long), _) => long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value))),
                (_, Some(letters)) => match letters.find(['p', 'u', 'E', 'H', 'M', 'C']) {
                    Some(at) => (&letters[at..=at], Some(&letters[at + 1..]).filter(|value| !value.is_empty())),
                    None => (letters, None),
                },
                // After the options, a last unknown word such as "$@" is taken for the command.
                _ if word.chars().all(|c| c == UNKNOWN) && (!after.is_empty() || words.len() == 1) => (&**word, None),
                _ => break,
            };
            let takes_next = attached.is_none() && WITH_VALUE.contains(&name);
            let value = if takes_next { after.first().map(String::as_str) } else { attached };
            let value = value.unwrap_or_default();
            rest = after.get(usize::from(takes_next)..).unwrap_or_default();
            match name {
                "help" | "h" | "version" => return None,
                "scope" => call.is_scope = true,
                "slice" => call.slice = Some(value.into()),
                "slice-inherit" => _ = call.slice.get_or_insert("inherited".into()),
                "p" | "property" if value.starts_with("Slice=") => call.slice = Some(value["Slice=".len()..].into()),
                "p" | "property" => call.may_hide_options |= value.starts_with(UNKNOWN),
                _ => call.may_hide_options |= name.contains(UNKNOWN),
            }
        }
        Some(Self { command: rest, ..call })
    }

    /// A shell with nothing to run is how a person's terminal joins its slice.
    fn is_for_a_person(&self) -> bool {
        self.command.split_first().is_none_or(|(first, rest)| {
            is_shell(first) && rest.iter().all(|word| word.starts_with('-') && word != "-c")
        })
    }
}
