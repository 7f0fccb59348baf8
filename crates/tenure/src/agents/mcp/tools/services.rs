//! The tools that start and stop services: `serve`, `up`, `restart` and `stop`.

use serde_json::{Value, json};
use tenure_core::api;
use tenure_core::api::caller::Caller;
use tenure_core::api::config::Project;
use tenure_core::api::defaults::Settings;
use tenure_core::api::find::Target;
use tenure_core::api::serve::Served;
use tenure_core::api::stop::Stopped;
use tenure_core::api::up::{Event, Failure, Request, Verb};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::lease::parse_ttl;
use tenure_core::model::origin::Tracked;
use tenure_core::model::record::{Kind, Record};
use tenure_core::model::spec::{OnExit, ServiceSpec, Spec};
use tenure_core::model::text::without_colours;
use tenure_core::model::time::parse_duration;

use super::{Call, checked_port, optional, shell};
use crate::agents::mcp::answer::Answer;
use crate::agents::mcp::arguments;
use crate::cli::output;

pub(super) fn serve(call: &Call<'_>) -> Result<Answer> {
    let arguments::Serve { name, command, cwd, port, ready, ready_timeout, ttl, sources, reloads } =
        call.arguments()?;
    let (default, caller) = (ServiceSpec::default(), call.caller_in(cwd.as_deref())?);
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
    call.enter_default_network();
    api::network::check_folder(&caller, &spec)?;
    let plan = api::run::plan_service(&caller, spec)?;
    let served = api::serve::start(&caller, plan, &mut |_, latest| (call.on_line)(latest))?;
    let url = if served.is_up() { api::lease::url_with_password(&caller, &served.record) } else { None };
    let sentence = if served.is_up() { describe_up(&served.record, url.as_deref()) } else { describe_down(&served) };
    let output = without_colours(&served.log_tail);
    let fields = json!({"url": url, "existed": served.existed, "output": output, "record": served.record});
    Ok(Answer::new(served.is_up(), &sentence, fields))
}

pub(super) fn up(call: &Call<'_>) -> Result<Answer> {
    let arguments::Up { names, cwd } = call.arguments()?;
    let caller = call.move_to(cwd.as_deref())?;
    let project = Project::require()?;
    if let Some(line) = project.describe_if_detected(&caller.folder()) {
        caller.inform(line);
    }
    bring_up(call, &caller, &project, &Request { names: &names.unwrap_or_default(), verb: Verb::Up })
}

pub(super) fn restart(call: &Call<'_>) -> Result<Answer> {
    let arguments::Named { name, cwd } = call.arguments()?;
    let (target, caller): (Target, _) = (name.parse()?, call.move_to(cwd.as_deref())?);
    if let Some((project, names)) = api::restart::select(&caller, std::slice::from_ref(&target))?.of_file {
        return bring_up(call, &caller, &project, &Request { names: &names, verb: Verb::Restart });
    }
    let served = api::lease::restart(&caller, &target)?;
    Ok(if served.is_up() { list(&caller, &[served.record]) } else { failure(&served) })
}

pub(super) fn stop(call: &Call<'_>) -> Result<Answer> {
    let arguments::Named { name, cwd } = call.arguments()?;
    let Stopped { records, had_ended } = api::stop::stop(&call.caller_in(cwd.as_deref())?, &name.parse()?)?;
    if had_ended {
        call.caller.warn(format!("nothing was stopped: {name} had already ended"));
    }
    let sentences: String = records.iter().map(output::ending).collect();
    Ok(Answer::new(records.iter().all(Record::is_clean), &sentences, json!({"records": records})))
}

fn bring_up(call: &Call<'_>, caller: &Caller, project: &Project, request: &Request<'_>) -> Result<Answer> {
    let result = api::up::up(caller, project, request, &mut |event| match event {
        Event::Waiting { names, latest, .. } => (call.on_line)(&format!("{}: {latest}", names.join(", "))),
        Event::Note(note) => caller.warn(note.into()),
        Event::Up(_) | Event::Busy => {}
    })?;
    drop(result.started);
    match result.failure {
        None => {
            // A person's bookmarks must work also when an agent has started the stack.
            crate::stack::up::stable_urls(caller, project, &result.records);
            Ok(list(caller, &result.records))
        }
        Some(Failure::Start(served) | Failure::Died(served)) => Ok(failure(&served)),
        Some(Failure::Error(error)) => Err(error),
        Some(Failure::Interrupted(signal)) => Err(Error::failed(format!("the call was interrupted by {signal}"))),
    }
}

/// The answer for entries that are all up or done.
fn list(caller: &Caller, records: &[Record]) -> Answer {
    let (mut sentences, mut services): (_, Vec<Value>) = (Vec::new(), Vec::new());
    for record in records {
        if record.kind != Kind::Service {
            sentences.push(format!("{} is done", record.title()));
            continue;
        }
        let url = api::lease::url_with_password(caller, record);
        sentences.push(describe_up(record, url.as_deref()));
        let generation = record.lease.as_ref().map(|lease| lease.generation);
        services.push(json!({"name": record.name, "id": record.id, "url": url, "generation": generation}));
    }
    let sentences = if records.is_empty() { "there is nothing to start".into() } else { sentences.join("; ") };
    Answer::new(true, &sentences, json!({"services": services}))
}

fn failure(served: &Served) -> Answer {
    let fields = json!({"output": without_colours(&served.log_tail), "record": served.record});
    Answer::new(false, &describe_down(served), fields)
}

fn describe_up(service: &Record, url: Option<&str>) -> String {
    format!("{} is ready{}", service.title(), url.map(|url| format!(" at {url}")).unwrap_or_default())
}

fn describe_down(Served { record, retry_reason, .. }: &Served) -> String {
    match retry_reason.as_ref().or(record.reason.as_ref()) {
        Some(why) => format!("{} has failed: {why}", record.title()),
        None => output::ending(record),
    }
}
