//! `tenure serve`: starts a service, and prints how that went. Other verbs that start services print through this too.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::serve::{self, Prepared, Served};
use tenure_core::api::{self, Attachments, port, run, say};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::glob;
use tenure_core::model::lease::parse_ttl;
use tenure_core::model::names::Name;
use tenure_core::model::origin::Tracked;
use tenure_core::model::record::{Outcome, Record};
use tenure_core::model::spec::{OnExit, Ready, Restart, ServiceSpec, Spec, parse_health};
use tenure_core::model::text::{printable, printable_output, shell_line};
use tenure_core::model::time::{format_duration, parse_duration};
use tenure_sys::fd;
use tenure_sys::log::LogFailure;

use super::options::RunOptions;
use super::{Common, Format, failure, output, table};

/// These aliases hide the nesting from clap, which gives `Option<Option<_>>` a meaning of its own.
pub(crate) type Ttl = Option<Duration>;
type HealthTest = Option<Ready>;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The service's name in this session
    name: Name,
    /// End it after this long, or with `none` only when its session ends [default: 8h]
    #[arg(long, value_name = "DURATION|none", value_parser = parse_ttl)]
    ttl: Option<Ttl>,
    /// Offer this port if it is free; the command gets its port as $PORT and {port}
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Fail instead of taking another port
    #[arg(long, requires = "port")]
    strict_port: bool,
    /// The URL to give out, such as `https://localhost:{port}` or `postgres://127.0.0.1:{port}/shop`
    #[arg(long, value_name = "TEMPLATE")]
    url: Option<String>,
    /// How to tell that it is ready: tcp, http:PATH, log:REGEX, cmd:LINE or none [default: tcp]
    #[arg(long, value_name = "TEST")]
    ready: Option<Ready>,
    /// Fail if it is not ready after this long; 0 is never [default: 1m, and 0 with --foreground]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ready_timeout: Option<Duration>,
    /// Keep testing it, every 5s; three failures in a row make it unhealthy: tcp, http:PATH, cmd:LINE or none
    #[arg(long, value_name = "TEST", value_parser = parse_health)]
    health: Option<HealthTest>,
    /// When to start it again after it has ended: never, on-failure or always [default: never]
    #[arg(long, value_name = "WHEN")]
    restart: Option<Restart>,
    /// The files that it is made from; `serve`, `up` and `with` restart it when they have changed
    #[arg(long, value_name = "GLOB", value_parser = glob::check)]
    sources: Vec<String>,
    /// Restart it as soon as its --sources change
    #[arg(long, requires = "sources")]
    watch: bool,
    /// It follows its own files, so a change of them is no reason to restart it
    #[arg(long)]
    reloads: bool,
    /// Keep the terminal: give the command this stdin, stdout and stderr, and exit as it does
    #[arg(long, conflicts_with = "json")]
    foreground: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    options: RunOptions,
}

pub(crate) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let Arguments {
        name,
        ttl,
        port,
        strict_port,
        ready,
        ready_timeout,
        health,
        restart,
        sources,
        watch,
        reloads,
        foreground,
        url,
        format,
        options,
    } = arguments;
    let default = ServiceSpec::default();
    // A debugger may wait for its user before the server listens.
    let default_ready_timeout = if foreground { None } else { default.ready_timeout };
    let service = ServiceSpec {
        ttl: default.ttl,
        port,
        strict_port,
        ready: ready.unwrap_or(default.ready),
        ready_timeout: ready_timeout.or(default_ready_timeout).filter(|timeout| !timeout.is_zero()),
        restart: restart.unwrap_or(default.restart),
        foreground,
        health: health.flatten(),
        watch,
        tracked: Tracked::from_flags(sources, reloads)?,
        // The parser's own error would quote the password.
        url: url.map(|text| text.parse().map_err(|why: Error| why.prefixed("--url"))).transpose()?,
    };
    if options.has_events() && !foreground {
        return Err(Error::usage(
            "--events needs --foreground, since serve returns before the service ends: use --json",
        ));
    }
    let mut caller = common.caller()?;
    let (spec, record_file) = options.with_ttl(ttl).resolve(Spec {
        name: Some(name.clone()),
        on_exit: OnExit::Wait,
        service: Some(service),
        ..Spec::new(Vec::new())
    })?;
    if spec.die_with_parent && !foreground {
        return Err(Error::usage(
            "--die-with-parent is for tasks: to tie a service to a command, start it under `tenure session run`",
        ));
    }
    let quiet = spec.quiet;
    caller.quiet = quiet;
    let plan = run::plan_service(&caller, spec)?;
    // An earlier start's record must not outlive one that is refused.
    if let Some(file) = &record_file {
        file.clear();
    }
    if foreground {
        let start = serve::claim_foreground(&caller, plan)?;
        if let Some(wanted) = port
            && (strict_port || (!quiet && start.port() != Some(wanted)))
        {
            name_holder(&caller, wanted);
        }
        start.become_front(Attachments::default().recording_to(record_file).telling(failure::take_events()));
    }
    let served = match Progress::new(name.as_str(), quiet).during(|| serve::claim(&caller, plan))? {
        Prepared::Existing(served) => *served,
        Prepared::New(start) => {
            let mut progress = Progress::new(name.as_str(), quiet);
            start.launch(api::own_command(), &mut |waited, latest| progress.show(waited, latest))?
        }
    };
    let served = serve::check(&caller, served)?;
    if let Some(file) = record_file {
        file.write(&served.record)?;
    }
    if !(served.existed || quiet && served.is_up()) {
        tell_of_taken_port(&caller, &served, port);
    }
    if let Some(warning) = serve::lease_warning(&caller)
        && served.is_up()
        && !served.existed
        && !quiet
    {
        say(warning);
    }
    let code = print_result(&caller, &served, format, quiet)?;
    if !served.is_up() && is_after_dashes(&name) {
        let line = shell_line(&[&[name.to_string()], &served.record.command[..]].concat());
        say(format_args!(
            "{name} was taken for the service's name; if it is the program, write `tenure serve NAME -- {line}`"
        ));
    }
    Ok(code)
}

