//! Cutting a log's bytes into whole lines, each with its time.

use std::time::SystemTime;

use super::GENERATION_NOTE;
use crate::model::time::Timestamp;
use crate::store::log::TimedOutput;

/// A longer line is given out in parts.
const MAX_LINE: usize = 1 << 20;

/// Whole lines that were written at one time.
#[derive(Debug, PartialEq)]
pub(super) struct Batch {
    /// `None` for the lines of a keeper that kept no times.
    pub time: Option<SystemTime>,
    /// Where they go among the lines of other logs. It never falls within one log, whatever the clock has done.
    pub order: SystemTime,
    pub bytes: Vec<u8>,
}

pub(super) struct Splitter {
    /// When the bytes that come next were written.
    time: Option<SystemTime>,
    order: SystemTime,
    /// A line that has no end yet, and when it was begun.
    unfinished: Vec<u8>,
    begun: Option<SystemTime>,
    /// Such a line has been given out, so its end is no empty line.
    was_flushed: bool,
}

impl Splitter {
    pub fn new() -> Self {
        Self { time: None, order: SystemTime::UNIX_EPOCH, unfinished: Vec::new(), begun: None, was_flushed: false }
    }

    pub fn has_unfinished_line(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// `fallback` is the time for lines that have none.
    pub fn split(&mut self, output: &TimedOutput, fallback: Option<SystemTime>) -> Vec<Batch> {
        let (mut batches, mut start) = (Vec::new(), 0);
        for &(index, time) in &output.times {
            // A damaged file of times may be out of order.
            if index > start {
                self.add(&output.bytes[start..index], self.time.or(fallback), &mut batches);
                start = index;
            }
            self.time = time;
        }
        self.add(&output.bytes[start..], self.time.or(fallback), &mut batches);
        if self.unfinished.len() > MAX_LINE {
            batches.extend(self.flush());
        }
        batches
    }

    /// Gives out the line that has no end yet.
    pub fn flush(&mut self) -> Option<Batch> {
        if self.unfinished.is_empty() {
            return None;
        }
        self.was_flushed = true;
        self.unfinished.push(b'\n');
        Some(self.take_unfinished())
    }

    fn add(&mut self, mut bytes: &[u8], time: Option<SystemTime>, batches: &mut Vec<Batch>) {
        if !bytes.is_empty() && std::mem::take(&mut self.was_flushed) {
            bytes = bytes.strip_prefix(b"\n").or(bytes.strip_prefix(b"\r\n")).unwrap_or(bytes);
        }
        if self.has_unfinished_line() {
            let end = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |newline| newline + 1);
            self.unfinished.extend_from_slice(&bytes[..end]);
            if !self.unfinished.ends_with(b"\n") {
                return;
            }
            batches.push(self.take_unfinished());
            bytes = &bytes[end..];
        }
        let (mut lines, rest) = bytes.split_at(memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1));
        while !lines.is_empty() {
            // Without times, each generation is placed by the line that opens it.
            let mut end = lines.len();
            if time.is_none() {
                self.order = self.order.max(generation_start(lines).unwrap_or(self.order));
                end = memchr::memmem::find_iter(lines, GENERATION_NOTE)
                    .find(|at| lines[..*at].ends_with(b"\n"))
                    .unwrap_or(end);
            }
            batches.push(self.batch(time, lines[..end].to_vec()));
            lines = &lines[end..];
        }
        (self.unfinished, self.begun) = (rest.to_vec(), time);
    }

    fn take_unfinished(&mut self) -> Batch {
        let line = std::mem::take(&mut self.unfinished);
        self.batch(self.begun, line)
    }

    fn batch(&mut self, time: Option<SystemTime>, bytes: Vec<u8>) -> Batch {
        self.order = self.order.max(time.unwrap_or(self.order));
        Batch { time, order: self.order, bytes }
    }
}

/// The time in the first of these lines, if that opens a generation.
fn generation_start(lines: &[u8]) -> Option<SystemTime> {
    let line = lines.strip_prefix(GENERATION_NOTE.as_bytes())?.split(|byte| *byte == b'\n').next()?;
    let (_, time) = str::from_utf8(line).ok()?.split_once(" started at ")?;
    Timestamp::try_from(time.to_owned()).ok().map(SystemTime::from)
}

/// Keeps only the last `count` lines.
pub(super) fn keep_tail(batches: &mut Vec<Batch>, mut count: usize) {
    let mut first = batches.len();
    while first > 0 && count > 0 {
        first -= 1;
        let bytes = &mut batches[first].bytes;
        *bytes = crate::store::log::tail(bytes, count).to_vec();
        count = count.saturating_sub(memchr::memchr_iter(b'\n', bytes).count());
    }
    batches.drain(..first);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn output(text: &str, times: &[(usize, u64)]) -> TimedOutput {
        TimedOutput { bytes: text.into(), times: times.iter().map(|(index, time)| (*index, Some(at(*time)))).collect() }
    }

    fn batch(time: Option<u64>, order: u64, text: &str) -> Batch {
        Batch { time: time.map(at), order: at(order), bytes: text.into() }
    }

    #[test]
    fn a_line_has_the_time_of_its_start_and_keeps_its_place_if_the_clock_goes_back() {
        let mut splitter = Splitter::new();
        assert_eq!(splitter.split(&output("a\nb", &[(0, 5)]), None), [batch(Some(5), 5, "a\n")]);
        let batches = splitter.split(&output("c\nd\n", &[(2, 3)]), None);
        assert_eq!(batches, [batch(Some(5), 5, "bc\n"), batch(Some(3), 5, "d\n")]);
    }

    #[test]
    fn the_end_of_a_line_that_was_given_out_is_no_empty_line() {
        let mut splitter = Splitter::new();
        splitter.split(&output("wait", &[(0, 1)]), None);
        assert_eq!(splitter.flush(), Some(batch(Some(1), 1, "wait\n")));
        assert_eq!(splitter.split(&output("\n\n", &[]), None), [batch(Some(1), 1, "\n")]);
    }

    #[test]
    fn lines_without_times_are_placed_by_their_generation() {
        let opening = "tenure: generation 2 started at 1970-01-01T00:00:07.000Z\nnew\n";
        let batches = Splitter::new().split(&output(&format!("old\n{opening}"), &[]), None);
        assert_eq!(batches, [batch(None, 0, "old\n"), batch(None, 7, opening)]);
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(256))]

        #[test]
        fn no_byte_is_lost_whatever_the_times_are(
            reads in prop::collection::vec(("[ab\n]{1,12}", prop::collection::vec((0usize..12, 0u64..9), 0..4)), 0..5),
            count in 0usize..6,
        ) {
            let (mut splitter, mut batches, mut whole) = (Splitter::new(), Vec::new(), String::new());
            for (text, mut times) in reads {
                times.retain(|(index, _)| *index < text.len());
                batches.extend(splitter.split(&output(&text, &times), None));
                whole += &text;
            }
            batches.extend(splitter.flush());
            if !whole.is_empty() && !whole.ends_with('\n') {
                whole.push('\n');
            }
            let joined = |batches: &[Batch]| batches.iter().flat_map(|batch| batch.bytes.clone()).collect::<Vec<_>>();
            prop_assert!(batches.is_sorted_by_key(|batch| batch.order));
            prop_assert_eq!(joined(&batches), whole.as_bytes());
            keep_tail(&mut batches, count);
            prop_assert_eq!(joined(&batches), crate::store::log::tail(whole.as_bytes(), count));
        }
    }
}
