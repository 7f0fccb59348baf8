//! Several logs as one, in the order in which their lines were written.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tenure_sys::clock;
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::log::LogFailure;

use super::lines::{self, Batch, Splitter};
use super::stack::Stack;
use super::{POLL_INTERVAL, connect, discard_events, locate, no_log};
use crate::api::caller::Caller;
use crate::api::config::Project;
use crate::api::find::Target;
use crate::model::error::{Cannot, Result};
use crate::model::names::Name;
use crate::model::time::Timestamp;
use crate::store::log::{CUT_NOTE, LogFolder, LogReader};
use crate::store::mailbox::Connection;

/// A line that has no end, such as a prompt, is given out once its log has been silent for this long.
const UNFINISHED_LINE_TIMEOUT: Duration = Duration::from_secs(1);

/// Whole lines of one log, as they were written.
pub struct Lines {
    /// An index of [`Interleaved::labels`].
    pub label: usize,
    /// `None` if their keeper kept no times.
    pub time: Option<Timestamp>,
    pub bytes: Vec<u8>,
}

pub struct Interleaved {
    labels: Vec<String>,
    sources: Vec<Source>,
    opened: SystemTime,
    /// Tells of a write to any of the logs. Without it, they are looked at on a timer.
    changes: Option<Pipe>,
    until: Until,
    /// Lines that were written while the logs were being read. One that was read before may have an earlier line.
    held: Vec<(usize, Batch)>,
    has_ended: bool,
}

/// How long the logs are followed.
enum Until {
    /// Until these services have all ended.
    Ended(Vec<Connection>),
    /// Until the follower stops, since more of the stack may start at any time. `starts` tells of that.
    Stopped { stack: Box<Stack>, starts: Option<Pipe> },
}

struct Source {
    label: usize,
    folder: PathBuf,
    reader: LogReader,
    splitter: Splitter,
    /// When it last had something new.
    active_at: Duration,
}

impl Interleaved {
    /// The logs of these services and steps, or with none of the caller's stack.
    pub fn open(caller: &Caller, targets: &[Target], follow: bool) -> Result<Self> {
        if targets.is_empty() {
            return Self::of_stack(caller, Stack::around(caller), Vec::new(), follow);
        }
        let (mut logs, mut guards) = (Self::new(Vec::new()), Vec::new());
        for target in targets {
            let (record, folder) = locate(caller, target)?;
            if follow {
                guards.extend(connect(caller, &record)?);
            }
            logs.add(folder).map_err(|cause| no_log(target).caused_by(cause))?;
        }
        logs.until = Until::Ended(guards);
        if follow {
            logs.start_watching();
        }
        Ok(logs)
    }

    /// Follows what these entries and their needs write from now on, for a caller that is about to bring them up.
    pub fn of_entries(caller: &Caller, project: &Project, names: &[Name]) -> Result<Self> {
        let names: Vec<Name> = project.select(names)?.iter().map(|definition| definition.name.clone()).collect();
        let labels = names.iter().map(Name::to_string).collect();
        let mut logs = Self::of_stack(caller, Stack::of_entries(caller, project, names)?, labels, true)?;
        for source in &mut logs.sources {
            match LogReader::from_end(&source.folder) {
                Ok(reader) => source.reader = reader,
                // The log is in the middle of a rotation, so its end is reached by reading.
                Err(_) => drop(source.read(None, true)?),
            }
        }
        Ok(logs)
    }

    fn of_stack(caller: &Caller, mut stack: Stack, labels: Vec<String>, follow: bool) -> Result<Self> {
        let mut logs = Self::new(labels);
        let starts = if follow { caller.store()?.watch_starts().log_failure() } else { None };
        for folder in stack.logs_so_far()? {
            // A kept program has no log.
            logs.add(folder).log_failure();
        }
        if follow {
            logs.until = Until::Stopped { stack: Box::new(stack), starts };
            logs.start_watching();
        }
        Ok(logs)
    }

    fn new(labels: Vec<String>) -> Self {
        Self {
            labels,
            sources: Vec::new(),
            opened: SystemTime::now(),
            changes: None,
            until: Until::Ended(Vec::new()),
            held: Vec::new(),
            has_ended: false,
        }
    }

    /// A name for each log. The list may grow.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// All that is kept so far, or the last `tail` lines of each log.
    pub fn so_far(&mut self, tail: Option<usize>) -> Result<Vec<Lines>> {
        let is_last = matches!(&self.until, Until::Ended(guards) if guards.is_empty());
        let (began, mut all) = (SystemTime::now(), Vec::new());
        for source in &mut self.sources {
            let mut batches = source.read(None, is_last)?;
            if source.reader.was_cut() {
                let order = batches.first().map_or(SystemTime::UNIX_EPOCH, |first| first.order);
                batches.insert(0, Batch { time: None, order, bytes: CUT_NOTE.into() });
            }
            if let Some(count) = tail {
                lines::keep_tail(&mut batches, count);
            }
            all.extend(batches.into_iter().map(|batch| (source.label, batch)));
        }
        self.has_ended = is_last;
        Ok(self.in_order(all, began))
    }

