//! What Tenure says on stderr when a run ends. A clean run says nothing.

use std::path::Path;

use super::leftovers::Listening;
use crate::model::attribution::Attribution;
use crate::model::names::{Name, SessionName};
use crate::model::record::{Kind, Outcome, Process, Record, Retained};
use crate::model::text::{clip, counted, shell_line};
use crate::model::time::{Timestamp, format_duration};

const NAMED: usize = 3;

/// With `reported`, the caller gets the record itself, and words its own errors.
pub(super) fn lines(record: &Record, listening: Option<&Listening>, quiet: bool, reported: bool) -> Vec<String> {
    let mut lines = Vec::new();
    let is_error = record.outcome == Outcome::NotStarted && !reported;
    let may_be_at_cap = record.outcome == Outcome::Failed && record.containment.limits.pids.is_some();
    let needs_reason =
        may_be_at_cap || matches!(record.outcome, Outcome::TimedOut | Outcome::Unknown | Outcome::OutOfMemory);
    if is_error || (needs_reason && !quiet) {
        lines.extend(record.reason.clone());
    }
    if !matches!(record.outcome, Outcome::NotStarted | Outcome::Unknown) {
        lines.extend(record.attribution.iter().filter_map(Attribution::complaint));
        lines.extend(record.attribution.iter().filter_map(|service| service.warning.clone()));
    }
    let Some(cleanup) = &record.cleanup else { return lines };
    if !quiet && cleanup.ended_count > 0 && record.kind == Kind::Task {
        let count = counted(cleanup.ended_count, "leftover process", "leftover processes");
        lines.push(format!("ended {count}: {}", some_of(&cleanup.ended, cleanup.ended_count)));
        lines.extend(listening.map(|server| serve_line(server, record.arguments_omitted)));
    }
    if !cleanup.survivors.is_empty() {
        let count = cleanup.survivors.len();
        lines.push(format!(
            "could not end {}: {}",
            counted(count, "process", "processes"),
            some_of(&cleanup.survivors, count)
        ));
    }
    if let Some(suspects) = cleanup.suspects.as_ref().filter(|suspects| !suspects.is_empty()) {
        let named = some_of(suspects, suspects.len());
        lines.push(format!("cannot tell whether the command started this, and has left it running: {named}"));
    }
    lines
}

/// Tells of a daemon that `@daemons` has kept, since nobody asked for it by name. `under` are its descendants.
pub(super) fn kept_daemon(lease: &Retained, under: &[Process], now: Timestamp) -> String {
    let name = lease.name.as_ref().map_or(lease.id.as_str(), Name::as_str);
    let term = lease.expires.map(|end| format!(" for up to {}", format_duration(end.since(now)))).unwrap_or_default();
    let with = if under.is_empty() { String::new() } else { format!(", with {}", some_of(under, under.len())) };
    // Several daemons may have one name.
    let stop = format!("tenure stop {} --session {}", lease.id, SessionName::shared());
    // An agent may read this too, and has no authority over that session.
    format!("kept {name} running{term}{with}; the user, but no agent, can end it: {stop}")
}

fn serve_line(Listening { arguments, port }: &Listening, arguments_omitted: bool) -> String {
    // Redis, nginx and Next.js write a title such as `redis-server *:6379` over their arguments.
    let first = arguments[0].as_str();
    let (program, is_title) = match first.split_once(' ') {
        Some((program, _)) if !Path::new(first).exists() => (program.trim_end_matches(':'), true),
        _ => (first, false),
    };
    let name = Name::for_program(program);
    let command = if is_title || arguments_omitted { "COMMAND".into() } else { shell_line(arguments) };
    format!("to keep a server running: tenure serve {name} --port {port} -- {command}")
}

fn some_of(processes: &[Process], count: usize) -> String {
    let named: Vec<_> = processes
        .iter()
        .take(NAMED)
        .map(|process| format!("{} (pid {})", clip(&process.command, 48), process.pid))
        .collect();
    match count.saturating_sub(named.len()) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
