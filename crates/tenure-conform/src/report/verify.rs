//! `verify`: the files are whole, and the evidence gives the recorded verdicts.

use std::path::Path;

use serde::de::DeserializeOwned;

use super::manifest::{self, Manifest};
use super::{ADAPTER, Observer, PAGE, Played, REPORT, RESULTS, Report, SCHEMA, page};
use crate::evidence::Began;
use crate::grade::RowResult;
use crate::text::{Context, complain, say};

/// The exit status: 0 if the run in `dir` holds up, and 1 if not.
pub fn verify(dir: &Path) -> u8 {
    match examine(dir) {
        Ok(summary) => {
            say(&summary);
            0
        }
        Err(problems) => {
            for problem in &problems {
                complain(problem);
            }
            1
        }
    }
}

fn load<T: DeserializeOwned>(dir: &Path, name: &str) -> Result<T, Vec<String>> {
    let bytes = super::read(dir, name).map_err(alone)?;
    serde_json::from_slice(&bytes).cannot(format!("read {name}")).map_err(alone)
}

fn alone(problem: String) -> Vec<String> {
    vec![problem]
}

fn examine(dir: &Path) -> Result<String, Vec<String>> {
    let found = Manifest::of(dir).map_err(alone)?;
    let mut problems = load::<Manifest>(dir, manifest::NAME)?.differences(&found);
    if !problems.is_empty() {
        return Err(problems);
    }

    // From here on, assume that whoever changed a file also updated the manifest.
    let report: Report = load(dir, REPORT)?;
    if report.schema != SCHEMA {
        return Err(alone(format!("{REPORT} has schema {}, not {SCHEMA}", report.schema)));
    }
    let trials = report.selection.trials().map_err(alone)?;
    let played = super::grade(dir, &trials);
    let rows: Vec<&RowResult> = played.iter().flat_map(|played| &played.rows).collect();
    problems.extend(strays(&found, &played));
    problems.extend(changed_rows(&load::<Vec<RowResult>>(dir, RESULTS)?, &rows));
    problems.extend(changed_circumstances(&report, &played));
    let page = super::read(dir, PAGE).map_err(alone)?;
    if problems.is_empty() && page != page::render(&report, &played).as_bytes() {
        problems.push(format!("{PAGE} is not the page that the evidence gives"));
    }
    if problems.is_empty() {
        let (files, total) = (found.sha256.len(), rows.len());
        let matching = rows.iter().filter(|row| row.matches()).count();
        return Ok(format!("verified: {files} files, {total} rows graded again, {matching} of them as expected"));
    }
    if report.observer != Observer::this() {
        let theirs = report.observer.describe();
        problems.push(format!("note: another build, {theirs}, made this run"));
    }
    Err(problems)
}

/// Files that no run of these trials writes, and the adapter if it is missing.
fn strays(found: &Manifest, played: &[Played]) -> Vec<String> {
    let belongs = |name: &str| {
        [ADAPTER, PAGE, REPORT, RESULTS].contains(&name)
            || played.iter().any(|played| played.trial.evidence_path() == name)
    };
    let strays = found.sha256.keys().filter(|name| !belongs(name));
    let missing = (!found.sha256.contains_key(ADAPTER)).then(|| format!("{ADAPTER} is missing"));
    strays.map(|name| format!("{name} is no part of this run")).chain(missing).collect()
}

fn changed_rows(recorded: &[RowResult], rows: &[&RowResult]) -> Vec<String> {
    if recorded.len() != rows.len() {
        return alone(format!("{RESULTS} has {} rows, not {}", recorded.len(), rows.len()));
    }
    let changed = recorded.iter().zip(rows).filter(|(recorded, row)| recorded != *row);
    let describe = |(recorded, row): (&RowResult, &&RowResult)| {
        let (title, said, status) = (row.title(), recorded.status, row.status);
        if said == status {
            format!("{title}: its details are not what the evidence gives")
        } else {
            format!("{title}: recorded as {said}, but the evidence gives {status}")
        }
    };
    changed.map(describe).collect()
}

fn changed_circumstances(report: &Report, played: &[Played]) -> Vec<String> {
    let mut problems = Vec::new();
    if report.cleanup_problems != super::cleanup_problems(played) {
        problems.push(format!("{REPORT} is wrong about the cleanup"));
    }
    if report.subject.version != super::subject_version(played) {
        problems.push(format!("{REPORT} is wrong about the subject's version"));
    }
    let foreign = |began: &Began| !began.label.starts_with(&report.label) || began.time_scale != report.time_scale;
    for Played { trial, log, .. } in played {
        if log.as_ref().is_ok_and(|log| log.require(foreign).is_ok()) {
            problems.push(format!("{} is from another run", trial.evidence_path()));
        }
    }
    problems
}
