//! `tenure serve`: starts one service.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::serve::{self, Prepared, Served};
use tenure_core::api::{self, Attachments, port, run, say};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::glob;
use tenure_core::model::lease::parse_ttl;
use tenure_core::model::names::Name;
use tenure_core::model::origin::Tracked;
use tenure_core::model::spec::{OnExit, Ready, Restart, ServiceSpec, Spec, parse_health};
use tenure_core::model::text::shell_line;
use tenure_core::model::time::parse_duration;

use super::options::RunOptions;
use super::progress::Progress;
use super::served::print_result;
use super::{Common, Format, failure};

/// These aliases hide the nesting from clap, which gives `Option<Option<_>>` a meaning of its own.
pub(super) type Ttl = Option<Duration>;
type HealthTest = Option<Ready>;

#[derive(Args)]
pub(super) struct Arguments {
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

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let service = service_spec(&arguments)?;
    let Arguments { name, ttl, port, strict_port, foreground, format, options, .. } = arguments;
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
    let served = match Progress::new(quiet).during(name.as_str(), || serve::claim(&caller, plan))? {
        Prepared::Existing(served) => *served,
        Prepared::New(start) => {
            let mut progress = Progress::new(quiet);
            start.launch(api::own_command(), &mut |waited, latest| progress.show(name.as_str(), waited, latest))?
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

fn service_spec(arguments: &Arguments) -> Result<ServiceSpec> {
    let default = ServiceSpec::default();
    // A debugger may wait for its user before the server listens.
    let default_ready_timeout = if arguments.foreground { None } else { default.ready_timeout };
    Ok(ServiceSpec {
        ttl: default.ttl,
        port: arguments.port,
        strict_port: arguments.strict_port,
        ready: arguments.ready.clone().unwrap_or(default.ready),
        ready_timeout: arguments.ready_timeout.or(default_ready_timeout).filter(|timeout| !timeout.is_zero()),
        restart: arguments.restart.unwrap_or(default.restart),
        foreground: arguments.foreground,
        health: arguments.health.clone().flatten(),
        watch: arguments.watch,
        tracked: Tracked::from_flags(arguments.sources.clone(), arguments.reloads)?,
        // The parser's own error would quote the password.
        url: arguments.url.as_deref().map(str::parse).transpose().map_err(|why: Error| why.prefixed("--url"))?,
    })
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
        name_holder(caller, offered);
    } else if let Some(wanted) = wanted
        && wanted != offered
    {
        name_holder(caller, wanted);
    }
}

fn name_holder(caller: &Caller, port: u16) {
    if let Some(listener) = port::inspect(caller, port).listeners.first() {
        say(format_args!("port {port} is held by {}", listener.holder(true)));
    }
}
