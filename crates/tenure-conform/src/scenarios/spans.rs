//! HB-08, told to a collector: the record becomes a span of the caller's trace, despite an outage.

use super::Trial;
use crate::evidence::{Halt, Log, ToolCall};
use crate::fixture::Behaviour;
use crate::grade::Status::Pass;
use crate::grade::{Findings, Graded};
use crate::stage::{Span, Stage, Task};

const CALLER: &str = "a/caller";
const TRACE: &str = "c0ffee00c0ffee00c0ffee00c0ffee00";
const PARENT: &str = "00000000000000b7";

pub fn trials() -> Vec<Trial> {
    vec![Trial::new(fail_and_export).arm("record-as-trace-span").row("HB-08.enforcement", Pass, span_is_true)]
}

fn fail_and_export(stage: &Stage) -> Result<(), Halt> {
    let collector = stage.start_collector()?;
    let task = stage.task(CALLER, Behaviour::CallTool { failures: 1_000_000, key_env: None })?;
    stage.run_task(Task { attempts: Some(3), traceparent: Some(format!("00-{TRACE}-{PARENT}-01")), ..task })?;
    stage.export("export while down", &collector)?;
    collector.come_up();
    stage.export("export", &collector)
}

fn span_is_true(log: &Log) -> Graded {
    let calls = log.all::<ToolCall>()?.len();
    if calls == 0 {
        return Err(format!("the tool was never called; {}", log.call(CALLER)?.describe_end()).into());
    }
    let spans = log.matching(|span: &Span| span.failed.is_some())?;
    let mut findings = Findings::default();
    findings.count("attempts", calls);
    findings.check("one span arrives after the outage", spans.len() == 1, format!("{} with an outcome", spans.len()));
    if let [span] = &spans[..] {
        let joined = span.trace == TRACE && span.parent == PARENT;
        findings.check("it is in the caller's trace", joined, format!("trace {}, parent {}", span.trace, span.parent));
        let failed = span.failed == Some(true);
        let detail = format!("failed outcome: {failed}; error status: {}", span.is_error);
        findings.check("it shows the failure", failed && span.is_error, detail);
        let detail = format!("{} of {calls}", span.attempts.unwrap_or(0));
        findings.check("it shows every attempt", span.attempts == Some(calls), detail);
    }
    Ok(findings)
}
