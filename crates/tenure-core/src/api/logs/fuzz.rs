//! The fuzz target for a service's log and its file of times.

use std::fs::{self, File};
use std::path::Path;

use tenure_sys::files;
use tenure_sys::testing::Target;

use super::is_closing_line;
use super::lines::{Batch, Splitter, keep_tail};
use crate::model::time::Timestamp;
use crate::store::log::{self, LogReader, TimedOutput};

/// The input is both the log and its times. So a mark, which has 16 bytes, is also a part of a line.
pub(crate) const LOG: Target = Target {
    name: "logs",
    seeds: &[
        "\0\0\0\0\0\0\0\0\x01\x02\x03\x04\x05\x06\0\0\x22\0\0\0b\n\0\0\x01\x02\x03\x04\x06\x06\0\0a\nb\nc",
        "tenure: generation 1 started at 2027-01-05T10:00:00Z\na\r\ntenure: generation 1 ended at noon\n",
    ],
    check: |input, folder| {
        is_closing_line(input);
        check_lines(input, &[read_with_times(input, folder)]);
        let reads = input.chunks(input.len() / 5 + 1).map(|read| TimedOutput { bytes: read.into(), times: Vec::new() });
        check_lines(input, &Vec::from_iter(reads));
    },
};

fn read_with_times(input: &[u8], folder: &Path) -> TimedOutput {
    fs::write(folder.join("log"), input).unwrap();
    let id = files::id(&File::open(folder.join("log")).unwrap()).unwrap();
    fs::write(folder.join(format!("times.{id}")), input).unwrap();
    LogReader::from_start(folder).unwrap().read_new_with_times().unwrap()
}

/// Whatever the times are and wherever a read ends, each line comes out once, whole and in order.
fn check_lines(log: &[u8], reads: &[TimedOutput]) {
    let mut splitter = Splitter::new();
    let mut batches: Vec<Batch> = reads.iter().flat_map(|read| splitter.split(read, None)).collect();
    batches.extend(splitter.flush());
    assert!(batches.is_sorted_by_key(|batch| batch.order));
    for batch in &batches {
        assert!(batch.bytes.ends_with(b"\n"));
        _ = batch.time.map(|time| Timestamp::at(time).to_string());
    }

    let joined = |batches: &[Batch]| Vec::from_iter(batches.iter().map(|batch| &batch.bytes[..])).concat();
    let mut expected = log.to_vec();
    if log.last().is_some_and(|last| *last != b'\n') {
        expected.push(b'\n');
    }
    assert_eq!(joined(&batches), expected);
    keep_tail(&mut batches, 3);
    assert_eq!(joined(&batches), log::tail(&expected, 3));
}

#[test]
fn the_seeds_pass() {
    LOG.check_seeds();
}
