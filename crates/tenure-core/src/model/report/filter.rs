//! Which runs a report is asked about.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Grade;
use super::run::Run;
use crate::model::names::Name;
use crate::model::record::Record;
use crate::model::time::Timestamp;

/// The default admits all runs.
#[derive(Debug, Default, Clone)]
pub struct Filter {
    /// A run must have one of these, if any are given.
    pub names: Vec<Name>,
    /// A run must have all of these.
    pub labels: Vec<(String, String)>,
    /// A run must not have ended before this.
    pub from: Option<Timestamp>,
}

impl Filter {
    pub fn admits(&self, name: Option<&Name>, labels: &BTreeMap<String, String>) -> bool {
        let has_name = self.names.is_empty() || name.is_some_and(|name| self.names.contains(name));
        has_name && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    /// A command whose end was never reported goes by its start.
    pub(super) fn is_in_period(&self, record: &Record) -> bool {
        Some(record.ended.unwrap_or(record.started)) >= self.from
    }

    /// Keeps the runs that it admits. Where the latest repeat of one of those is not admitted and has not
    /// passed, it keeps that too, so that a filter never brings back an outdated pass.
    ///
    /// `runs` has each run with its record's place in `ended`, the latest to start first.
    pub(super) fn select(&self, runs: Vec<(usize, Run)>, ended: &[Record]) -> Vec<(usize, Run)> {
        let mut is_kept = vec![false; runs.len()];
        let mut latest = HashMap::new();
        for (index, (place, run)) in runs.iter().enumerate() {
            is_kept[index] = self.is_in_period(&ended[*place]) && self.admits(run.name.as_ref(), &run.labels);
            // A run with `os=mac` is no repeat for someone who asks about `os=linux`.
            let has_other_value =
                self.labels.iter().any(|(key, value)| run.labels.get(key).is_some_and(|own| own != value));
            let Some(subject) = &run.subject else { continue };
            if has_other_value {
                continue;
            }
            let latest = *latest.entry((subject, &run.services)).or_insert(index);
            if is_kept[index] && run.counts && runs[latest].1.grade != Grade::Pass {
                is_kept[latest] = true;
            }
        }
        runs.into_iter().zip(is_kept).filter(|(_, is_kept)| *is_kept).map(|(run, _)| run).collect()
    }

    /// A gap for each part of the filter that matched nothing. `found` has the name of each run that it admitted.
    pub(super) fn unmatched(&self, found: &HashSet<Option<&Name>>) -> Vec<String> {
        let labels: Vec<String> = self.labels.iter().map(|(key, value)| format!("the label {key}={value}")).collect();
        let mut gaps = Vec::new();
        for name in self.names.iter().filter(|name| !found.contains(&Some(name))) {
            let wanted = [&[format!("the name {name}")], &labels[..]].concat();
            gaps.push(format!("no workload has {}", wanted.join(" and ")));
        }
        if self.names.is_empty() && !labels.is_empty() && found.is_empty() {
            gaps.push(format!("no workload has {}", labels.join(" and ")));
        }
        gaps
    }
}
