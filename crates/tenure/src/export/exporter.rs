//! Sending the journal to a collector. The cursor moves only past what the collector has taken, or refused for good.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use tenure_core::api::caller::Caller;
use tenure_core::api::export::{self, Batch, Receiver};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::record::Record;
use tenure_core::model::text::printable;

use super::answer::Answer;
use super::collector::Collector;
use super::{otlp, settings};

pub(super) struct Exporter {
    collector: Collector,
    resource: BTreeMap<String, String>,
    /// It shrinks when the collector finds a batch too large.
    max_records: usize,
    pub tally: Tally,
    /// How long the collector has asked to be left alone, if that is why the latest call has failed.
    pub retry_after: Option<Duration>,
}

#[derive(Default, Serialize)]
pub(super) struct Tally {
    /// Records that the collector took.
    pub sent: usize,
    /// Spans that it refused for good, or took and then discarded.
    pub rejected_spans: u64,
    #[serde(skip)]
    pub rejection: String,
    /// Lines of the journal that can't be read.
    pub damaged: usize,
    /// The journal has dropped records that may not have been sent.
    pub overtaken: bool,
}

impl Tally {
    fn reject(&mut self, spans: u64, reason: String) {
        if spans > 0 {
            (self.rejected_spans, self.rejection) = (self.rejected_spans.saturating_add(spans), reason);
        }
    }
}

impl Exporter {
    pub fn new(endpoint: Option<String>) -> Result<Self> {
        let (collector, resource) = (Collector::new(endpoint)?, settings::resource()?);
        Ok(Self { collector, resource, max_records: usize::MAX, tally: Tally::default(), retry_after: None })
    }

    /// Sends every record that has not been sent.
    pub fn catch_up(&mut self, caller: &Caller) -> Result<()> {
        self.retry_after = None;
        export::each_new_batch(caller, self)
    }

    /// Returns `false` if the records must go in smaller batches.
    fn send(&mut self, records: &[Record]) -> Result<bool> {
        match self.collector.send(&otlp::request(&self.resource, records)) {
            Answer::Taken { discarded, reason } => {
                self.tally.sent += records.len();
                self.tally.reject(discarded, reason);
            }
            Answer::TooLarge(_) if records.len() > 1 => {
                self.max_records = records.len() / 2;
                return Ok(false);
            }
            Answer::TooLarge(reason) => {
                // It was this record, and not the number of them.
                self.max_records = usize::MAX;
                self.tally.reject(otlp::span_count(records), reason);
            }
            Answer::Refused(reason) => self.tally.reject(otlp::span_count(records), reason),
            Answer::Unavailable { reason, retry_after } => {
                self.retry_after = retry_after;
                let wish = retry_after.map(|wait| format!(", and asks for a wait of {} s", wait.as_secs()));
                let (url, reason, wish) = (&self.collector.url, printable(&reason), wish.unwrap_or_default());
                return Err(Error::failed(format!("cannot export to {url}: {reason}{wish}")));
            }
        }
        Ok(true)
    }
}

impl Receiver for Exporter {
    fn max_records(&self) -> usize {
        self.max_records
    }

    fn receive(&mut self, batch: &Batch) -> Result<bool> {
        if !batch.records.is_empty() && !self.send(&batch.records)? {
            return Ok(false);
        }
        self.tally.damaged += batch.damaged;
        self.tally.overtaken |= batch.overtaken;
        Ok(true)
    }
}
