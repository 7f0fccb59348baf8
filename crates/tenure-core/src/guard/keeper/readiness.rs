//! The keeper's side of a generation's readiness test. A helper does the testing, since that blocks.

use std::io;

use regex_lite::Regex;
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::log::LogFailure;

use super::helper::Helper;
use super::tree::Tree;
use crate::backend::os::ProbeRunner;
use crate::model::spec::{Ready, ServiceSpec};
use crate::model::text::without_colours;
use crate::net::ready::{self, Finding};
use crate::role::Role;
use crate::store::Store;
use crate::store::live::Live;
use crate::wire;

/// Of a longer line, only the end is matched.
const MAX_LINE: usize = 64 * 1024;

pub(super) struct Readiness {
    pub helper: Helper<Finding>,
    /// Tells the helper that the line of `--ready log:` has come. Closing the pipe would not do, since a forked helper
    /// holds this end too.
    line_has_come: Pipe,
}

impl Readiness {
    pub fn start(
        spec: &ServiceSpec,
        store: Store,
        live: Live,
        probes: ProbeRunner,
        earlier_listeners: Option<Vec<u64>>,
        tree: &mut Tree<'_>,
    ) -> io::Result<Self> {
        let (logged, line_has_come) = fd::pipe()?;
        let spec = spec.clone();
        let helper = Helper::start(Role::Readiness, tree, move |findings| {
            let send = |finding: Finding| {
                wire::send(findings, &finding).log_failure();
            };
            if let Some(finding) = ready::wait(&store, &spec, &live, &probes, earlier_listeners, &logged, &send) {
                send(finding);
            }
        })?;
        Ok(Self { helper, line_has_come })
    }

    pub fn report_log_match(&self) {
        fd::write_to_pipe(&self.line_has_come, b"\n").log_failure();
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.helper.as_fd()
    }
}

/// Looks for the line of `--ready log:` in the output as the keeper reads it. The log file would not do, because that is
/// rotated, and a service can print more than it holds between two looks.
pub(super) struct LogMatcher {
    pattern: Regex,
    /// The last line so far, which may not have its end yet.
    unfinished: Vec<u8>,
    pub has_matched: bool,
}

impl LogMatcher {
    /// `None` for any other kind of test.
    pub fn new(ready: &Ready) -> Option<Self> {
        let Ready::Log(pattern) = ready else { return None };
        Some(Self { pattern: Regex::new(pattern).log_failure()?, unfinished: Vec::new(), has_matched: false })
    }

    pub fn take_output(&mut self, output: &[u8]) {
        self.unfinished.extend_from_slice(output);
        let matches = |line: &str| {
            self.pattern.is_match(line) || (line.contains('\x1b') && self.pattern.is_match(&without_colours(line)))
        };
        self.has_matched |= String::from_utf8_lossy(&self.unfinished).lines().any(matches);
        let line_start = memchr::memrchr(b'\n', &self.unfinished).map_or(0, |newline| newline + 1);
        self.unfinished.drain(..line_start.max(self.unfinished.len().saturating_sub(MAX_LINE)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_matched_across_reads_and_through_colours() {
        let mut log = LogMatcher::new(&Ready::Log("^ready in".into())).unwrap();
        log.take_output(b"not ready in time\n\x1b[1mrea");
        assert!(!log.has_matched);
        log.take_output(b"dy\x1b[0m in 3 ms");
        log.take_output(b"\nand more\n");
        assert!(log.has_matched);
    }
}
