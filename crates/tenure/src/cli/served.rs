//! Printing how the start of a service or a step went, for every verb that starts one.

use std::io::{self, Write};

use tenure_core::api::caller::Caller;
use tenure_core::api::serve::Served;
use tenure_core::api::{lease, say};
use tenure_core::model::error::Result;
use tenure_core::model::record::Outcome;
use tenure_core::model::text::{printable, printable_output};
use tenure_sys::log::LogFailure;

use super::{Format, output};

/// Prints how a start or a restart went, and returns the exit code. Stdout gets the URL alone.
pub(super) fn print_result(caller: &Caller, served: &Served, format: Format, quiet: bool) -> Result<u8> {
    let record = &served.record;
    let url = if served.is_up() && !format.json { lease::url_with_password(caller, record) } else { None };
    if served.is_up() && !quiet && !format.json {
        let generation = record.lease.as_ref().map_or(0, |lease| lease.generation);
        let left = output::time_left(record).unwrap_or_default();
        let state = if served.existed { "is already running" } else { "is ready" };
        say(format_args!("{} {state} (generation {generation}, lease: {left})", record.title()));
    }
    format.print(record, || url.map(|url| format!("{}\n", printable(&url))).unwrap_or_default())?;
    Ok(if served.is_up() { 0 } else { print_failure(served) })
}

/// For a service that did not become ready. Returns the exit code.
pub(crate) fn print_failure(served: &Served) -> u8 {
    print_with_tail(&format!("{} did not start: {}", served.record.title(), served.why_down()), "log", served)
}

/// For a service that has ended while others were starting. Returns the exit code.
pub(crate) fn print_death(served: &Served) -> u8 {
    let line = format!("{} was ready, and has ended since: {}", served.record.title(), served.why_down());
    print_with_tail(&line, "log", served)
}

/// Returns the exit code.
pub(crate) fn print_failed_step(served: &Served) -> u8 {
    let reason = served.record.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    print_with_tail(&format!("{}{reason}", output::ending(&served.record).trim_end()), "output", served)
}

/// Says `line` and then the end of the log, which the line calls `log_word`. Returns the exit code.
fn print_with_tail(line: &str, log_word: &str, Served { record, log_tail, .. }: &Served) -> u8 {
    if log_tail.is_empty() {
        say(line);
    } else {
        say(format_args!("{line}; its {log_word} ends with:"));
        io::stderr().write_all(printable_output(log_tail).as_bytes()).log_failure();
    }
    match record.outcome {
        Outcome::NotStarted | Outcome::TimedOut | Outcome::Unknown => {
            record.tenure_exit.and_then(|code| code.try_into().ok()).unwrap_or(1)
        }
        _ => 1,
    }
}
