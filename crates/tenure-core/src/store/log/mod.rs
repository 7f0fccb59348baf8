//! A service's output: two files of bounded size, shared by all of its generations.

mod listing;
mod reader;
mod times;
mod writer;

use std::fs;
use std::path::Path;

pub(crate) use self::listing::LogFolder;
pub(crate) use self::reader::{LogReader, TimedOutput};
pub(crate) use self::writer::LogWriter;
use super::log_unless_missing;
use super::services::ServiceFolder;

const NEWER: &str = "log";
const OLDER: &str = "log.1";
/// Exists once output has been dropped.
const CUT: &str = "log.cut";
pub(crate) const CUT_NOTE: &str = "tenure: earlier output was cut; a log keeps its last 4 to 8 MiB\n";

impl AsRef<Path> for ServiceFolder {
    fn as_ref(&self) -> &Path {
        self.path()
    }
}

/// The last `count` lines.
pub(crate) fn tail(output: &[u8], count: usize) -> &[u8] {
    let Some(skipped) = count.checked_sub(1) else { return &[] };
    let lines = output.strip_suffix(b"\n").unwrap_or(output);
    memchr::memrchr_iter(b'\n', lines).nth(skipped).map_or(output, |newline| &output[newline + 1..])
}

pub(super) fn remove_if(folder: &Path, is_old: impl Fn(&Path) -> bool) {
    if is_old(&folder.join(NEWER)) {
        for name in [OLDER, CUT, NEWER] {
            log_unless_missing(fs::remove_file(folder.join(name)));
        }
        times::remove_unused(folder);
        super::services::remove_notes(folder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_counts_an_unfinished_line() {
        assert_eq!(tail(b"a\nb\nc\n", 2), b"b\nc\n");
        assert_eq!(tail(b"a\nb\nc", 1), b"c");
        assert_eq!(tail(b"a\nb\n", 9), b"a\nb\n");
        assert_eq!(tail(b"a\n", 0), b"");
    }
}
