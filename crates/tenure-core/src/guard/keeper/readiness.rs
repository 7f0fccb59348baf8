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
    /// For `--ready log:`, until the line has come.
    log: Option<LogMatcher>,
    /// Tells the helper that it has. Closing the pipe would not do, since a forked helper holds this end too.
    line_has_come: Pipe,
}

impl Readiness {
    pub fn start(
        spec: &ServiceSpec,
        store: Store,
        live: Live,
        probes: ProbeRunner,
        tree: &mut Tree<'_>,
    ) -> io::Result<Self> {
        let log = match &spec.ready {
            Ready::Log(pattern) => {
                Regex::new(pattern).ok().map(|pattern| LogMatcher { pattern, unfinished: Vec::new() })
            }
            _ => None,
        };
        let (logged, line_has_come) = fd::pipe()?;
        let spec = spec.clone();
        let helper = Helper::start(Role::Readiness, tree, move |findings| {
            if let Some(finding) = ready::wait(&store, &spec, &live, &probes, &logged) {
                wire::send(findings, &finding).log_failure();
            }
        })?;
        Ok(Self { helper, log, line_has_come })
    }

    /// Takes the service's output as the keeper reads it. The log file would not do, because that is rotated, and a
    /// service can print more than it holds between two looks.
    pub fn take_output(&mut self, output: &[u8]) {
        if self.log.as_mut().is_some_and(|log| log.matches(output)) {
            self.log = None;
            fd::write_to_pipe(&self.line_has_come, b"\n").log_failure();
        }
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.helper.as_fd()
    }
}

struct LogMatcher {
    pattern: Regex,
    /// The last line so far, which may not have its end yet.
    unfinished: Vec<u8>,
}

impl LogMatcher {
    fn matches(&mut self, output: &[u8]) -> bool {
        self.unfinished.extend_from_slice(output);
        let matches = |line: &str| {
            self.pattern.is_match(line) || (line.contains('\x1b') && self.pattern.is_match(&without_colours(line)))
        };
        let has_matched = String::from_utf8_lossy(&self.unfinished).lines().any(matches);
        let line_start = memchr::memrchr(b'\n', &self.unfinished).map_or(0, |newline| newline + 1);
        self.unfinished.drain(..line_start.max(self.unfinished.len().saturating_sub(MAX_LINE)));
        has_matched
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_matched_across_reads_and_through_colours() {
        let mut log = LogMatcher { pattern: Regex::new("^ready in").unwrap(), unfinished: Vec::new() };
        assert!(!log.matches(b"not ready in time\n\x1b[1mrea"));
        assert!(log.matches(b"dy\x1b[0m in 3 ms"));
    }
}
