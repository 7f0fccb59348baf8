//! The tools. Each reads its arguments and calls the operation that the verb of its name calls.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenure_core::api::caller::Caller;
use tenure_core::api::defaults::Settings;
use tenure_core::api::run::plan;
use tenure_core::api::serve::Prepared;
use tenure_core::api::stop::Stopped;
use tenure_core::api::{self};
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::lease::parse_ttl;
use tenure_core::model::origin::Tracked;
use tenure_core::model::record::Record;
use tenure_core::model::report::{Filter, Grade};
use tenure_core::model::spec::{OnExit, ServiceSpec, Spec};
use tenure_core::model::text::{clip, without_colours};
use tenure_core::model::time::parse_duration;

use super::arguments;
use super::task::{self, Tail};

/// Nobody is at a keyboard to interrupt a command that hangs.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_LINES: usize = 100;

pub(super) struct Call<'a> {
    pub caller: Caller,
    pub arguments: Value,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

pub(super) struct Answer {
    pub value: Value,
    pub is_good: bool,
}

pub(super) fn named(name: &str) -> Option<fn(&Call<'_>) -> Result<Answer>> {
    Some(match name {
        "run" => run,
        "serve" => serve,
        "logs" => logs,
        "port" => port,
        "stop" => stop,
        "report" => report,
        _ => return None,
    })
}

pub(super) fn describe(error: &Error) -> Value {
    json!({"kind": format!("{:?}", error.kind()).to_lowercase(), "message": clip(&error.to_string(), 2000)})
}

impl Call<'_> {
    fn arguments<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.arguments).map_err(|why| Error::usage(format!("the arguments are wrong: {why}")))
    }

    /// The caller as it would be in the folder that a call names, which decides whose services it reaches.
    fn caller_in(&self, folder: Option<&Path>) -> Result<Caller> {
        let mut caller = self.caller.clone();
        if let Some(folder) = folder {
            let resolved = folder.canonicalize().ok().filter(|folder| folder.is_dir());
            caller.folder = Some(resolved.ok_or_else(|| not_a_folder(folder))?);
        }
        Ok(caller)
    }
}

fn optional<T>(name: &str, text: Option<String>, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    text.map(|text| parse(&text).map_err(|why| Error::usage(format!("{name}: {why}")))).transpose()
}

fn checked_port(port: u16) -> Result<u16> {
    if port == 0 { Err(Error::usage("port: use a number from 1 to 65535")) } else { Ok(port) }
}

fn shell(line: String) -> Spec {
    let shell = if cfg!(windows) { &tenure_sys::shell::WORDS[..] } else { &["sh", "-c"] };
    Spec { quiet: true, ..Spec::new(shell.iter().copied().chain([line.as_str()]).map(Into::into).collect()) }
}

fn not_a_folder(path: &Path) -> Error {
    Error::usage(format!("cwd: {} is not a folder", path.display()))
}

fn front_in(folder: Option<PathBuf>) -> Result<Command> {
    let mut front = api::own_command();
    if let Some(folder) = folder {
        if !folder.is_dir() {
            return Err(not_a_folder(&folder));
        }
        front.current_dir(folder);
    }
    Ok(front)
}

fn run(call: &Call<'_>) -> Result<Answer> {
    let arguments::Run { command, name, cwd, timeout } = call.arguments()?;
    let caller_there = call.caller_in(cwd.as_deref())?;
    let (timeout, front) = (optional("timeout", timeout, parse_duration)?, front_in(cwd)?);
    let mut spec = Settings { timeout, ..Settings::default() }.apply_with_defaults(Spec { name, ..shell(command) })?;
    if spec.timeout.is_none() && timeout.is_none() {
        spec.timeout = Some(DEFAULT_TIMEOUT);
    }
    api::network::check_folder(&caller_there, &spec)?;
    let (record, output) = task::run(call, front, plan(&call.caller, spec)?)?;
    Ok(Answer {
        is_good: Grade::of(&record) == Grade::Pass,
        value: json!({"output": output.text(), "truncated": output.was_cut, "record": record}),
    })
}

fn serve(call: &Call<'_>) -> Result<Answer> {
    let arguments::Serve { name, command, cwd, port, ready, ready_timeout, ttl, sources, reloads } =
        call.arguments()?;
    let (default, caller, front) = (ServiceSpec::default(), call.caller_in(cwd.as_deref())?, front_in(cwd)?);
    let ready_timeout = optional("ready_timeout", ready_timeout, parse_duration)?.or(default.ready_timeout);
    let service = ServiceSpec {
        port: port.map(checked_port).transpose()?,
        ready: optional("ready", ready, str::parse)?.unwrap_or(default.ready),
        ready_timeout: ready_timeout.filter(|timeout| !timeout.is_zero()),
        tracked: Tracked::from_flags(sources.unwrap_or_default(), reloads.unwrap_or(false))?,
        ..ServiceSpec::default()
    };
    let spec = Spec { name: Some(name), on_exit: OnExit::Wait, service: Some(service), ..shell(command) };
    let settings = Settings { ttl: optional("ttl", ttl, parse_ttl)?, ..Settings::default() };
    let spec = settings.apply_with_defaults(spec)?;
    api::network::check_folder(&caller, &spec)?;
    let plan = api::run::plan_service(&caller, spec)?;
    let served = match api::serve::claim(&caller, plan)? {
        Prepared::Existing(served) => *served,
        Prepared::New(start) => start.launch(front, &mut |_, _| {})?,
    };
    let served = api::serve::check(&caller, served)?;
    let url = if served.is_up() { api::lease::url_with_password(&caller, &served.record) } else { None };
    let output = without_colours(&served.log_tail);
    Ok(Answer {
        is_good: served.is_up(),
        value: json!({"url": url, "existed": served.existed, "output": output, "record": served.record}),
    })
}

fn logs(call: &Call<'_>) -> Result<Answer> {
    let arguments::Logs { name, tail, cwd } = call.arguments()?;
    let caller = call.caller_in(cwd.as_deref())?;
    let mut log = api::logs::open(&caller, &name.parse()?, false)?;
    let mut output = Tail::default();
    output.add(&log.so_far(tail.or(Some(DEFAULT_LINES))).cannot("read the log")?);
    Ok(Answer { is_good: true, value: json!({"output": output.text(), "truncated": output.was_cut}) })
}

fn port(call: &Call<'_>) -> Result<Answer> {
    let arguments::Port { port, release } = call.arguments()?;
    let (state, released) = match (checked_port(port)?, release) {
        (port, Some(true)) => api::port::release(&call.caller, port),
        (port, _) => (api::port::inspect(&call.caller, port), Ok(())),
    };
    let mut value = json!(state);
    if let Err(error) = &released {
        value["error"] = describe(error);
    }
    Ok(Answer { is_good: released.is_ok(), value })
}

fn stop(call: &Call<'_>) -> Result<Answer> {
    let arguments::Stop { name, cwd } = call.arguments()?;
    let Stopped { records, had_ended } = api::stop::stop(&call.caller_in(cwd.as_deref())?, &name.parse()?)?;
    if had_ended {
        call.caller.warn(format!("nothing was stopped: {name} had already ended"));
    }
    let is_good = records.iter().all(Record::is_clean);
    Ok(Answer { is_good, value: json!({"records": records}) })
}

fn report(call: &Call<'_>) -> Result<Answer> {
    let arguments::Report { since } = call.arguments()?;
    let report = api::report::full(&call.caller, optional("since", since, parse_duration)?, &Filter::default());
    Ok(Answer { is_good: true, value: json!(report) })
}