/// The parser takes the first word for the name, also in `tenure serve -- npm run dev`.
fn is_after_dashes(name: &Name) -> bool {
    let words: Vec<_> = std::env::args_os().collect();
    let Some(dashes) = words.iter().position(|word| word == "--") else { return false };
    let is_name = |word: &OsString| word == name.as_str();
    words.get(dashes + 1).is_some_and(is_name) && !words[..dashes].iter().any(is_name)
}

fn tell_of_taken_port(caller: &Caller, served: &Served, wanted: Option<u16>) {
    let Some(offered) = served.record.port().or(wanted) else { return };
    if !served.is_up() {
        return name_holder(caller, offered);
    }
    if let Some(wanted) = wanted.filter(|wanted| *wanted != offered) {
        name_holder(caller, wanted);
    }
}

fn name_holder(caller: &Caller, port: u16) {
    if let Some(listener) = port::inspect(caller, port).listeners.first() {
        say(format_args!("port {port} is held by {}", listener.holder(true)));
    }
}

/// Prints how a start or a restart went, and returns the exit code. Stdout gets the URL alone.
pub(crate) fn print_result(caller: &Caller, served: &Served, format: Format, quiet: bool) -> Result<u8> {
    let record = &served.record;
    let url = if served.is_up() && !format.json { api::lease::url_with_password(caller, record) } else { None };
    if served.is_up() && !quiet && !format.json {
        let (generation, left) =
            (record.lease.as_ref().map_or(0, |lease| lease.generation), output::time_left(record).unwrap_or_default());
        let state = if served.existed { "is already running" } else { "is ready" };
        say(format_args!("{} {state} (generation {generation}, lease: {left})", record.title()));
    }
    format.print(record, || url.map(|url| format!("{}\n", printable(&url))).unwrap_or_default())?;
    Ok(if served.is_up() { 0 } else { print_failure(served) })
}

/// Says why a service is not up, with the end of its log, and returns the exit code.
pub(crate) fn print_failure(served: &Served) -> u8 {
    print_why_down(served, "did not start")
}

pub(crate) fn print_why_down(served: &Served, what: &str) -> u8 {
    let record = &served.record;
    let why = served.why_down();
    let log = if served.log_tail.is_empty() { "" } else { "; its log ends with:" };
    say(format_args!("{} {what}: {why}{log}", record.title()));
    io::stderr().write_all(printable_output(&served.log_tail).as_bytes()).log_failure();
    failure_code(record)
}

pub(crate) fn failure_code(record: &Record) -> u8 {
    match record.outcome {
        Outcome::NotStarted | Outcome::TimedOut | Outcome::Unknown => {
            record.tenure_exit.and_then(|code| code.try_into().ok()).unwrap_or(1)
        }
        _ => 1,
    }
}

/// One line on a terminal, rewritten while a start takes long and erased afterwards.
pub(crate) struct Progress<'a> {
    what: &'a str,
    enabled: bool,
    shown: bool,
}

impl<'a> Progress<'a> {
    pub fn new(what: &'a str, quiet: bool) -> Self {
        Self { what, enabled: !quiet && io::stderr().is_terminal(), shown: false }
    }

    /// Shows the line while `wait` blocks, as it does on another caller's start or on a restart.
    pub fn during<T>(mut self, wait: impl FnOnce() -> T) -> T {
        if !self.enabled {
            return wait();
        }
        let (began, (waiting, done)) = (Instant::now(), mpsc::channel::<()>());
        thread::scope(|scope| {
            let _waiting = waiting;
            thread::Builder::new()
                .spawn_scoped(scope, move || {
                    while done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                        self.show(began.elapsed(), "");
                    }
                })
                .log_failure();
            wait()
        })
    }

    pub fn show(&mut self, waited: Duration, latest: &str) {
        self.show_for(self.what, waited, latest);
    }

    pub fn erase(&mut self) {
        if std::mem::take(&mut self.shown) {
            io::stderr().write_all(b"\r\x1b[K").log_failure();
        }
    }

    pub fn show_for(&mut self, what: &str, waited: Duration, latest: &str) {
        if self.enabled && waited >= Duration::from_secs(1) {
            let latest = tenure_core::model::text::without_colours(latest);
            let line = format!(
                "waiting for {what} ({})  {}",
                format_duration(Duration::from_secs(waited.as_secs())),
                printable(latest.trim())
            );
            write!(io::stderr(), "\r\x1b[K{}", table::fit(&line, fd::terminal_columns(io::stderr()).unwrap_or(80) - 1))
                .log_failure();
            self.shown = true;
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.erase();
    }
}
