//! Sending the journal to a collector. The cursor moves only past what the collector has taken.

use std::collections::BTreeMap;

use serde::Serialize;
use tenure_core::api::caller::Caller;
use tenure_core::api::export;
use tenure_core::model::error::{Error, Result};

use super::collector::Collector;
use super::otlp;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";

pub(crate) struct Exporter {
    collector: Collector,
    resource: BTreeMap<String, String>,
}

#[derive(Default, Serialize)]
pub(crate) struct Tally {
    /// Records that the collector took.
    pub sent: usize,
    /// Spans of those that it said it had discarded.
    pub rejected_spans: u64,
    #[serde(skip)]
    pub rejection: String,
    /// Lines of the journal that can't be read.
    pub damaged: usize,
    /// The journal has dropped records that may not have been sent.
    pub overtaken: bool,
}

impl Exporter {
    /// All but `endpoint` comes from the variables that every OpenTelemetry exporter reads.
    pub fn new(endpoint: Option<String>) -> Result<Self> {
        let under = |base: &str| format!("{}/v1/traces", base.trim_end_matches('/'));
        let url = endpoint
            .map(|base| under(&base))
            .or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
            .unwrap_or_else(|| under(variable("OTEL_EXPORTER_OTLP_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT)));
        let own_headers = pairs("OTEL_EXPORTER_OTLP_TRACES_HEADERS")?;
        let headers = if own_headers.is_empty() { pairs("OTEL_EXPORTER_OTLP_HEADERS")? } else { own_headers };
        let mut resource = BTreeMap::from([("service.name".into(), "tenure".into())]);
        resource.extend(pairs("OTEL_RESOURCE_ATTRIBUTES")?);
        if let Some(name) = variable("OTEL_SERVICE_NAME") {
            resource.insert("service.name".into(), name);
        }
        Ok(Self { collector: Collector::new(&url, headers)?, resource })
    }

    /// Sends every record that has not been sent. `tally` also counts what went before an error.
    pub fn catch_up(&self, caller: &Caller, tally: &mut Tally) -> Result<()> {
        export::each_new_batch(caller, |batch| {
            if !batch.records.is_empty() {
                let rejected = self.collector.send(&otlp::request(&self.resource, &batch.records))?;
                if rejected.spans > 0 {
                    tally.rejected_spans = tally.rejected_spans.saturating_add(rejected.spans);
                    tally.rejection = rejected.reason;
                }
            }
            tally.sent += batch.records.len();
            tally.damaged += batch.damaged;
            tally.overtaken |= batch.overtaken;
            Ok(())
        })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

/// The error does not quote the value, which may be a credential.
fn pairs(name: &str) -> Result<Vec<(String, String)>> {
    let decode = |text: &str| percent_encoding::percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pair = |text: &str| match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((decode(key), decode(value))),
        _ => Err(Error::usage(format!("{name}: write it as KEY=VALUE,KEY=VALUE"))),
    };
    variable(name).unwrap_or_default().split(',').filter(|text| !text.trim().is_empty()).map(pair).collect()
}
