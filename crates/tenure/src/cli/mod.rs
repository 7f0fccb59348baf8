//! The command line. Each verb has a file that parses, calls an operation and prints.
//!
//! A verb that belongs to a larger feature is in that feature's folder, beside this one.

mod completions;
mod doctor;
mod examples;
mod exec;
mod failure;
mod help;
mod history;
mod hook;
mod image;
mod init;
#[cfg(windows)]
mod linux_only;
pub(crate) mod logs;
mod man;
#[cfg(test)]
mod manual;
mod mcp;
pub(crate) mod options;
pub(crate) mod output;
mod port;
mod probe;
mod ps;
#[cfg(all(test, unix))]
mod reference;
mod relayed;
mod renew;
mod report;
mod restart;
mod run;
pub(crate) mod serve;
mod session;
#[cfg(unix)]
mod shim;
mod shortcut;
mod show;
#[cfg(unix)]
mod slices;
mod stop;
mod suggestions;
mod sweep;
pub(crate) mod table;
mod url;
mod wait;
pub(crate) mod with;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, FromArgMatches};
use tenure_core::api::caller::Caller;
use tenure_core::api::session::Effect;
use tenure_core::model::error::Result;
use tenure_core::model::names::SessionName;

use self::shortcut::Shortcut;
#[cfg(windows)]
use self::{linux_only as audit, linux_only as shim, linux_only as slices};
#[cfg(unix)]
use crate::audit;
use crate::stack::{down, env, up, watch};
use crate::{export, proxy, top};

