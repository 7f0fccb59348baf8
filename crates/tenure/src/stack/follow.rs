//! `tenure up --follow`: shows the logs, stays in the foreground, and at the end stops what it has started.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tenure_core::api::caller::Caller;
use tenure_core::api::config::Project;
use tenure_core::api::logs::Interleaved;
use tenure_core::api::say;
use tenure_core::api::up::{End, Started};
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::names::Name;
use tenure_core::model::record::{Exit, Outcome, Record};
use tenure_core::model::report::Grade;
use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::signals;

use crate::cli::logs::Printer;
use crate::cli::output;

/// How long the last lines may take. A pager that has stopped reading must not keep the call from ending.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(2);

/// A thread that prints the logs. It may block on stdout, which therefore never holds up a start or a stop.
pub(super) struct Follower {
    thread: JoinHandle<Result<()>>,
    /// A byte on this ends the thread.
    stop: Pipe,
    /// This is ready once the thread has ended, as when nobody reads stdout any more.
    ended: Pipe,
}

impl Follower {
    pub fn start(caller: &Caller, project: &Project, names: &[Name]) -> Result<Self> {
        let mut logs = Interleaved::of_entries(caller, project, names)?;
        let (is_to_stop, stop) = fd::pipe().cannot("make a pipe")?;
        let (ended, is_running) = fd::pipe().cannot("make a pipe")?;
        let thread = thread::Builder::new().spawn(move || {
            let _is_running = is_running;
            Printer::text(true, false).follow(&mut logs, Some(is_to_stop.as_fd()))
        });
        Ok(Self { thread: thread.cannot("follow the logs")?, stop, ended })
    }

    /// Prints what is left.
    pub fn finish(self) -> Result<()> {
        fd::write_to_pipe(&self.stop, b"\n").log_failure();
        if !fd::is_ready(&self.ended, LAST_LINES_TIMEOUT) {
            return Ok(());
        }
        self.thread.join().unwrap_or(Ok(()))
    }

    /// For after a start that has succeeded. Returns the exit code; after a signal it does not return.
    pub fn stay(self, caller: &Caller, project: &Project, started: &Started, urls: String) -> Result<u8> {
        // Stdout may be full, and this thread has to stay free for Ctrl-C.
        thread::Builder::new().spawn(|| output::print(urls).log_failure()).log_failure();
        let end = started.wait(project, self.ended.as_fd(), &mut report_end);
        if let Ok(End::AllGone(records)) = &end {
            self.finish()?;
            if !records.is_empty() {
                caller.inform("no service is left".into());
            }
            let has_failed = records.iter().any(|record| Grade::of(record) != Grade::Pass);
            return Ok(output::code_for_cleanup(records).max(has_failed.into()));
        }
        if !caller.quiet {
            say_unless_blocked("stopping what this call has started".into());
        }
        // A run may end as soon as its service has, so the runs are listed first.
        let runs = started.bound_runs().log_failure().unwrap_or_default();
        let stopped = started.stop(project);
        let printed = self.finish();
        let stopped = stopped?;
        for record in stopped.iter().filter(|record| !record.is_clean()) {
            say_unless_blocked(output::ending(record).trim_end().into());
        }
        for run in &runs {
            report_cut_run(run, &stopped);
        }
        let running = started.running(project)?;
        if !running.is_empty() && !caller.quiet {
            let names = running.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
            say_unless_blocked(format!("left running: {names}; `tenure down` stops the rest"));
        }
        match (end?, output::code_for_cleanup(&stopped)) {
            (End::Interrupted(signal), 0) => signals::exit_as(Exit::by_signal(signal)),
            (_, code) => printed.map(|()| code),
        }
    }
}

/// The log has a line for a generation's end, but not if its keeper was killed.
fn report_end(record: &Record) {
    if record.outcome != Outcome::Stopped {
        let (ending, name) = (output::ending(record), record.title());
        say_unless_blocked(format!("{}; `tenure up {name}` starts it again", ending.trim_end()));
    }
}

fn report_cut_run(run: &Record, stopped: &[Record]) {
    let mut names = Vec::new();
    for bound in &run.attribution {
        if stopped.iter().any(|service| service.session == bound.session && service.name.as_ref() == Some(&bound.name))
        {
            names.push(bound.name.as_str());
        }
    }
    if !names.is_empty() {
        let (names, title, session) = (names.join(", "), run.title(), &run.session);
        say_unless_blocked(format!("stopping {names} has cut the run {title} of session {session}"));
    }
}

/// Stderr may be the same full pipe as stdout, and a write to it would then make this process deaf to Ctrl-C.
fn say_unless_blocked(line: String) {
    if fd::is_writable(io::stderr(), Duration::from_millis(100)) {
        say(line);
    }
}
