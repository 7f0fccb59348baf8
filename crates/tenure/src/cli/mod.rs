//! The command line. Each verb has a file that parses, calls an operation and prints.
//!
//! A verb that belongs to a larger feature is in that feature's folder, beside this one. `verbs.rs` lists them all.

mod common;
mod completions;
mod doctor;
mod examples;
mod exec;
mod failure;
mod format;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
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
pub(crate) mod progress;
mod ps;
#[cfg(all(test, unix))]
mod reference;
mod relayed;
mod renew;
mod report;
mod restart;
mod run;
mod serve;
pub(crate) mod served;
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
mod verbs;
mod wait;
pub(crate) mod with;

use std::ffi::OsString;
use std::path::PathBuf;

use tenure_core::api;
use tenure_core::model::error::Result;

pub(crate) use self::common::Common;
use self::common::by_short_name;
pub(crate) use self::format::Format;
use self::shortcut::Shortcut;
use self::verbs::{JOBS, VERBS, command, dispatch, parse};
use crate::stack::watch;
use crate::{agents, proxy};

fn take(shortcut: Shortcut) -> Result<u8> {
    let mut common = Common::NONE;
    match shortcut {
        Shortcut::Run(line) => {
            if let Some(path) = &line.arguments.options.events.events {
                failure::open_events(path)?;
            }
            common.session = line.session;
            run::main(line.arguments, &common)
        }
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
    let common = Common::of_verb(name, &matches)?;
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
        (None, [_, role]) if role == api::proxy::ROLE => proxy::become_proxy(),
        (None, [_, role]) if role == api::network::ROLE => api::network::holder::run(),
        (None, [_, role]) if role == api::source_watcher::ROLE => watch::become_watcher(),
        (None, [_, role]) if role == session::HOLDER_ROLE => session::wait_for_end_of_input(),
        (None, [_, role, _]) if role == api::mcp::WORKER_ROLE => agents::mcp::worker::main(),
        (None, [_, role, rest @ ..]) if role == api::mcp::SANDBOX_ROLE => Err(api::mcp::run_sandbox_role(rest)),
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
