//! Which runs a report is asked about.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Grade;
use super::runs::Runs;
use super::subject::Digest;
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
    /// Passes are only counted, and not kept.
    pub omits_passes: bool,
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

    /// Says for each run's number whether it is kept. `None` if all are.
    ///
    /// Where the latest repeat of an admitted run is not admitted and has not passed, that is kept too, so that a filter
    /// never brings back an outdated pass.
    pub(super) fn select(&self, runs: &Runs<'_>) -> Option<Vec<bool>> {
        if self.names.is_empty() && self.labels.is_empty() && self.from.is_none() {
            return None;
        }
        let (mut is_kept, mut latest) = (Vec::new(), HashMap::new());
        runs.each(|number, _, record, run| {
            is_kept.push(self.is_in_period(record) && self.admits(run.name.as_ref(), &run.labels));
            // A run with `os=mac` is no repeat for someone who asks about `os=linux`.
            let has_other_value =
                self.labels.iter().any(|(key, value)| run.labels.get(key).is_some_and(|own| own != value));
            if has_other_value {
                return;
            }
            let Some(subject) = &run.subject else { return };
            let (latest, grade) = *latest.entry(Digest::of(&(subject, &run.services))).or_insert((number, run.grade));
            if is_kept[number] && run.counts && grade != Grade::Pass {
                is_kept[latest] = true;
            }
        });
        Some(is_kept)
    }

    pub(super) fn own_name(&self, name: Option<&Name>) -> Option<&Name> {
        self.names.iter().find(|own| Some(*own) == name)
    }

    /// A gap for each part of the filter that matched nothing. `found` has the name of each run that it admitted, or
    /// `None` in place of one that it does not ask about.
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
