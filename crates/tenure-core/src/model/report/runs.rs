//! The runs in a session's records, the latest to start first.
//!
//! A session may have 100,000 records. So only their order is held, and each walk through the runs reads them again.

use std::borrow::Cow;
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::HashMap;

use super::run::{self, Run};
use super::stash::Doubts;
use super::subject::{Inputs, PlaceFinder};
use super::{Grade, line};
use crate::model::labels;
use crate::model::names::Id;
use crate::model::record::Record;
use crate::model::time::Timestamp;

/// The records that have ended, in the journal's order, newest first. After those it may have a client's commands that
/// began and have no end.
pub trait Records {
    fn count(&self) -> usize;

    /// `None` if it can no longer be read.
    fn at(&self, index: usize) -> Option<Cow<'_, Record>>;
}

impl Records for Vec<Record> {
    fn count(&self) -> usize {
        self.len()
    }

    fn at(&self, index: usize) -> Option<Cow<'_, Record>> {
        self.get(index).map(Cow::Borrowed)
    }
}

/// The runs of one record that count as started at one time.
struct Start {
    time: Timestamp,
    index: u32,
    /// The record may have runs of other times too.
    is_part: bool,
}

pub(super) struct Runs<'a> {
    ended: &'a dyn Records,
    live: &'a [Record],
    find_place: PlaceFinder<'a>,
    starts: Vec<Start>,
    /// The workloads that Tenure ran, by their start. The indices of the live ones follow those of the ended.
    workloads: Vec<(Timestamp, u32)>,
    inputs: HashMap<Id, Inputs>,
    doubts: Doubts,
    has_lost_records: Cell<bool>,
}

fn mentions(record: &Record, text: &str) -> bool {
    record.command.iter().any(|word| word.contains(text))
}

fn may_call_tenure(record: &Record) -> bool {
    record.reported_by.is_some() && mentions(record, "tenure")
}

impl<'a> Runs<'a> {
    /// `note` is shown each record that a report covers, once.
    pub fn of(
        live: &'a [Record],
        ended: &'a dyn Records,
        find_place: PlaceFinder<'a>,
        mut note: impl FnMut(usize, &Record),
    ) -> Self {
        let mut runs = Self {
            ended,
            live,
            find_place,
            starts: Vec::new(),
            workloads: Vec::new(),
            inputs: HashMap::new(),
            doubts: Doubts::default(),
            has_lost_records: Cell::new(false),
        };
        runs.workloads.extend(live.iter().map(|record| record.started).zip(ended.count() as u32..));
        let (mut callers, mut may_stash) = (Vec::new(), false);
        for index in 0..ended.count() as u32 {
            let Some(record) = runs.record(index).filter(|it| !labels::is_left_out_of_reports(it)) else { continue };
            note(index as usize, &record);
            may_stash |= mentions(&record, "stash");
            if may_call_tenure(&record) {
                callers.push(index);
                continue;
            }
            runs.starts.push(Start { time: record.started, index, is_part: false });
            if record.reported_by.is_none() {
                runs.workloads.push((record.started, index));
            }
        }
        if callers.is_empty() {
            runs.workloads = Vec::new();
        }
        runs.workloads.sort_by_key(|(started, _)| *started);
        for index in callers {
            runs.add_caller(index);
        }
        // Of two that started in one millisecond, the later to end comes first.
        runs.starts.sort_unstable_by_key(|start| (Reverse(start.time), start.index));
        if may_stash {
            runs.doubts = Doubts::among(&runs, find_place);
        }
        runs
    }

    /// What follows a call of Tenure in a line has started after that call's workload.
    fn add_caller(&mut self, index: u32) {
        let Some(record) = self.record(index) else { return };
        let workloads = self.workloads_of(&record);
        let workloads: Vec<&Record> = workloads.iter().map(AsRef::as_ref).collect();
        self.inputs.extend(line::inputs_of_calls(&record, &workloads));
        let mut times: Vec<_> =
            line::runs(&record, &workloads, self.find_place).iter().map(|run| run.started).collect();
        times.dedup();
        self.starts.extend(times.into_iter().map(|time| Start { time, index, is_part: true }));
    }

    pub fn record(&self, index: u32) -> Option<Cow<'a, Record>> {
        if let Some(among_live) = (index as usize).checked_sub(self.ended.count()) {
            return self.live.get(among_live).map(Cow::Borrowed);
        }
        let record = self.ended.at(index as usize);
        if record.is_none() {
            self.has_lost_records.set(true);
        }
        record
    }

    /// Whether a record could not be read again. The runs are then not all there.
    pub fn has_lost_records(&self) -> bool {
        self.has_lost_records.get()
    }

    fn workloads_of(&self, line: &Record) -> Vec<Cow<'a, Record>> {
        if !may_call_tenure(line) {
            return Vec::new();
        }
        let later = &self.workloads[self.workloads.partition_point(|(started, _)| *started < line.started)..];
        line::possible_workloads(line, later.iter().filter_map(|(_, index)| self.record(*index)))
    }

    /// The runs of one record, in the order of its commands.
    fn of_record(&self, record: &Record) -> Vec<Run> {
        if record.reported_by.is_none() {
            let inputs = self.inputs.get(&record.id).cloned().unwrap_or_default();
            return run::of_workload(record, Grade::of(record), &inputs, self.find_place);
        }
        let workloads = self.workloads_of(record);
        let mut runs = line::runs(record, &Vec::from_iter(workloads.iter().map(AsRef::as_ref)), self.find_place);
        if record.ended.is_none() {
            // It may have been denied, and never run. So only a test counts, which is likely to be run again.
            runs.retain(|run| run.counts && run.is_test);
            for run in &mut runs {
                run.is_notable = false;
            }
        }
        runs
    }

    /// Shows `visit` each run, with its number in this order, its record's index and its record. A run has the
    /// same number on every walk.
    pub fn each(&self, mut visit: impl FnMut(usize, usize, &Record, Run)) {
        let mut number = 0;
        for start in &self.starts {
            let Some(record) = self.record(start.index) else { continue };
            for mut run in self.of_record(&record).into_iter().rev() {
                if !start.is_part || run.started == start.time {
                    self.doubts.apply(number, &mut run);
                    visit(number, start.index as usize, &record, run);
                    number += 1;
                }
            }
        }
    }
}
