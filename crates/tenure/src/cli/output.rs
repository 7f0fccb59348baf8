//! Writing to stdout, and the words that several verbs use for a record.

use std::io::{self, IsTerminal, Write};

use tenure_core::api::{network, proxy};
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::labels::HOLDS;
use tenure_core::model::names::SessionName;
use tenure_core::model::place::CONFIG_LABEL;
use tenure_core::model::record::{Outcome, Record};
use tenure_core::model::report::Grade;
use tenure_core::model::text::{printable, shell_line};
use tenure_core::model::time::{Timestamp, format_duration};

use super::table::{Cell, Tone};

/// Writes to stdout. It is no failure if the reader has closed the pipe, as `head` does.
pub(crate) fn print(text: impl AsRef<[u8]>) -> Result<()> {
    print_unless_closed(text).map(drop)
}

/// [`print()`], which returns `false` if the reader has closed the pipe.
pub(super) fn print_unless_closed(text: impl AsRef<[u8]>) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    is_still_read(stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()))
}

/// What the result of a write to stdout means.
pub(super) fn is_still_read(written: io::Result<()>) -> Result<bool> {
    match written {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error).cannot("write the output"),
    }
}

pub(crate) fn use_colour() -> bool {
    let is_wanted = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    is_wanted && tenure_sys::terminal::takes_escapes()
}

pub(crate) fn outcome(record: &Record) -> Cell {
    let tone = match Grade::of(record) {
        _ if record.outcome == Outcome::Running => Tone::Plain,
        Grade::Pass => Tone::Good,
        Grade::Unknown => Tone::Doubt,
        Grade::Fail => Tone::Bad,
    };
    let source = if record.reported_by.is_some() { " (reported)" } else { "" };
    Cell::toned(format_args!("{}{source}", record.outcome), tone)
}

/// A string of `tenure.toml` is shown as it was written, without the shell that runs it.
pub(crate) fn command(record: &Record) -> String {
    if let Some(title) = record.labels.get(HOLDS) {
        return format!("(holds the session) {title}");
    }
    match record.command.split_last() {
        Some((line, shell)) if shell == tenure_sys::shell::WORDS && record.labels.contains_key(CONFIG_LABEL) => {
            line.clone()
        }
        _ => shell_line(&record.command) + if record.arguments_omitted { " …" } else { "" },
    }
}

/// [`command`], but one of Tenure's own services is described, since its command would tell a reader nothing.
pub(crate) fn command_for_table(record: &Record) -> String {
    if record.session == SessionName::shared()
        && let [_, word] = &record.command[..]
    {
        if word == proxy::ROLE {
            return "(Tenure's proxy for .localhost URLs)".into();
        }
        if word == network::ROLE {
            return "(holds a private network)".into();
        }
    }
    command(record)
}

pub(crate) fn ago(time: Timestamp) -> String {
    match Timestamp::now().since(time).as_secs() {
        0 => "now".into(),
        seconds => format!("{} ago", format_duration(std::time::Duration::from_secs(seconds))),
    }
}

/// Where a service listens. The URL of one in another network than the reader's would lead to somebody else's server.
pub(crate) fn address(service: &Record, is_reader_inside: bool) -> Option<String> {
    let lease = service.lease.as_ref()?;
    let url = lease.url.clone()?;
    if service.containment.private_ports {
        return Some(format!("private port {}", lease.port?));
    }
    Some(if is_reader_inside { format!("host port {}", lease.port?) } else { url })
}

/// What is left of a service's lease.
pub(crate) fn time_left(record: &Record) -> Option<String> {
    let now = Timestamp::now();
    Some(match record.lease.as_ref()?.expires {
        None => "no limit".into(),
        // A `with`, or a service that needs this one, holds a lease past its term.
        Some(expires) if expires < now && record.ended.is_none() => "while needed".into(),
        Some(expires) => format_duration(expires.since(now)),
    })
}

pub(crate) fn duration(record: &Record) -> Option<String> {
    record
        .usage
        .wall_seconds
        .and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok())
        .map(format_duration)
}

/// One line that says how a workload ended, such as "web: stopped (signal TERM)".
pub(crate) fn ending(record: &Record) -> String {
    let exit = record.exit.map(|exit| format!(" ({exit})")).unwrap_or_default();
    let cleanup = if record.is_clean() { "" } else { "; some of its processes may be left" };
    format!("{}: {}{exit}{cleanup}\n", printable(record.title()), record.outcome)
}

/// The exit code of a verb that has ended these workloads.
pub(crate) fn code_for_cleanup(records: &[Record]) -> u8 {
    if records.iter().all(Record::is_clean) { 0 } else { 2 }
}
