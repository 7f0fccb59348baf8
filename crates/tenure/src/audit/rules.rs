//! What `audit` finds, and how it is judged. `docs/reference/audit.md` gives each rule.

use std::str::FromStr;

use serde::Serialize;
use tenure_core::api::config::AcceptedFinding;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::report::Grade;
use tenure_core::model::slice::SliceName;
use tenure_core::model::text::{base_name, printable};

const AGENTS: &[&str] = &["claude", "codex", "gemini", "aider", "opencode", "cursor-agent", "copilot", "qwen"];
const GUARDS: &[&str] = &["earlyoom", "nohang", "oomd", "systemd-oomd"];
const SHELLS: &[&str] = &["sh", "bash", "zsh", "fish", "dash", "ksh", "tcsh", "csh", "nu"];
const INTERPRETERS: &[&str] = &["node", "nodejs", "bun", "deno", "python", "env", "npx", "uvx"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    ScopeWithoutSlice,
    UnitWithoutSlice,
    AncestorOutside,
    RouteToHuman,
    GuardInSlice,
    ShellInSlice,
    SliceWithoutCaps,
    ShimsNotOnPath,
    Degraded,
    Unread,
}

const KINDS: [(Kind, &str); 10] = [
    (Kind::ScopeWithoutSlice, "scope-without-slice"),
    (Kind::UnitWithoutSlice, "unit-without-slice"),
    (Kind::AncestorOutside, "ancestor-outside"),
    (Kind::RouteToHuman, "route-to-human"),
    (Kind::GuardInSlice, "guard-in-slice"),
    (Kind::ShellInSlice, "shell-in-slice"),
    (Kind::SliceWithoutCaps, "slice-without-caps"),
    (Kind::ShimsNotOnPath, "shims-not-on-path"),
    (Kind::Degraded, "degraded"),
    (Kind::Unread, "unread"),
];

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }
}

impl Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.name())
    }
}

impl FromStr for Kind {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        KINDS.iter().find(|(_, name)| *name == text).map(|(kind, _)| *kind).ok_or_else(|| {
            Error::usage(format!("'{}' is not one of {}", printable(text), KINDS.map(|(_, name)| name).join(", ")))
        })
    }
}

/// The worst comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verdict {
    Escape,
    Unknown,
    ByDesign,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(super) struct Finding {
    pub kind: Kind,
    pub subject: String,
    pub verdict: Verdict,
    pub reason: String,
    pub fix: String,
}

impl Verdict {
    pub fn of(self, kind: Kind, subject: impl ToString, reason: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { kind, subject: subject.to_string(), verdict: self, reason: reason.into(), fix: fix.into() }
    }
}

pub(super) fn unread(subject: impl ToString, cause: impl std::fmt::Display, fix: &str) -> Finding {
    Verdict::Unknown.of(Kind::Unread, subject, format!("it can't be read: {cause}"), fix)
}

#[derive(Debug, Serialize)]
pub(super) struct Audit {
    pub verdict: Grade,
    pub findings: Vec<Finding>,
}

/// Whether the user has accepted this finding. A file may be named without its line, and by the end of its path.
fn covers(accepted: &AcceptedFinding<Kind>, finding: &Finding) -> bool {
    let whole = finding.subject.as_str();
    let file = match whole.rsplit_once(':') {
        Some((file, line)) if line.parse::<u32>().is_ok() => file,
        _ => whole,
    };
    let is_named =
        |subject| matches(&accepted.subject, subject) || matches(&format!("*/{}", accepted.subject), subject);
    accepted.kind.is_none_or(|kind| kind == finding.kind) && (is_named(whole) || is_named(file))
}

/// `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

/// What the config adds to the audit.
#[derive(Debug, Clone, Default)]
pub(super) struct Rules {
    pub agents: Vec<String>,
    pub guards: Vec<String>,
    pub accepted: Vec<AcceptedFinding<Kind>>,
    pub killable: Vec<SliceName>,
}

