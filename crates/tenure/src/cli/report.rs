use std::time::Duration;

use clap::Args;

use super::table::{Cell, Tone, table};
use super::{Common, Format, output};
use crate::model::error::Result;
use crate::model::record::Record;
use crate::model::report::{Grade, Report};
use crate::model::text::printable;
use crate::model::time::parse_duration;
use crate::ops::report;

#[derive(Args)]
pub(super) struct Arguments {
    /// Judge only what ended within this long before now
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let report = report::report(&common.caller()?, arguments.since);
    arguments.format.print(&report, || describe(&report))?;
    Ok(report.verdict.exit_code())
}

fn describe(report: &Report) -> String {
    let verdict = match report.verdict {
        Grade::Pass => Cell::toned("pass", Tone::Good),
        Grade::Unknown => Cell::toned("unknown", Tone::Doubt),
        Grade::Fail => Cell::toned("fail", Tone::Bad),
    };
    let groups = [
        ("failed", &report.failed),
        ("unknown", &report.unknown),
        ("running", &report.running),
        ("retained", &report.retained),
    ];
    let counts: String = groups
        .iter()
        .filter(|(_, records)| !records.is_empty())
        .map(|(word, records)| format!(", {} {word}", records.len()))
        .collect();
    let mut text = format!(
        "Session {}: {} ({} passed{counts})\n",
        report.session,
        verdict.paint(output::use_colour()),
        report.passed
    );
    text.extend(report.gaps.iter().map(|gap| format!("Missing evidence: {}\n", printable(gap))));
    let rows = groups.iter().flat_map(|(_, records)| records.iter()).map(|record| {
        [
            Cell::new(&record.id),
            Cell::optional(record.name.as_ref()),
            output::outcome(record),
            Cell::optional(detail(record)),
            Cell::new(output::command(record)),
        ]
    });
    let listed = table(["ID", "NAME", "OUTCOME", "DETAIL", "COMMAND"], rows);
    if listed.is_empty() { text } else { format!("{text}\n{listed}") }
}

fn detail(record: &Record) -> Option<String> {
    let lease = || Some(format!("lease: {}", output::time_left(record)?));
    record.reason.clone().or(record.exit.map(|exit| exit.to_string())).or_else(lease)
}
