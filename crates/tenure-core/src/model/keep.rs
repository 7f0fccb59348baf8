//! Keep rules: which descendants are leased instead of ended.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::lease::{DEFAULT_TTL, parse_ttl};
use super::names::Name;
use super::text::{base_name, printable};

const DAEMONS: &str = "@daemons";
/// The kernel cuts a process's name to this many bytes.
const SHORT_NAME: usize = 15;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeepRule {
    program: String,
    ttl: Option<Duration>,
}

/// What is known of a running descendant.
#[derive(Debug, Default)]
pub struct Running {
    pub short_name: String,
    pub executable: String,
    pub arguments: Vec<String>,
    /// Whether it has left the command's process group, as a daemon does and a client does not.
    pub detached: bool,
}

/// The lease that a rule gives.
#[derive(Debug, Clone, PartialEq)]
pub struct Keep {
    pub name: Name,
    pub ttl: Option<Duration>,
    pub shared: bool,
}

impl Keep {
    /// The lease of all that a task leaves with `--on-exit session`.
    pub(crate) fn rest() -> Self {
        Self { name: Name::for_program("background"), ttl: Some(DEFAULT_TTL), shared: false }
    }
}

impl KeepRule {
    pub fn daemons() -> Self {
        Self { program: DAEMONS.into(), ttl: Some(DEFAULT_TTL) }
    }

    pub fn apply(&self, process: &Running) -> Option<Keep> {
        let shared = self.program == DAEMONS;
        let name = if shared {
            daemon_name(process)?
        } else if process.runs(&self.program) {
            self.program.as_str()
        } else {
            return None;
        };
        Some(Keep { name: Name::for_program(name), ttl: self.ttl, shared })
    }
}

/// A list of rules divided by commas; `none` is the empty list.
pub fn parse_rules(text: &str) -> Result<Vec<KeepRule>> {
    if text == "none" { Ok(Vec::new()) } else { text.split(',').map(|rule| rule.trim().parse()).collect() }
}

impl FromStr for KeepRule {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let (program, ttl) = match text.rsplit_once('=') {
            Some((program, ttl)) => (program, parse_ttl(ttl)?),
            None => (text, Some(DEFAULT_TTL)),
        };
        if program.is_empty() || (program.starts_with('@') && program != DAEMONS) {
            return Err(Error::usage(format!(
                "'{}' is not a keep rule: use PROGRAM, PROGRAM=TTL or {DAEMONS}",
                printable(text)
            )));
        }
        Ok(Self { program: program.into(), ttl })
    }
}

impl Running {
    fn runs(&self, program: &str) -> bool {
        let is = |path: &str| path == program || base_name(path) == program;
        // A script is named by the kernel after its file, which its interpreter has as an argument.
        let script = self.arguments.iter().skip(1).take(2).any(|argument| {
            let file = base_name(argument).as_bytes();
            is(argument) && file[..file.len().min(SHORT_NAME)] == *self.short_name.as_bytes()
        });
        is(&self.executable)
            || self.arguments.first().is_some_and(|first| is(first))
            || self.short_name == program
            || script
    }

    fn has_argument(&self, wanted: &str) -> bool {
        self.arguments.iter().any(|argument| argument == wanted)
    }
}

/// The programs that one session starts and others come to use. Their clients are not matched.
fn daemon_name(process: &Running) -> Option<&'static str> {
    let title = process.arguments.first().map_or("", String::as_str);
    let java_main = |class: &str| process.runs("java") && process.has_argument(class);
    let detached = |program: &str| process.detached && process.runs(program);
    let known = [
        ("tmux", process.short_name == "tmux: server"),
        ("screen", title == "SCREEN"),
        ("sccache", detached("sccache") && process.arguments.len() == 1),
        ("gradle", java_main("org.gradle.launcher.daemon.bootstrap.GradleDaemon")),
        ("kotlin", java_main("org.jetbrains.kotlin.daemon.KotlinCompileDaemon")),
        ("bazel", title.starts_with("bazel(")),
        (
            "ssh-master",
            title.starts_with("ssh: ") && process.arguments.last().is_some_and(|last| last.contains("[mux]")),
        ),
        ("ssh-agent", detached("ssh-agent")),
        ("gpg-agent", detached("gpg-agent")),
        ("keyboxd", detached("keyboxd")),
        ("dirmngr", detached("dirmngr")),
        ("watchman", process.runs("watchman") && process.has_argument("--foreground")),
        ("adb", process.runs("adb") && process.has_argument("fork-server")),
        ("git-fsmonitor", process.runs("git") && process.has_argument("fsmonitor--daemon")),
        ("git-credential-cache", process.runs("git") && process.has_argument("credential-cache--daemon")),
    ];
    known.into_iter().find_map(|(name, matched)| matched.then_some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(short_name: &str, line: &str, detached: bool) -> Running {
        let arguments: Vec<String> = line.split(' ').map(String::from).collect();
        Running { short_name: short_name.into(), executable: format!("/usr/bin/{}", arguments[0]), arguments, detached }
    }

    fn kept(rule: &str, process: &Running) -> Option<String> {
        rule.parse::<KeepRule>().unwrap().apply(process).map(|keep| keep.name.to_string())
    }

    #[test]
    fn a_rule_matches_the_program_and_not_its_arguments() {
        assert_eq!(
            kept("redis-server=1h", &process("redis-server", "redis-server *:6379", true)).unwrap(),
            "redis-server"
        );
        assert!(
            kept("a-long-script-name.py", &process("a-long-script-n", "python3 ./a-long-script-name.py", false))
                .is_some()
        );
        assert_eq!(kept("redis-server", &process("vim", "vim redis-server", false)), None);
        assert_eq!(kept("redis", &process("redis-server", "redis-server", true)), None);
    }

    #[test]
    fn daemons_are_kept_and_their_clients_are_not() {
        assert_eq!(kept(DAEMONS, &process("tmux: server", "tmux new -d", true)).unwrap(), "tmux");
        assert_eq!(kept(DAEMONS, &process("sccache", "sccache", true)).unwrap(), "sccache");
        for client in [
            process("tmux: client", "tmux attach", false),
            process("sccache", "sccache rustc", true),
            process("ssh", "ssh host", true),
        ] {
            assert_eq!(kept(DAEMONS, &client), None);
        }
    }

    #[test]
    fn a_mistyped_rule_is_refused() {
        for bad in ["", "=1h", "@deamons", "tmux=soon", "a,,b"] {
            assert!(parse_rules(bad).is_err(), "{bad}");
        }
    }
}
