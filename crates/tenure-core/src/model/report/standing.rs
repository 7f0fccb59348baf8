//! What is left of each run once the later ones are taken into account.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Grade;
use super::run::{Run, Runner};
use super::subject::Subject;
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
    results: HashMap<Subject, Vec<(BTreeSet<Name>, Grade)>>,
    /// The folders in which each runner has passed.
    passes: HashMap<(SessionName, String), HashSet<String>>,
}

impl Later {
    /// The grade of the latest run of `subject` that had at least these services.
    fn grade(&self, subject: &Subject, services: &BTreeSet<Name>) -> Option<Grade> {
        let repeat = self.results.get(subject)?.iter().find(|(own, _)| own.is_superset(services));
        repeat.map(|(_, grade)| *grade)
    }

    fn has_passed(&self, runner: &Runner) -> bool {
        let Some(folders) = self.passes.get(&(runner.session.clone(), runner.program.clone())) else { return false };
        folders.contains(&runner.folder) || folder::is_uncertain(&runner.folder)
    }
}

/// Drops the runs that a later one replaces, and gives each record the worst of those that it has left.
/// `runs` has the latest to start first. A service that is `live` replaces all its earlier runs.
pub(super) fn of_records(runs: Vec<(usize, Run)>, live: Vec<Subject>) -> HashMap<usize, Standing> {
    let mut later = Later::default();
    later.results.extend(live.into_iter().map(|subject| (subject, vec![(BTreeSet::new(), Grade::Pass)])));
    let mut unseen = HashSet::new();
    let mut standings: HashMap<usize, Standing> = HashMap::new();
    for (place, run) in runs {
        if let Some(subject) = &run.subject {
            if later.grade(subject, &run.services).is_some() {
                continue;
            }
            if !run.is_unseen {
                later.results.entry(subject.clone()).or_default().push((run.services.clone(), run.grade));
            } else if !unseen.insert((subject.clone(), run.services.clone(), run.is_notable)) {
                continue;
            }
        }
        let rank = |standing: &Standing| (standing.grade, standing.is_notable);
        if let Some(standing) = of_run(&run, &later)
            && standings.get(&place).is_none_or(|other| rank(other) <= rank(&standing))
        {
            standings.insert(place, standing);
        }
        if let Some(runner) = run.runner
            && run.grade == Grade::Pass
            && !runner.picks_by_name
        {
            later.passes.entry((runner.session, runner.program)).or_default().insert(runner.folder);
        }
    }
    standings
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
