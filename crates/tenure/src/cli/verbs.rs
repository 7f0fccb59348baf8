//! The list of the verbs, and the parser that is made from it.

use std::ffi::OsString;

use clap::{Args, FromArgMatches};
use tenure_core::model::error::Result;

use super::{
    Common, completions, doctor, exec, help, history, hook, init, logs, man, mcp, port, probe, ps, renew, report,
    restart, run, serve, session, show, stop, sweep, url, wait, with,
};
#[cfg(windows)]
use super::{linux_only as audit, linux_only as shim, linux_only as slices};
#[cfg(unix)]
use super::{shim, slices};
#[cfg(unix)]
use crate::audit;
use crate::stack::{down, env, up};
use crate::{export, top};

/// Declares the verbs by job, each with its module and its line in the help.
macro_rules! verbs {
    ($($job:literal { $($name:literal => $module:ident: $about:literal,)* })*) => {
        pub(super) const VERBS: &[&str] = &[$($($name,)*)*];
        /// The headings of the help, each with its verbs.
        pub(super) const JOBS: &[(&str, &[&str])] = &[$(($job, &[$($name),*])),*];

        /// The parser of one verb. clap builds its flags only when it needs them.
        pub(super) fn verb(name: &str) -> Option<clap::Command> {
            match name {
                $($($name => Some(clap::Command::new($name).about($about).defer(add_flags)),)*)*
                _ => None,
            }
        }

        fn add_flags(verb: clap::Command) -> clap::Command {
            match verb.get_name() {
                // Adding the flags replaces the description with a struct's comment, so it is set again.
                $($($name => $module::Arguments::augment_args(verb).about($about).long_about(None),)*)*
                _ => verb,
            }
        }

        pub(super) fn dispatch(
            name: &str,
            matches: &clap::ArgMatches,
            common: &Common,
        ) -> Result<Result<u8>, clap::Error> {
            match name {
                $($($name => Ok($module::main($module::Arguments::from_arg_matches(matches)?, common)),)*)*
                _ => Err(clap::Error::new(clap::error::ErrorKind::InvalidSubcommand)),
            }
        }
    };
}

verbs! {
    "Everyday work" {
        "run" => run: "Run a command, and end everything that it started",
        "up" => up: "Start the services in tenure.toml or a Procfile, and return once they are ready",
        "down" => down: "Stop the services in tenure.toml or a Procfile",
        "serve" => serve: "Start one service in the background, and return once it is ready",
        "with" => with: "Run a command against services, and check that the same servers ran throughout",
        "ps" => ps: "List the tasks and services that are running",
        "logs" => logs: "Print the output of services, interleaved if there are several",
        "stop" => stop: "Stop a task or a service, and return once it is gone",
    }
    "Services and ports" {
        "restart" => restart: "Restart services, or start one of tenure.toml that has died",
        "url" => url: "Print a service's URL",
        "env" => env: "Print the services' URLs and ports, and the variables of tenure.toml, for `eval`",
        "exec" => exec: "Run a command where a service runs, with its variables",
        "port" => port: "Say who listens on a port, or free it if that is you",
        "renew" => renew: "Set how much longer a service may run",
        "probe" => probe: "Check that it is your service that answers at its address",
    }
    "Results" {
        "report" => report: "Say what failed, what is unknown and what still runs in the session",
        "history" => history: "List the tasks and services that have ended, newest first",
        "show" => show: "Show the record of one task or service",
        "wait" => wait: "Wait for tasks or services to end; fail if one failed",
        "top" => top: "Watch sessions, what they run and its processes",
        "export" => export: "Send new records to an OpenTelemetry collector, as spans",
    }
    "Coding agents" {
        "session" => session: "Run, hold, end or list sessions",
        "init" => init: "Write a tenure.toml, or add Tenure's hooks to a coding agent's settings",
        "mcp" => mcp: "Serve Tenure's tools to a coding agent, on stdin and stdout",
        "hook" => hook: "Answer an event of a coding agent; `init` sets this up",
    }
    "Caps with systemd" {
        "slices" => slices: "Install, list or kill the systemd slices that cap agents' work",
        "shim" => shim: "Send heavy commands into a slice, whoever runs them",
        "audit" => audit: "Find the work that escapes the slices, live and in launchers",
    }
    "Setting up and repairing" {
        "doctor" => doctor: "Try Tenure out here, and say what this machine can enforce",
        "sweep" => sweep: "Clean up what was left when Tenure's own processes were killed",
        "completions" => completions: "Print a completion script for a shell",
        "man" => man: "Write the man pages to a folder",
    }
}

