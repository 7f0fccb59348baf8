use std::path::PathBuf;

use clap::Args;

use super::table::{Cell, Tone};
use super::{Common, Format, output};
use crate::model::audit::{Audit, Finding, Verdict};
use crate::model::error::Result;
use crate::model::text::{counted, printable};
use crate::ops::audit;

#[derive(Args)]
pub(super) struct Arguments {
    /// Also read the shell, JavaScript and Python launchers and the unit files here
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let audit = audit::audit(&common.caller()?, &arguments.paths)?;
    arguments.format.print(&audit, || audit.findings.iter().map(paragraph).chain([summary(&audit)]).collect())?;
    Ok(audit.verdict.exit_code())
}

fn paragraph(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        Verdict::Escape => Cell::toned("escape", Tone::Bad),
        Verdict::Unknown => Cell::toned("unknown", Tone::Doubt),
        Verdict::ByDesign => Cell::new("by design"),
    };
    let [subject, reason, fix] = [&finding.subject, &finding.reason, &finding.fix].map(|text| printable(text));
    format!(
        "{}: {subject} [{}]\n  {reason}\n  fix: {fix}\n\n",
        verdict.paint(output::use_colour()),
        finding.kind.name()
    )
}

fn summary(audit: &Audit) -> String {
    let count = |verdict| audit.findings.iter().filter(|finding| finding.verdict == verdict).count();
    if audit.findings.is_empty() {
        return "No findings.\n".into();
    }
    let escapes = counted(count(Verdict::Escape), "escape", "escapes");
    format!("{escapes}, {} unknown, {} by design.\n", count(Verdict::Unknown), count(Verdict::ByDesign))
}
