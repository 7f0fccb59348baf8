//! Sending the journal to a collector. The cursor moves only past what the collector has taken, or refused for good.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use tenure_core::api::caller::Caller;
use tenure_core::api::export;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::record::Record;
use tenure_core::model::text::printable;

use super::answer::Answer;
use super::collector::Collector;
use super::{otlp, settings};

pub(super) struct Exporter {
    collector: Collector,
    resource: BTreeMap<String, String>,
    /// How long the collector has asked to be left alone, if that is why the latest call has failed.
    pub retry_after: Option<Duration>,
}

#[derive(Default, Clone, Serialize)]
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
        Ok(Self { collector: Collector::new(endpoint)?, resource: settings::resource()?, retry_after: None })
    }

    /// Sends every record that has not been sent. `tally` also counts the batches that went before an error.
    pub fn catch_up(&mut self, caller: &Caller, tally: &mut Tally) -> Result<()> {
        self.retry_after = None;
        export::each_new_batch(caller, |batch| {
            // A batch that fails halfway is sent again as a whole, and must not count twice.
            let mut next = tally.clone();
            if !batch.records.is_empty() {
                self.send(&batch.records, &mut next)?;
            }
            next.damaged += batch.damaged;
            next.overtaken |= batch.overtaken;
            *tally = next;
            Ok(())
        })
    }

    fn send(&mut self, records: &[Record], tally: &mut Tally) -> Result<()> {
        match self.collector.send(&otlp::request(&self.resource, records)) {
            Answer::Taken { discarded, reason } => {
                tally.sent += records.len();
                tally.reject(discarded, reason);
            }
            Answer::TooLarge(_) if records.len() > 1 => {
                let (first, second) = records.split_at(records.len() / 2);
                self.send(first, tally)?;
                self.send(second, tally)?;
            }
            Answer::TooLarge(reason) | Answer::Refused(reason) => tally.reject(otlp::span_count(records), reason),
            Answer::Unavailable { reason, retry_after } => {
                self.retry_after = retry_after;
                let wish = retry_after.map(|wait| format!(", and asks for a wait of {} s", wait.as_secs()));
                let (url, reason, wish) = (&self.collector.url, printable(&reason), wish.unwrap_or_default());
                return Err(Error::failed(format!("cannot export to {url}: {reason}{wish}")));
            }
        }
        Ok(())
    }
}
