//! What is left of each run once the later ones are taken into account.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Grade;
use super::run::{Run, Runner};
use super::subject::{Digest, Subject};
use crate::model::names::{Name, SessionName};
use crate::model::shell::folder;

const PART_LEFT_OUT: &str = "a full run has passed since, but may leave these tests out; run them again";

/// What still counts of one record.
pub(super) struct Standing {
    pub grade: Grade,
    pub reason: Option<String>,
    pub is_notable: bool,
}

/// The runs that started after the one in hand.
#[derive(Default)]
struct Later {
    /// The services and the grade of each run that is not replaced, the latest first.
    results: HashMap<Digest, Vec<(BTreeSet<Name>, Grade)>>,
    /// The folders in which each runner has passed.
    passes: HashMap<(SessionName, String), HashSet<String>>,
}

impl Later {
    /// The grade of the latest run of `subject` that had at least these services.
    fn grade(&self, subject: &Subject, services: &BTreeSet<Name>) -> Option<Grade> {
        let repeat = self.results.get(&Digest::of(subject))?.iter().find(|(own, _)| own.is_superset(services));
        repeat.map(|(_, grade)| *grade)
    }

    fn add(&mut self, subject: &Subject, services: BTreeSet<Name>, grade: Grade) {
        // Most subjects have one result.
        self.results.entry(Digest::of(subject)).or_insert_with(|| Vec::with_capacity(1)).push((services, grade));
    }

    fn has_passed(&self, runner: &Runner) -> bool {
        let Some(folders) = self.passes.get(&(runner.session.clone(), runner.program.clone())) else { return false };
        folders.contains(&runner.folder) || folder::is_uncertain(&runner.folder)
    }
}

/// Drops the runs that a later one replaces, and gives each record the worst of those that it has left.
pub(super) struct Standings {
    later: Later,
    unseen: HashSet<Digest>,
    /// The grade of the record at each index, and whether it is notable.
    ranks: Vec<Option<(Grade, bool)>>,
    reasons: HashMap<usize, String>,
}

impl Standings {
    /// A service that is `live` replaces all its earlier runs.
    pub fn new(records: usize, live: &[Subject]) -> Self {
        let mut later = Later::default();
        for subject in live {
            later.add(subject, BTreeSet::new(), Grade::Pass);
        }
        Self { later, unseen: HashSet::new(), ranks: vec![None; records], reasons: HashMap::new() }
    }

    /// The latest run to start must come first.
    pub fn add(&mut self, index: usize, run: Run) {
        if let Some(subject) = &run.subject {
            if self.later.grade(subject, &run.services).is_some() {
                return;
            }
            if !run.is_unseen {
                self.later.add(subject, run.services.clone(), run.grade);
            } else if !self.unseen.insert(Digest::of(&(subject, &run.services, run.is_notable))) {
                return;
            }
        }
        if let Some(Standing { grade, reason, is_notable }) = of_run(&run, &self.later)
            && self.ranks[index] <= Some((grade, is_notable))
        {
            self.ranks[index] = Some((grade, is_notable));
            match reason {
                Some(reason) => self.reasons.insert(index, reason),
                None => self.reasons.remove(&index),
            };
        }
        if let Some(runner) = run.runner
            && run.grade == Grade::Pass
            && !runner.picks_by_name
        {
            self.later.passes.entry((runner.session, runner.program)).or_default().insert(runner.folder);
        }
    }

    /// That of each record, in their order.
    pub fn into_all(self) -> impl Iterator<Item = Option<Standing>> {
        let Self { ranks, mut reasons, .. } = self;
        let standing = move |(index, rank): (usize, Option<(Grade, bool)>)| {
            rank.map(|(grade, is_notable)| Standing { grade, reason: reasons.remove(&index), is_notable })
        };
        ranks.into_iter().enumerate().map(standing)
    }
}

/// The standing of a run that no repeat has replaced. `None` if it does not count.
fn of_run(run: &Run, later: &Later) -> Option<Standing> {
    if !run.counts {
        return None;
    }
    let mut standing = Standing { grade: run.grade, reason: run.reason.clone(), is_notable: run.is_notable };
    if run.grade == Grade::Pass {
        return Some(standing);
    }
    for (whole, surely_includes) in &run.part_of {
        if later.grade(whole, &run.services) != Some(Grade::Pass) {
            continue;
        }
        if !run.is_the_clients {
            // What Tenure ran keeps its verdict until it has itself been repeated.
            standing.is_notable = false;
        } else if *surely_includes {
            return None;
        } else {
            standing = Standing { grade: Grade::Unknown, reason: Some(PART_LEFT_OUT.into()), is_notable: false };
        }
    }
    // The agent has most likely dealt with it, though that is not certain enough for the verdict.
    if run.is_the_clients && run.runner.as_ref().is_some_and(|runner| later.has_passed(runner)) {
        standing.is_notable = false;
    }
    Some(standing)
}
