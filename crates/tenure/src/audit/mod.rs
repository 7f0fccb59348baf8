//! `tenure audit`: finds the work that escapes the slices, on the running machine and in launchers.

mod files;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod launcher;
mod live;
mod machine;
mod rules;
mod snapshot;
mod unit_file;

use std::path::PathBuf;

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::config::{self, AuditSettings};
use tenure_core::api::slices;
use tenure_core::model::error::Result;
use tenure_core::model::text::{counted, printable};

use self::rules::{Audit, Finding, Kind, Rules, Verdict};
use crate::cli::table::{Cell, Tone};
use crate::cli::{Common, Format, output};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Also read the shell, JavaScript and Python launchers and the unit files here
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let audit = audit(&common.caller()?, &arguments.paths)?;
    arguments.format.print(&audit, || audit.findings.iter().map(paragraph).chain([summary(&audit)]).collect())?;
    Ok(audit.verdict.exit_code())
}

/// Gathers the findings and judges them. It only reads.
fn audit(caller: &Caller, paths: &[PathBuf]) -> Result<Audit> {
    let killable = config::killable_slices()?;
    let AuditSettings { agents, guards, accepted } = config::audit_settings()?;
    let rules = Rules { agents, guards, accepted, killable };
    let mut findings = files::scan(paths, &rules);
    if slices::is_booted() {
        findings.extend(live::inspect(caller, &rules));
        findings.extend(files::installed_units(&rules));
    } else {
        // Without systemd, given paths can still be checked in full, as in a container. With no paths, nothing was
        // checked.
        let verdict = if paths.is_empty() { Verdict::Unknown } else { Verdict::ByDesign };
        let reason = "systemd does not run here, so there are no slices, and only the given paths were read";
        findings.push(verdict.of(Kind::Unread, "systemd", reason, "audit the machine that the agents run on"));
    }
    Ok(rules.judge(findings))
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
