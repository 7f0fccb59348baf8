//! Records as OpenTelemetry spans, in the JSON encoding of OTLP.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde_json::{Value, json};
use tenure_core::model::record::{Attempt, Exit, Record};
use tenure_core::model::report::Grade;
use tenure_core::model::text::base_name;
use tenure_core::model::time::Timestamp;
use tenure_core::model::trace;

const KIND_INTERNAL: u8 = 1;
const STATUS_UNSET: u8 = 0;
const STATUS_OK: u8 = 1;
const STATUS_ERROR: u8 = 2;

/// An `ExportTraceServiceRequest`.
pub(crate) fn request(resource: &BTreeMap<String, String>, records: &[Record]) -> Value {
    let resource = attributes(resource.iter().map(|(key, value)| (key.as_str(), json!(value))));
    let spans: Vec<Value> = records.iter().flat_map(spans).collect();
    let scope = json!({"name": "tenure", "version": env!("CARGO_PKG_VERSION")});
    json!({"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"scope": scope, "spans": spans}]}]})
}

pub(super) fn span_count(records: &[Record]) -> u64 {
    records.iter().flat_map(spans).count() as u64
}

/// The workload's span, and under it one for each attempt if there were several.
fn spans(record: &Record) -> Vec<Value> {
    let joined = record.trace.as_ref().filter(|trace| trace.is_valid());
    let trace_id = joined.map_or_else(|| trace::own_trace_id(&record.id), |trace| trace.trace_id.clone());
    let span_id = joined.map_or_else(|| trace::span_id(&record.id, 0), |trace| trace.span_id.clone());
    let status = match Grade::of(record) {
        Grade::Pass => json!({"code": STATUS_OK}),
        Grade::Unknown => json!({"code": STATUS_UNSET}),
        Grade::Fail => {
            json!({"code": STATUS_ERROR, "message": record.reason.clone().unwrap_or(record.outcome.to_string())})
        }
    };
    let workload = json!({
        "traceId": trace_id,
        "spanId": span_id,
        "parentSpanId": joined.map_or("", |trace| &trace.parent_span_id),
        "name": record.name.as_ref().map(|name| name.as_str()).or(program(record)).unwrap_or("workload"),
        "kind": KIND_INTERNAL,
        "startTimeUnixNano": nanoseconds(record.started),
        "endTimeUnixNano": end(record.started, record.ended),
        "attributes": describe(record),
        "status": status,
    });
    let attempt = |(attempt, number): (&Attempt, usize)| {
        json!({
            "traceId": trace_id,
            "spanId": trace::span_id(&record.id, number),
            "parentSpanId": span_id,
            "name": "attempt",
            "kind": KIND_INTERNAL,
            "startTimeUnixNano": nanoseconds(attempt.started),
            "endTimeUnixNano": end(attempt.started, attempt.ended.or(record.ended)),
            "attributes": attributes([("tenure.attempt", json!(number))].into_iter().chain(exit(attempt.exit))),
        })
    };
    let several = if record.attempts.len() > 1 { &record.attempts[..] } else { &[] };
    std::iter::once(workload).chain(several.iter().zip(1..).map(attempt)).collect()
}

/// Arguments may hold secrets, and never leave the machine.
fn program(record: &Record) -> Option<&str> {
    Some(base_name(record.command.first()?)).filter(|name| !name.is_empty())
}

fn describe(record: &Record) -> Vec<Value> {
    let (cleanup, lease) = (record.cleanup.as_ref(), record.lease.as_ref());
    let own = [
        ("tenure.id", json!(record.id)),
        ("tenure.parent", json!(record.parent)),
        ("tenure.session", json!(record.session)),
        ("tenure.kind", json!(record.kind)),
        ("tenure.outcome", json!(record.outcome)),
        ("tenure.reason", json!(record.reason)),
        ("tenure.attempts", json!(record.attempts.len())),
        ("tenure.shortened", json!(record.shortened.then_some(true))),
        ("tenure.cleanup.state", json!(cleanup.map(|cleanup| cleanup.state))),
        ("tenure.cleanup.ended", json!(cleanup.map(|cleanup| cleanup.ended_count))),
        ("tenure.retained", json!(record.retained.len())),
        ("tenure.generation", json!(lease.map(|lease| lease.generation))),
        ("tenure.backend", json!(record.containment.backend)),
        ("tenure.cpu_seconds", json!(record.usage.cpu_seconds)),
        ("tenure.peak_memory_bytes", json!(record.usage.peak_memory_bytes)),
        ("process.executable.name", json!(program(record))),
    ];
    let labels = record.labels.iter().map(|(key, value)| (format!("tenure.label.{key}"), json!(value)));
    [attributes(own.into_iter().chain(exit(record.exit))), attributes(labels)].concat()
}

fn exit(exit: Option<Exit>) -> [(&'static str, Value); 2] {
    [
        ("process.exit.code", json!(exit.and_then(|exit| exit.code))),
        ("tenure.exit.signal", json!(exit.and_then(|exit| exit.signal))),
    ]
}

/// What was not observed is left out.
fn attributes(pairs: impl IntoIterator<Item = (impl AsRef<str>, Value)>) -> Vec<Value> {
    let typed = |value| match value {
        Value::String(text) => Some(json!({"stringValue": text})),
        Value::Bool(truth) => Some(json!({"boolValue": truth})),
        Value::Number(number) if number.is_i64() => Some(json!({"intValue": number.to_string()})),
        Value::Number(number) => Some(json!({"doubleValue": number})),
        _ => None,
    };
    pairs.into_iter().filter_map(|(key, value)| Some(json!({"key": key.as_ref(), "value": typed(value)?}))).collect()
}

/// The clock may have been stepped back in between.
fn end(started: Timestamp, ended: Option<Timestamp>) -> String {
    nanoseconds(ended.unwrap_or(started).max(started))
}

fn nanoseconds(time: Timestamp) -> String {
    let since_epoch = SystemTime::from(time).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since_epoch.as_nanos()).unwrap_or(u64::MAX).to_string()
}

#[cfg(test)]
mod tests {
    use tenure_core::model::record::Outcome;

    use super::*;

    #[test]
    fn only_a_proven_success_is_ok() {
        let status = |record: Record| spans(&record)[0]["status"]["code"].clone();
        assert_eq!(status(Record::sample("a", Outcome::Succeeded)), STATUS_OK);
        assert_eq!(status(Record::sample("a", Outcome::TimedOut)), STATUS_ERROR);
        assert_eq!(status(Record::sample("a", Outcome::Unknown)), STATUS_UNSET);
        let mut unproven = Record::sample("a", Outcome::Succeeded);
        unproven.cleanup = None;
        assert_eq!(status(unproven), STATUS_UNSET);
    }
}
