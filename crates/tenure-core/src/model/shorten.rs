//! Fits a record into a number of bytes without changing what it says happened.

use super::labels;
use super::record::Record;
use super::text::clip;

/// The most that a stored record takes. With the journal's count of records, it bounds the journal.
pub const STORED: usize = 32 * 1024;
/// The size of a pod's termination log, and the most that one write puts into a pipe undivided, less one for a newline.
pub(crate) const ONE_WRITE: usize = 4095;

/// The record's JSON in at most `limit` bytes, marked `shortened` if anything had to go.
pub(crate) fn json_within(record: &Record, limit: usize) -> Vec<u8> {
    let mut json = record.to_json();
    if json.len() <= limit {
        return json;
    }
    let mut short = Record { shortened: true, ..record.clone() };
    for (items, chars) in [(256, 4096), (64, 1024), (32, 256), (16, 120), (8, 80), (4, 60), (1, 40), (0, 20)] {
        cut(&mut short, items, chars);
        json = short.to_json();
        if json.len() <= limit {
            break;
        }
    }
    json
}

/// The record that [`json_within`] would write.
pub fn within(record: Record, limit: usize) -> Record {
    serde_json::from_slice(&json_within(&record, limit)).unwrap_or(record)
}

fn cut(record: &mut Record, items: usize, chars: usize) {
    record.command.truncate(items.max(1));
    record.retained.truncate(items);
    // A path that is cut would name another place, so a long one is dropped whole.
    record.place.take_if(|place| place.path().len() > chars.max(256));
    if record.attribution.len() > items.max(1) {
        record.attribution.sort_by_key(|service| service.verdict.rank());
        record.attribution.truncate(items.max(1));
    }
    record.attempts.drain(..record.attempts.len().saturating_sub(items.max(1)));
    // Tenure's own labels decide how the record is judged.
    if let Some(first_dropped) = record.labels.keys().nth(items).cloned() {
        record.labels.retain(|key, _| *key < first_dropped || labels::is_reserved(key));
    }
    let mut texts: Vec<&mut String> = record.command.iter_mut().chain(record.labels.values_mut()).collect();
    texts.extend(record.cwd.iter_mut().chain(&mut record.reason));
    if let Some(cleanup) = &mut record.cleanup {
        cleanup.ended.truncate(items);
        cleanup.survivors.truncate(items.max(1));
        if let Some(suspects) = &mut cleanup.suspects {
            suspects.truncate(items.max(1));
        }
        let left = cleanup.survivors.iter_mut().chain(cleanup.suspects.iter_mut().flatten());
        texts.extend(cleanup.ended.iter_mut().chain(left).map(|process| &mut process.command));
    }
    for text in texts {
        *text = clip(text, chars).into_owned();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::record::{Outcome, Process};

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(48))]

        #[test]
        fn any_record_fits_and_keeps_its_verdict(count in 0usize..120, length in 0usize..600, c: char) {
            let text = c.to_string().repeat(length);
            let mut record = Record::sample("big", Outcome::Failed);
            record.command = vec![text.clone(); count];
            record.labels = (0..count).map(|n| (format!("{n:064}"), text.clone())).collect();
            record.labels.insert(labels::HOLDS.into(), "job".into());
            let cleanup = record.cleanup.as_mut().unwrap();
            cleanup.ended = vec![Process { pid: 1, start: "1".into(), command: text }; count];
            cleanup.ended_count = count;

            let json = json_within(&record, ONE_WRITE);
            prop_assert!(json.len() <= ONE_WRITE);
            let read: Record = serde_json::from_slice(&json).unwrap();
            prop_assert_eq!(read.shortened, read != record);
            prop_assert!(read.labels.contains_key(labels::HOLDS));
            prop_assert_eq!((read.outcome, read.cleanup.unwrap().ended_count), (Outcome::Failed, count));
        }
    }
}
