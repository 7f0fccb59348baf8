//! `tenure report`: prints the session's verdict, and writes it as JUnit XML on request.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tenure_core::api::{RecordFile, report};
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::names::Name;
use tenure_core::model::record::{Outcome, Record};
use tenure_core::model::report::{Filter, Grade, Report, junit, line};
use tenure_core::model::text::{clip, printable};
use tenure_core::model::time::parse_duration;

use super::options::parse_label;
use super::table::{Cell, Tone, table};
use super::{Common, Format, output};

/// A line may hold a whole file, in a here-document. `--json` has all of it.
const MAX_COMMAND: usize = 200;

#[derive(Args)]
pub(super) struct Arguments {
    /// Judge only what ended within this long before now
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Judge only the workloads with this name; may be repeated
    #[arg(long = "name", value_name = "NAME")]
    names: Vec<Name>,
    /// Judge only the workloads with this label; may be repeated, and all must match
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// Also write the report to this file as JUnit XML, whole or not at all
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let Arguments { since, names, labels, junit, format } = arguments;
    let junit_file = junit.map(|path| RecordFile::open_for("the JUnit report", &path)).transpose()?;
    if let Some(file) = &junit_file {
        // An earlier report must not pass for this one if it can't be made.
        file.clear();
    }
    let filter = Filter { names, labels, omits_passes: junit_file.is_none(), ..Filter::default() };
    let report = report::full(&common.caller()?, since, &filter);
    if let Some(file) = &junit_file {
        file.write_bytes(&junit::document(&report).cannot("write XML")?)?;
    }
    format.print(&report, || describe(&report))?;
    Ok(report.verdict.exit_code())
}

fn describe(report: &Report) -> String {
    let verdict = match report.verdict {
        Grade::Pass => Cell::toned("pass", Tone::Good),
        Grade::Unknown => Cell::toned("unknown", Tone::Doubt),
        Grade::Fail => Cell::toned("fail", Tone::Bad),
    };
    let groups = [
        ("failed", Tone::Bad, &report.failed),
        ("unknown", Tone::Doubt, &report.unknown),
        ("running", Tone::Plain, &report.running),
        ("retained", Tone::Plain, &report.retained),
        ("stale", Tone::Doubt, &report.stale),
    ];
    let counts: String = groups
        .iter()
        .filter(|(_, _, records)| !records.is_empty())
        .map(|(word, _, records)| format!(", {} {word}", records.len()))
        .collect();
    let mut text = format!(
        "Session {}: {} ({} passed{counts})\n",
        report.session,
        verdict.paint(output::use_colour()),
        report.passed_count
    );
    text.extend(report.gaps.iter().map(|gap| format!("Missing evidence: {}\n", printable(gap))));
    for process in &report.left_running {
        text += &format!("Left running with no lease: `{}` (pid {})\n", printable(&process.command), process.pid);
    }
    // The same command or name may be listed for two worktrees.
    let folders: HashSet<_> = groups.iter().flat_map(|(_, _, records)| *records).map(|record| &record.cwd).collect();
    let mut rows = Vec::new();
    for (word, tone, records) in groups {
        for record in records {
            let source = if record.reported_by.is_some() { " (reported)" } else { "" };
            rows.push([
                Cell::new(&record.id),
                Cell::optional(record.name.as_ref()),
                Cell::toned(format_args!("{word}{source}"), tone),
                Cell::optional(detail(record)),
                Cell::optional(if folders.len() > 1 { record.cwd.as_ref() } else { None }),
                Cell::new(clip(&line::as_typed(record), MAX_COMMAND)),
            ]);
        }
    }
    let listed = table(["ID", "NAME", "VERDICT", "DETAIL", "FOLDER", "COMMAND"], rows);
    if listed.is_empty() { text } else { format!("{text}\n{listed}") }
}

fn detail(record: &Record) -> Option<String> {
    let lease = || Some(format!("lease: {}", output::time_left(record)?));
    let detail = record.reason.clone().or(record.exit.map(|exit| exit.to_string())).or_else(lease);
    match (record.outcome, detail) {
        (Outcome::Succeeded | Outcome::Failed | Outcome::Running | Outcome::Unknown, detail) => detail,
        (outcome, Some(detail)) => Some(format!("{outcome}: {detail}")),
        (outcome, None) => Some(outcome.to_string()),
    }
}