pub(super) fn root() -> clap::Command {
    Common::augment_args(clap::Command::new("tenure"))
        .about("Tenure owns what a command starts: nothing is left, nobody else is touched, and the record is true.")
        .long_about(None)
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
}

/// The parser of every verb, with the help.
pub(super) fn command() -> clap::Command {
    let verbs = VERBS.iter().filter_map(|name| verb(name));
    let verbs = verbs.map(|verb| verb.defer(|verb| help::add_examples(add_flags(verb))));
    help::group_by_job(root().subcommands(verbs))
}

/// Declaring every verb is a large part of a short run, so a line that starts with a verb is first given to a parser
/// that knows that verb alone. Help and errors always come from the whole parser, because they may name other verbs.
pub(super) fn parse(words: &[OsString]) -> Result<clap::ArgMatches, clap::Error> {
    if let Some(name) = words.get(1).and_then(|word| word.to_str())
        && let Some(verb) = verb(name)
        && let Ok(matches) = root().subcommand(verb).try_get_matches_from(words)
    {
        return Ok(matches);
    }
    command().try_get_matches_from(words)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tenure_core::model::report::SWITCHES;

    #[test]
    fn the_flags_are_consistent() {
        super::command().debug_assert();
    }

    /// A report would take the word after an unlisted switch for its value, and so misread the line.
    #[test]
    fn a_report_knows_every_switch_of_the_verbs_that_it_reads() {
        let mut parser = super::command();
        parser.build();
        let mut switches = BTreeSet::new();
        for path in ["run", "exec", "session run", "with", "serve", "restart"] {
            let verb = path.split(' ').fold(&parser, |verb, name| verb.find_subcommand(name).unwrap());
            for flag in verb.get_arguments().filter(|flag| flag.get_id() != "help") {
                if !flag.get_action().takes_values() || flag.is_require_equals_set() {
                    switches.extend(flag.get_long().map(|name| format!("--{name}")));
                    switches.extend(flag.get_short().map(|letter| format!("-{letter}")));
                }
            }
        }
        assert_eq!(switches, SWITCHES.map(String::from).into());
    }

    /// The verb with its arguments, which include the global ones. The whole would also list the declared verbs.
    fn meaning(parsed: Result<clap::ArgMatches, clap::Error>) -> Result<Option<(String, clap::ArgMatches)>, String> {
        parsed.map(|mut matches| matches.remove_subcommand()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_line_means_the_same_with_one_verb_declared_as_with_all() {
        let endings = ["", "--help", "--jsno", "--json", "web", "--session s web", "--name n -- true", "run -- true"];
        let mut accepted = 0;
        for first in super::VERBS.iter().chain(&["help", "rnu", "--session s ps", "--version"]) {
            for ending in endings {
                let line = format!("tenure {first} {ending}");
                let words: Vec<_> = line.split_whitespace().map(std::ffi::OsString::from).collect();
                let expected = meaning(super::command().try_get_matches_from(&words));
                assert_eq!(meaning(super::parse(&words)), expected, "{line}");
                accepted += usize::from(expected.is_ok());
            }
        }
        assert!(accepted > super::VERBS.len(), "{accepted}");
    }
}