/// A login shell's name starts with a dash.
pub(super) fn is_shell(word: &str) -> bool {
    SHELLS.contains(&base_name(word).trim_start_matches('-'))
}

/// The program that a command line runs, looking through an interpreter to its script.
pub(super) fn program(words: &[String]) -> &str {
    let is_interpreter = |name: &str| {
        is_shell(name) || INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    };
    // The line that a shell is given is many words, where any other argument is one, spaces and all.
    let words: Vec<&str> = match words {
        [shell, flags, line, ..] if is_shell(shell) && flags.starts_with('-') && flags.ends_with('c') => {
            line.split_whitespace().filter(|word| *word != "exec").collect()
        }
        _ => words.iter().map(String::as_str).collect(),
    };
    let mut names = words.into_iter().filter(|word| !word.starts_with('-') && !word.contains('=')).map(base_name);
    let name = names.clone().find(|name| !is_interpreter(name)).or(names.next()).unwrap_or_default();
    let name = name.split_whitespace().next().unwrap_or_default();
    [".js", ".mjs", ".py"].iter().find_map(|extension| name.strip_suffix(extension)).unwrap_or(name)
}

impl Rules {
    pub fn is_agent(&self, words: &[String]) -> bool {
        let name = program(words);
        AGENTS.contains(&name) || self.agents.iter().any(|agent| agent == name)
    }

    pub fn is_guard(&self, words: &[String]) -> bool {
        let name = program(words);
        GUARDS.contains(&name) || self.guards.iter().any(|guard| guard == name)
    }

    pub fn judge(&self, mut findings: Vec<Finding>) -> Audit {
        for finding in findings.iter_mut().filter(|finding| finding.verdict != Verdict::ByDesign) {
            if let Some(acceptance) = self.accepted.iter().find(|acceptance| covers(acceptance, finding)) {
                finding.verdict = Verdict::ByDesign;
                finding.reason = format!("{}; accepted: {}", finding.reason, acceptance.reason);
            }
        }
        findings.sort_by_key(|finding| finding.verdict);
        findings.dedup();
        let verdict = match findings.first().map(|worst| worst.verdict) {
            Some(Verdict::Escape) => Grade::Fail,
            Some(Verdict::Unknown) => Grade::Unknown,
            Some(Verdict::ByDesign) | None => Grade::Pass,
        };
        Audit { verdict, findings }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_own_name() {
        assert!(KINDS.iter().all(|(kind, name)| kind.name() == *name));
    }

    #[test]
    fn an_acceptance_covers_only_what_it_names() {
        let finding = Verdict::Escape.of(Kind::UnitWithoutSlice, "./bin/start.sh:12", "", "");
        let covers = |kind, subject: &str| {
            covers(&AcceptedFinding { kind, subject: subject.into(), reason: "".into() }, &finding)
        };
        assert!(["bin/start.sh", "start.sh:12", "*.sh", "b*/s*t.sh"].iter().all(|subject| covers(None, subject)));
        assert!(!["art.sh", "start.sh:1", "bin", "*x*"].iter().any(|subject| covers(None, subject)));
        assert!(!covers(Some(Kind::ScopeWithoutSlice), "*"));
    }

    #[test]
    fn an_agent_is_known_by_its_program_and_not_by_an_argument() {
        let is_agent = |line: &str| Rules::default().is_agent(&Vec::from_iter(line.split(' ').map(String::from)));
        assert!(
            ["claude -p x", "node --x /lib/codex.js", "python3.12 /bin/aider", "env A=1 gemini"]
                .into_iter()
                .all(is_agent)
        );
        assert!(!["vim claude", "grep codex x", "node app.js claude", "bash"].into_iter().any(is_agent));
        let runs_agent = |line: &str| Rules::default().is_agent(&["sh", "-c", line].map(String::from));
        assert_eq!(["exec /bin/claude --model=x src/app", "tail /var/log/claude"].map(runs_agent), [true, false]);
    }
}
