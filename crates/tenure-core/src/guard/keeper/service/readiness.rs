//! The keeper's side of a generation's readiness test. A helper does the testing, since that blocks.

use std::io;

use regex_lite::Regex;
use tenure_sys::environment::Environment;
use tenure_sys::fd::{self, Pipe};
use tenure_sys::log::LogFailure;

use super::Service;
use crate::backend::os::ProbeRunner;
use crate::guard::keeper::helper::Helper;
use crate::guard::keeper::tree::Tree;
use crate::model::error::{Error, Result};
use crate::model::spec::Ready;
use crate::model::text::without_colours;
use crate::net::ready::{self, Finding};
use crate::role::Role;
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

impl Service {
    /// Whether a generation's probe will run where a sweep would not find it. That is known only after the spawn, which
    /// may be what gives the service its cgroup.
    pub fn has_loose_probe(&self, live: &Live) -> bool {
        matches!(self.spec.ready, Ready::Command(_)) && ProbeRunner::new(live, Environment::default()).is_loose()
    }

    pub fn start_readiness_test(&mut self, live: &Live, probes: ProbeRunner, tree: &mut Tree<'_>) -> io::Result<()> {
        let (store, spec, live) = (self.store.clone(), self.spec.clone(), live.clone());
        let earlier_listeners = self.earlier_listeners.take();
        let (logged, line_has_come) = fd::pipe()?;
        let helper = Helper::start(Role::Readiness, tree, move |findings| {
            let send = |finding: Finding| {
                wire::send(findings, &finding).log_failure();
            };
            if let Some(finding) = ready::wait(&store, &spec, &live, &probes, earlier_listeners, &logged, &send) {
                send(finding);
            }
        })?;
        self.readiness = Some(Readiness { helper, line_has_come });
        self.report_log_match();
        Ok(())
    }

    pub(super) fn report_log_match(&mut self) {
        if let Some(readiness) = &self.readiness
            && self.log_matcher.take_if(|matcher| matcher.has_matched).is_some()
        {
            fd::write_to_pipe(&readiness.line_has_come, b"\n").log_failure();
        }
    }

    /// For when the test's helper has written or gone. It is an error if that was killed, since the generation would
    /// then never become ready.
    pub fn take_finding(&mut self) -> Result<Option<Finding>> {
        let Some(readiness) = &mut self.readiness else { return Ok(None) };
        match readiness.helper.receive() {
            Some(mut findings) => Ok(findings.pop()),
            None => Err(Error::system("the readiness test was killed before it had a result")),
        }
    }

    pub fn end_readiness_test(&mut self, tree: &mut Tree<'_>) {
        if let Some(readiness) = self.readiness.take() {
            tree.end_helper(readiness.helper.pid);
        }
    }
}

/// Looks for the line of `--ready log:` in the output as the keeper reads it. The log file would not do, because that is
/// rotated, and a service can print more than it holds between two looks.
pub(super) struct LogMatcher {
    pattern: Regex,
    /// The last line so far, which may not have its end yet.
    unfinished: Vec<u8>,
    pub(super) has_matched: bool,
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