    /// Waits for more. Once one of `stop` is ready or the services have ended, it returns the rest, and then `None`.
    pub fn more(&mut self, stop: &[BorrowedFd<'_>]) -> Result<Option<Vec<Lines>>> {
        if self.has_ended {
            return Ok(None);
        }
        let may_have_new_logs = self.wait(stop).cannot("follow the logs")?;
        let (began, mut all) = (SystemTime::now(), Vec::new());
        let known = self.sources.len();
        if may_have_new_logs && let Until::Stopped { stack, .. } = &mut self.until {
            for folder in stack.later_logs()? {
                if folder.last_written().is_some() {
                    self.add(folder).log_failure();
                }
            }
        }
        for (index, source) in self.sources.iter_mut().enumerate() {
            let is_new = index >= known;
            // A line that is read as it comes has a time even if its keeper keeps none.
            let mut batches = source.read(if is_new { None } else { Some(began) }, self.has_ended)?;
            if is_new {
                batches.retain(|batch| batch.order >= self.opened);
            }
            all.extend(batches.into_iter().map(|batch| (source.label, batch)));
        }
        Ok(Some(self.in_order(all, began)))
    }

    /// Does nothing for a log that is there already.
    fn add(&mut self, folder: LogFolder) -> io::Result<()> {
        if self.sources.iter().any(|source| source.folder == folder.path) {
            return Ok(());
        }
        let reader = LogReader::from_start(&folder.path)?;
        if self.changes.as_ref().is_some_and(|watch| fd::watch_also(watch, &folder.path).is_err()) {
            self.changes = None;
        }
        let label = self.label_for(&folder);
        let active_at = clock::awake();
        self.sources.push(Source { label, folder: folder.path, reader, splitter: Splitter::new(), active_at });
        Ok(())
    }

    /// Several sessions or places can have a service of one name.
    fn label_for(&mut self, folder: &LogFolder) -> usize {
        let is_taken = |label: &String| self.sources.iter().any(|source| self.labels[source.label] == *label);
        let plain = [folder.name.to_string(), format!("{} ({})", folder.name, folder.session)];
        let numbered = (2..).map(|number| format!("{} ({number})", folder.name));
        let label = plain.into_iter().chain(numbered).find(|label| !is_taken(label)).unwrap_or_default();
        self.labels.iter().position(|known| *known == label).unwrap_or_else(|| {
            self.labels.push(label);
            self.labels.len() - 1
        })
    }

    /// This comes before the first read, so that no write between the two is missed.
    fn start_watching(&mut self) {
        let watch = fd::watch_nothing().and_then(|watch| {
            for source in &self.sources {
                fd::watch_also(&watch, &source.folder)?;
            }
            Ok(watch)
        });
        self.changes = watch.log_failure();
    }

    /// Returns whether a workload may have started.
    fn wait(&mut self, stop: &[BorrowedFd<'_>]) -> io::Result<bool> {
        let timeout = self.timeout();
        let (guards, starts) = match &mut self.until {
            Until::Ended(guards) => (Some(guards), None),
            Until::Stopped { starts, .. } => (None, starts.as_ref()),
        };
        let mut sources = stop.to_vec();
        sources.extend(guards.iter().flat_map(|guards| guards.iter()).map(AsFd::as_fd));
        sources.extend([starts, self.changes.as_ref()].into_iter().flatten().map(AsFd::as_fd));
        let ready = fd::wait_many(&sources, timeout)?;
        let (stopped, rest) = ready.split_at(stop.len());
        self.has_ended = stopped.contains(&true);
        if let Some(guards) = guards {
            let mut has_gone = rest.iter();
            guards.retain(|_| has_gone.next() != Some(&true));
            self.has_ended |= guards.is_empty();
        }
        discard_events(self.changes.as_ref());
        discard_events(starts);
        Ok(starts.is_none() || rest.first() == Some(&true))
    }

    fn timeout(&self) -> Option<Duration> {
        if !self.held.is_empty() {
            return Some(Duration::ZERO);
        }
        if self.changes.is_none() || matches!(self.until, Until::Stopped { starts: None, .. }) {
            return Some(POLL_INTERVAL);
        }
        let unfinished = self.sources.iter().filter(|source| source.splitter.has_unfinished_line());
        unfinished.map(|source| (source.active_at + UNFINISHED_LINE_TIMEOUT).saturating_sub(clock::awake())).min()
    }

    /// Sorts what a look that `began` then has read. What is later than that is held until the next look, and no longer,
    /// since the clock may have been set back.
    fn in_order(&mut self, read: Vec<(usize, Batch)>, began: SystemTime) -> Vec<Lines> {
        let mut due = std::mem::take(&mut self.held);
        for (label, batch) in read {
            let list = if batch.order > began && !self.has_ended { &mut self.held } else { &mut due };
            list.push((label, batch));
        }
        // The sort is stable, so each log keeps its own order.
        due.sort_by_key(|(_, batch)| batch.order);
        let lines =
            |(label, batch): (usize, Batch)| Lines { label, time: batch.time.map(Timestamp::at), bytes: batch.bytes };
        due.into_iter().map(lines).collect()
    }
}

impl Source {
    /// `fallback` is the time for lines that have none.
    fn read(&mut self, fallback: Option<SystemTime>, is_last: bool) -> Result<Vec<Batch>> {
        let (output, now) = (self.reader.read_new_with_times().cannot("read the log")?, clock::awake());
        if !output.bytes.is_empty() {
            self.active_at = now;
        }
        let mut batches = self.splitter.split(&output, fallback);
        if is_last || now >= self.active_at + UNFINISHED_LINE_TIMEOUT {
            batches.extend(self.splitter.flush());
        }
        Ok(batches)
    }
}
