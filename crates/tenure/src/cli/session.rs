//! `tenure session`: runs, holds, ends and lists sessions.

use std::ffi::OsString;
use std::io;

use clap::{Args, Subcommand};
use tenure_core::api::session::EndState;
use tenure_core::api::{self, Attachments, say, session};
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::keep::KeepRule;
use tenure_core::model::names::SessionName;
use tenure_core::model::spec::Spec;

use super::options::EventOptions;
use super::table::{Cell, table};
use super::{Common, Format, by_short_name, failure, output, run};

pub(super) const HOLDER_ROLE: &str = "__hold";

#[derive(Args)]
#[command(subcommand_required = true, arg_required_else_help = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command in a session that ends, with its leases, when the command does
    Run(Box<run::Arguments>),
    /// Start a session, print its name, and end it when stdin closes or the caller dies
    Hold {
        /// Any text that tells people what the session is for
        title: Option<OsString>,
        #[command(flatten)]
        events: EventOptions,
    },
    /// End a session's tasks, leases and child sessions
    End {
        /// The session [default: your own]
        name: Option<SessionName>,
        #[command(flatten)]
        format: Format,
    },
    /// List the sessions that have not ended
    List(Format),
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    match arguments.action {
        Action::Run(arguments) => {
            // On Windows no process can be kept.
            let keep = if cfg!(unix) { vec![KeepRule::daemons()] } else { Vec::new() };
            run::become_front(*arguments, common, Spec { keep, ..Spec::new(Vec::new()) }, api::run::plan_session)
        }
        Action::Hold { title, .. } => hold(&title.unwrap_or_default().to_string_lossy(), common),
        Action::End { name, format } => end(name, format, common),
        Action::List(format) => list(format, common),
    }
}

/// Returns only with an error.
fn hold(title: &str, common: &Common) -> Result<u8> {
    if common.session.is_some() {
        return Err(Error::usage("session hold makes a name of its own: leave out --session"));
    }
    let caller = common.caller()?;
    let executable = std::env::current_exe().cannot("find Tenure's executable")?;
    let plan = api::run::plan_holder(&caller, title, vec![executable.into(), HOLDER_ROLE.into()])?;
    api::run::become_front(caller, &plan, Attachments::default().telling(failure::take_events()))
}

/// The command of `session hold`. It prints the name itself, so that the caller can't use that before it is watched.
pub(super) fn wait_for_end_of_input() -> Result<u8> {
    output::print(std::env::var("TENURE_SESSION").unwrap_or_default() + "\n")?;
    io::copy(&mut io::stdin(), &mut io::sink()).cannot("read stdin")?;
    Ok(0)
}

fn end(name: Option<SessionName>, format: Format, common: &Common) -> Result<u8> {
    if let (Some(name), Some(flag)) = (&name, &common.session)
        && name != flag
    {
        return Err(Error::usage(format!("both {name} and --session {flag} were given: name the session once")));
    }
    let caller = by_short_name(name.or(common.session.clone()), session::Effect::EndsSession)?;
    let (records, state) = session::end_with_state(&caller)?;
    let (name, code) = (caller.scope(), output::code_for_cleanup(&records));
    let summary = match state {
        EndState::NotFound => {
            say(format_args!("there is no session {name}, so nothing was ended; `tenure session list` shows them"));
            String::new()
        }
        _ if code != 0 => format!("Session {name} may have left processes running.\n"),
        EndState::CallerIsLeft => format!("Session {name} is ending: the workload that asked is stopped last.\n"),
        EndState::Ended => format!("Session {name} has ended.\n"),
    };
    format.print(&records, || records.iter().map(output::ending).chain([summary]).collect())?;
    Ok(code)
}

fn list(format: Format, common: &Common) -> Result<u8> {
    let sessions = session::list(&by_short_name(common.session.clone(), session::Effect::Reads)?)?;
    format.print(&sessions, || {
        let rows = sessions.iter().map(|session| {
            let name = Cell::new(format_args!("{}{}", session.name, if session.current { " (yours)" } else { "" }));
            [
                name,
                Cell::new(session.tasks),
                Cell::new(session.services),
                Cell::new(output::ago(session.created)),
                Cell::optional(session.parent.as_ref()),
            ]
        });
        if sessions.is_empty() {
            "No sessions.\n".into()
        } else {
            table(["SESSION", "TASKS", "SERVICES", "STARTED", "PARENT"], rows)
        }
    })?;
    Ok(0)
}
