//! `tenure up`: starts the services of a `tenure.toml`, and prints how that goes.

use std::collections::BTreeMap;

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::config::Project;
use tenure_core::api::network::listeners;
use tenure_core::api::proxy::stable;
use tenure_core::api::say;
use tenure_core::api::serve::{self, Served};
use tenure_core::api::up::{self, Event, Failure, Request, UpResult, Verb};
use tenure_core::model::error::Result;
use tenure_core::model::names::Name;
use tenure_core::model::record::{Exit, Kind, Record};
use tenure_sys::log::LogFailure;
use tenure_sys::signals;

use super::follow::Follower;
use crate::cli::options::NetworkOptions;
use crate::cli::progress::Progress;
use crate::cli::served::{print_death, print_failed_step, print_failure};
use crate::cli::table::{self, Cell};
use crate::cli::{Common, Format, output};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Start only these, and what they need
    #[arg(value_name = "NAME")]
    names: Vec<Name>,
    /// Stay and print their output; Ctrl-C then stops what this call has started
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
    /// Print nothing but the URLs and errors
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    network: NetworkOptions,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let Arguments { names, follow, quiet, network, format } = arguments;
    let mut project = Project::require()?;
    project.apply_flags(network.settings());
    if project.services.is_empty() && !quiet {
        say(format_args!("{} has no [services.NAME] table, so there is nothing to start", project.path.display()));
    }
    let mut caller = common.caller()?;
    caller.quiet = quiet || format.json;
    if let Some(line) = project.describe_if_detected(&caller.folder()) {
        caller.inform(line);
    }
    let request = Request { names: &names, verb: Verb::Up };
    if follow {
        return bring_up_and_follow(&caller, &project, &request);
    }
    let (records, code) = bring_up(&caller, &project, &request)?;
    let listed = if code == 0 { &records[..] } else { &[] };
    let urls = urls(&caller, &project, listed);
    format.print(&records, || urls)?;
    Ok(code)
}

fn bring_up_and_follow(caller: &Caller, project: &Project, request: &Request<'_>) -> Result<u8> {
    // Only a process with one thread can enter a network, and the follower starts a second.
    up::enter_network(caller, project)?;
    let follower = Follower::start(caller, project, request.names)?;
    let UpResult { records, mut failure, started } = start(caller, project, request, Progress::new(true))?;
    if let Some(started) = started {
        return follower.stay(caller, project, &started, urls(caller, project, &records));
    }
    follower.finish().log_failure();
    if let Some(Failure::Start(served) | Failure::Died(served)) = &mut failure {
        // Its output has just been shown.
        served.log_tail.clear();
    }
    report_failure(failure)
}

/// The lines for stdout, once these services of the file are up.
pub(crate) fn urls(caller: &Caller, project: &Project, records: &[Record]) -> String {
    let (mut records, mut stable_urls) = (records.to_vec(), stable_urls(caller, project, records));
    for record in &mut records {
        // Its direct URL would lead the reader to another network's port.
        if let Some(for_reader) = listeners::url_for_reader(caller, record)
            && let Some((name, lease)) = record.name.as_ref().zip(record.lease.as_mut())
        {
            lease.url = for_reader;
            stable_urls.remove(name);
        }
    }
    url_table(&records, &stable_urls)
}

/// The stable URLs of a worktree's stack. The services are up whether or not the proxy starts.
pub(crate) fn stable_urls(caller: &Caller, project: &Project, records: &[Record]) -> BTreeMap<Name, String> {
    if !project.is_worktree_stack() {
        return BTreeMap::new();
    }
    stable::urls_in_stack(caller, records).unwrap_or_else(|error| {
        caller.warn(format!("the services have only their direct URLs: {error}"));
        BTreeMap::new()
    })
}

/// A service's stable URL comes before its direct one.
pub(crate) fn url_table(records: &[Record], stable_urls: &BTreeMap<Name, String>) -> String {
    let row = |record: &Record| {
        let (name, direct) = (record.name.as_ref()?, record.lease.as_ref()?.url.as_ref()?);
        Some(match stable_urls.get(name) {
            Some(stable) => [Cell::new(name), Cell::new(stable), Cell::new(direct)],
            None => [Cell::new(name), Cell::new(direct), Cell::new("")],
        })
    };
    table::list(records.iter().filter_map(row))
}

/// Says on stderr how it goes. Returns the records and the exit code; after Ctrl-C it does not return.
pub(crate) fn bring_up(caller: &Caller, project: &Project, request: &Request<'_>) -> Result<(Vec<Record>, u8)> {
    let UpResult { records, failure, started } = start(caller, project, request, Progress::new(caller.quiet))?;
    drop(started);
    Ok((records, report_failure(failure)?))
}

fn start(caller: &Caller, project: &Project, request: &Request<'_>, mut progress: Progress) -> Result<UpResult> {
    let mut any_new = false;
    let mut result = up::up(caller, project, request, &mut |event| match event {
        Event::Waiting { names, waited, latest } => progress.show(&names.join(", "), waited, latest),
        Event::Up(served) => {
            any_new |= served.is_up() && !served.existed;
            progress.erase();
            // `tenure with` mentions only the services that it has started.
            if request.verb == Verb::Up || !served.existed {
                caller.inform(ready_message(served));
            }
        }
        Event::Busy => progress.erase(),
        Event::Note(note) => {
            progress.erase();
            say(note);
        }
    })?;
    drop(progress);
    if result.failure.is_none() && any_new {
        if let Some(warning) = serve::lease_warning(caller) {
            say(warning);
        }
        // A person's bookmarks must work also when an agent's `with` has started the stack.
        if request.verb != Verb::Up {
            // Ctrl-C is caught until this is dropped, and it must be able to end the wait for the proxy.
            result.started = None;
            stable_urls(caller, project, &result.records);
        }
    }
    Ok(result)
}

/// Returns the exit code. After Ctrl-C it does not return.
fn report_failure(failure: Option<Failure>) -> Result<u8> {
    match failure {
        None => Ok(0),
        Some(Failure::Start(served)) if served.record.kind == Kind::Service => Ok(print_failure(&served)),
        Some(Failure::Start(served)) => Ok(print_failed_step(&served)),
        Some(Failure::Died(served)) => Ok(print_death(&served)),
        Some(Failure::Error(error)) => Err(error),
        Some(Failure::Interrupted(signal)) => signals::exit_as(Exit::by_signal(signal)),
    }
}

fn ready_message(Served { record, existed, .. }: &Served) -> String {
    let name = record.title();
    match (record.kind, existed) {
        (Kind::Service, true) => format!("{name} is already running"),
        (Kind::Service, false) => format!("{name} is ready"),
        (_, true) => format!("{name} is already done; `tenure up {name}` runs it again"),
        (_, false) => format!("{name} is done ({})", output::duration(record).unwrap_or_default()),
    }
}