/// Declares the verbs by job, each with its module and its line in the help.
macro_rules! verbs {
    ($($job:literal { $($name:literal => $module:ident: $about:literal,)* })*) => {
        const VERBS: &[&str] = &[$($($name,)*)*];
        /// The headings of the help, each with its verbs.
        const JOBS: &[(&str, &[&str])] = &[$(($job, &[$($name),*])),*];

        /// The parser of one verb. clap builds its flags only when it needs them.
        fn verb(name: &str) -> Option<clap::Command> {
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

        fn dispatch(name: &str, matches: &clap::ArgMatches, common: &Common) -> Result<Result<u8>, clap::Error> {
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

/// The flags that every verb takes.
#[derive(Args)]
#[command(next_help_heading = "Everywhere")]
pub(crate) struct Common {
    /// Work in this session instead of your own
    #[arg(long, global = true, value_name = "NAME")]
    pub session: Option<SessionName>,
    /// `None` unless the verb takes a session's name without its digest.
    #[arg(skip)]
    effect: Option<Effect>,
}

/// A verb that can start work takes a new name for a new session, so it is not among these. Nor is `report`: a job that
/// has run nothing must not get the verdict of a worktree with the same name.
fn effect_for_short_name(verb: &str) -> Option<Effect> {
    match verb {
        "ps" | "history" | "show" | "wait" | "logs" | "url" | "env" | "probe" | "top" => Some(Effect::Reads),
        "stop" | "restart" | "renew" | "down" | "port" => Some(Effect::ChangesWorkloads),
        _ => None,
    }
}

/// The flag of every verb that does not run a command in the foreground.
#[derive(Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
}

impl Common {
    pub fn caller(&self) -> Result<Caller> {
        match self.effect {
            Some(effect) => by_short_name(self.session.clone(), effect),
            None => Caller::identify(self.session.clone()),
        }
    }
}

/// The caller in the session that `name` is, or is short for.
fn by_short_name(name: Option<SessionName>, effect: Effect) -> Result<Caller> {
    let mut caller = Caller::identify(name.clone())?;
    if let Some(name) = name
        && let Some(full) = tenure_core::api::session::in_full(&caller, &name, effect)?
    {
        caller.actor.named = Some(full);
    }
    Ok(caller)
}

fn root() -> clap::Command {
    Common::augment_args(clap::Command::new("tenure"))
        .about("Tenure owns what a command starts: nothing is left, nobody else is touched, and the record is true.")
        .long_about(None)
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
}

/// The parser of every verb, with the help.
fn command() -> clap::Command {
    let verbs = VERBS.iter().filter_map(|name| verb(name));
    let verbs = verbs.map(|verb| verb.defer(|verb| help::add_examples(add_flags(verb))));
    help::group_by_job(root().subcommands(verbs))
}

/// Declaring every verb is a large part of a short run, so a line that starts with a verb is first given to a parser
/// that knows that verb alone. Help and errors always come from the whole parser, because they may name other verbs.
fn parse(words: &[OsString]) -> Result<clap::ArgMatches, clap::Error> {
    if let Some(name) = words.get(1).and_then(|word| word.to_str())
        && let Some(verb) = verb(name)
        && let Ok(matches) = root().subcommand(verb).try_get_matches_from(words)
    {
        return Ok(matches);
    }
    command().try_get_matches_from(words)
}

fn take(shortcut: Shortcut<'_>) -> Result<u8> {
    let common = Common { session: None, effect: None };
    match shortcut {
        Shortcut::Run(line) => run::main(run::Arguments::from(line), &common),
        Shortcut::Port { port, json } => {
            relayed::forward("port")?;
            port::main(port::Arguments { port, release: false, format: Format { json } }, &common)
        }
        Shortcut::Hook(client) => hook::main(hook::Arguments { client }, &common),
    }
}

// Inlined, every verb would add to the code and the stack that a shortcut has to fault in.
#[inline(never)]
fn parse_and_dispatch(words: &[OsString]) -> Result<u8, clap::Error> {
    let matches = parse(words)?;
    let (name, arguments) = matches.subcommand().unwrap_or(("", &matches));
    let common = Common { effect: effect_for_short_name(name), ..Common::from_arg_matches(&matches)? };
    // `session` and `slices` have verbs of their own.
    let flags = arguments.subcommand().map_or(arguments, |(_, flags)| flags);
    let result = match prepare(name, flags) {
        Ok(()) => dispatch(name, arguments, &common)?,
        Err(error) => Err(error),
    };
    let wants_json = matches!(flags.try_get_one("json"), Ok(Some(true)));
    Ok(result.unwrap_or_else(|error| failure::report(error, wants_json)))
}

/// Returns only if the verb is to run in this process.
fn prepare(verb: &str, flags: &clap::ArgMatches) -> Result<()> {
    if verb == "serve" && flags.get_flag("foreground") {
        relayed::hold()?;
    } else {
        relayed::forward(verb)?;
    }
    match flags.try_get_one::<PathBuf>("events") {
        Ok(Some(path)) => failure::open_events(path),
        _ => Ok(()),
    }
}

/// Runs a line that needs no parser. `None` if it is not one of those.
fn run_unparsed(words: &[OsString]) -> Option<u8> {
    let shortcut = shortcut::recognise(words.get(1..).unwrap_or_default());
    let wants_json = matches!(shortcut, Some(Shortcut::Port { json: true, .. }));
    let result = match (shortcut, words) {
        (Some(shortcut), _) => take(shortcut),
        (None, [_, role]) if role == tenure_core::api::proxy::ROLE => proxy::become_proxy(),
        (None, [_, role]) if role == tenure_core::api::network::ROLE => tenure_core::api::network::holder::run(),
        (None, [_, role]) if role == tenure_core::api::source_watcher::ROLE => watch::become_watcher(),
        (None, [_, role]) if role == session::HOLDER_ROLE => session::wait_for_end_of_input(),
        (None, [_, role, _]) if role == tenure_core::api::mcp::WORKER_ROLE => crate::agents::mcp::worker::main(),
        (None, [_, role, rest @ ..]) if role == tenure_core::api::mcp::SANDBOX_ROLE => {
            Err(tenure_core::api::mcp::run_sandbox_role(rest))
        }
        (None, [_, role, part]) if role == doctor::fixture::ROLE => doctor::fixture::main(part),
        (None, _) => return None,
    };
    Some(result.unwrap_or_else(|error| failure::report(error, wants_json)))
}

/// The `tenure` executable. Not part of the library's interface.
pub fn main() -> u8 {
    tenure_sys::startup::prepare();
    let words: Vec<OsString> = std::env::args_os().collect();
    if let Some(code) = run_unparsed(&words) {
        return code;
    }
    match parse_and_dispatch(&words) {
        Ok(code) => code,
        Err(usage) if usage.use_stderr() => failure::report_misuse(usage, &words),
        Err(help) => {
            let _ = help.print();
            0
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent() {
        super::command().debug_assert();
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
