//! The tools that run a task: `run` and `with`.

use std::time::Duration;

use serde_json::json;
use tenure_core::api::caller::Caller;
use tenure_core::api::defaults::Settings;
use tenure_core::api::with::Wanted;
use tenure_core::api::{self, Attachments, Plan};
use tenure_core::model::attribution::Acceptance;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::names::Name;
use tenure_core::model::policy::Policy;
use tenure_core::model::record::Record;
use tenure_core::model::report::Grade;
use tenure_core::model::spec::Spec;
use tenure_core::model::text::counted;
use tenure_core::model::time::parse_duration;

use super::{Call, optional, shell};
use crate::agents::mcp::answer::Answer;
use crate::agents::mcp::arguments;
use crate::agents::mcp::tail::Tail;
use crate::cli;

/// Nobody is at a keyboard to interrupt a command that hangs.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// All that a worker needs to become a front.
pub(in crate::agents::mcp) struct Task {
    pub caller: Caller,
    pub plan: Plan,
    pub attachments: Attachments,
}

/// It has the defaults of the current folder.
fn spec_of(command: String, name: Option<Name>, timeout: Option<String>) -> Result<Spec> {
    let timeout = optional("timeout", timeout, parse_duration)?;
    let mut spec = Settings { timeout, ..Settings::default() }.apply_with_defaults(Spec { name, ..shell(command) })?;
    if spec.timeout.is_none() && timeout.is_none() {
        spec.timeout = Some(DEFAULT_TIMEOUT);
    }
    Ok(spec)
}

pub(super) fn run(call: &Call<'_>) -> Result<Task> {
    let arguments::Run { command, name, cwd, timeout } = call.arguments()?;
    let (caller_there, spec) = (call.caller_in(cwd.as_deref())?, spec_of(command, name, timeout)?);
    call.enter_default_network();
    api::network::check_folder(&caller_there, &spec)?;
    let plan = api::run::plan(&call.caller, spec)?;
    plan.check_policy()?;
    Ok(Task { caller: call.move_to(cwd.as_deref())?, plan, attachments: Attachments::default() })
}

pub(super) fn with(call: &Call<'_>) -> Result<Task> {
    let arguments::With { services, command, name, cwd, timeout, fresh } = call.arguments()?;
    if services.is_empty() {
        return Err(Error::usage("services: name at least one, or use `run`"));
    }
    let services = services.iter().map(|service| service.parse()).collect::<Result<_>>()?;
    let wanted = Wanted { services, pinned: false, require_marker: false, fresh: fresh.unwrap_or(false) };
    wanted.check()?;
    let caller = call.move_to(cwd.as_deref())?;
    let mut spec = spec_of(command, name, timeout)?;
    let has_network = call.request.policy.as_ref().map_or(Ok(()), Policy::require_network);
    let entered = has_network.and_then(|()| api::with::enter_network(&caller, &wanted, &mut spec));
    let mut plan = api::run::plan(&caller, spec)?;
    plan.check_policy()?;
    let attachments = cli::with::prepare(&caller, &wanted, &mut plan, entered);
    Ok(Task { caller, plan, attachments })
}

/// For the server, which gets the record and the output.
pub(in crate::agents::mcp) fn answer(record: &Record, output: &Tail) -> Answer {
    let grade = Grade::of(record);
    let exit = record.exit.map(|exit| format!(" ({exit})")).unwrap_or_default();
    let mut parts = vec![format!("{}: {}{exit}", super::queries::word_for(grade), record.outcome)];
    parts.extend(record.reason.clone());
    for service in record.attribution.iter().filter(|service| service.verdict == Acceptance::Accepted) {
        let stale = if service.fresh == Some(false) { ", but it was stale" } else { "" };
        parts.push(format!("generation {} of {} is accepted{stale}", service.generation, service.name));
    }
    if !record.is_clean() {
        parts.push("some of its processes may be left".into());
    } else if let Some(count @ 1..) = record.cleanup.as_ref().map(|cleanup| cleanup.ended_count) {
        parts.push(format!("Tenure ended {} that it had started", counted(count, "process", "processes")));
    }
    let fields = json!({"output": output.text(), "truncated": output.was_cut, "record": record});
    Answer::new(grade == Grade::Pass, &parts.join("; "), fields)
}
