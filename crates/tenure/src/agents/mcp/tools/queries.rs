//! The tools that say what there is: `ps`, `logs`, `port` and `report`.

use serde_json::json;
use tenure_core::api;
use tenure_core::api::list::Listed;
use tenure_core::api::port::PortState;
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::record::Record;
use tenure_core::model::report::{Filter, Grade};
use tenure_core::model::text::clip;
use tenure_core::model::time::parse_duration;

use super::{Call, checked_port, optional};
use crate::agents::mcp::answer::{self, Answer};
use crate::agents::mcp::arguments;
use crate::agents::mcp::tail::Tail;
use crate::cli::output;

const DEFAULT_LINES: usize = 100;
const MAX_COMMAND: usize = 120;
/// How many of a kind the report's first sentence names.
const MAX_NAMED: usize = 3;

pub(super) fn ps(call: &Call<'_>) -> Result<Answer> {
    let arguments::Ps {} = call.arguments()?;
    let (mut states, mut workloads) = (Vec::new(), Vec::new());
    for Listed { record, status, .. } in api::overview::list(&call.caller, false)? {
        states.push(format!("{}: {}", record.title(), status.text));
        let is_inside = api::network::is_caller_inside(&call.caller);
        let address = if record.ended.is_none() { output::address(&record, is_inside) } else { None };
        workloads.push(json!({
            "id": record.id, "name": record.name, "kind": record.kind, "state": status.text, "address": address,
            "session": record.session, "cwd": record.cwd, "command": clip(&output::command(&record), MAX_COMMAND),
        }));
    }
    let sentence = if states.is_empty() { "nothing is running".into() } else { states.join("; ") };
    Ok(Answer::new(true, &sentence, json!({"session": call.caller.scope(), "workloads": workloads})))
}

pub(super) fn logs(call: &Call<'_>) -> Result<Answer> {
    let arguments::Logs { name, tail, cwd } = call.arguments()?;
    let caller = call.caller_in(cwd.as_deref())?;
    let mut log = api::logs::open(&caller, &name.parse()?, false)?;
    let mut output = Tail::default();
    output.add(&log.so_far(tail.or(Some(DEFAULT_LINES))).cannot("read the log")?);
    Ok(Answer { is_good: true, value: json!({"output": output.text(), "truncated": output.was_cut}) })
}

pub(super) fn port(call: &Call<'_>) -> Result<Answer> {
    let arguments::Port { port, release } = call.arguments()?;
    let port = checked_port(port)?;
    call.enter_default_network();
    let (state, released) = match release {
        Some(true) => api::port::release(&call.caller, port),
        _ => (api::port::inspect(&call.caller, port), Ok(())),
    };
    let mut answer = describe_port(state);
    if let Err(error) = &released {
        (answer.value["error"], answer.is_good) = (answer::describe(error), false);
    }
    Ok(answer)
}

/// It enters no private network either, since that may start the network's service.
pub(super) fn port_without_release(call: &Call<'_>) -> Result<Answer> {
    let arguments::PortWithoutRelease { port } = call.arguments()?;
    Ok(describe_port(api::port::inspect(&call.caller, checked_port(port)?)))
}

fn describe_port(mut state: PortState) -> Answer {
    state.doubt_if_sandboxed();
    let mut holders: Vec<_> = state.listeners.iter().map(|listener| listener.holder(false)).collect();
    holders.dedup();
    let how = if holders.is_empty() { "free".into() } else { format!("held by {}", holders.join(", and by ")) };
    Answer::new(true, &format!("port {} is {how}", state.port), json!(state))
}

pub(super) fn report(call: &Call<'_>) -> Result<Answer> {
    let arguments::Report { since } = call.arguments()?;
    let report = api::report::full(
        &call.caller,
        optional("since", since, parse_duration)?,
        &Filter { omits_passes: true, ..Filter::default() },
    );
    let mut parts = vec![word_for(report.verdict).to_owned()];
    let kinds = [
        ("failed", &report.failed),
        ("unknown", &report.unknown),
        ("still running", &report.running),
        ("passed against code that has, or may have, changed", &report.stale),
    ];
    for (kind, records) in kinds.into_iter().filter(|(_, records)| !records.is_empty()) {
        let names: Vec<_> = records.iter().take(MAX_NAMED).map(name_of).collect();
        let rest = if records.len() > MAX_NAMED { ", …" } else { "" };
        parts.push(format!("{} {kind} ({}{rest})", records.len(), names.join(", ")));
    }
    parts.extend(report.gaps.iter().cloned());
    Ok(Answer::new(true, &parts.join("; "), json!(report)))
}

fn name_of(record: &Record) -> String {
    match &record.name {
        Some(name) => name.to_string(),
        None => clip(&output::command(record), MAX_COMMAND / 2).into_owned(),
    }
}

pub(super) fn word_for(grade: Grade) -> &'static str {
    match grade {
        Grade::Pass => "pass",
        Grade::Unknown => "unknown",
        Grade::Fail => "fail",
    }
}
