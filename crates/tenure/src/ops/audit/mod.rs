//! Gathering what `audit` judges. It only reads.

mod files;
mod live;

use std::path::PathBuf;

use super::caller::Caller;
use super::{config, slices};
use crate::contain::manager;
use crate::model::audit::{Audit, Finding, Kind, Rules, Verdict};
use crate::model::error::Result;

pub(crate) fn audit(caller: &Caller, paths: &[PathBuf]) -> Result<Audit> {
    let rules = Rules { killable: slices::killable()?, ..config::audit_rules()? };
    let mut findings = files::scan(paths, &rules);
    if manager::is_booted() {
        findings.extend(live::inspect(caller, &rules));
        findings.extend(files::installed_units(&rules));
    } else {
        // Someone who checks launchers in a container has been told all that there is to know.
        let verdict = if paths.is_empty() { Verdict::Unknown } else { Verdict::ByDesign };
        let reason = "systemd does not run here, so there are no slices, and only the given paths were read";
        findings.push(verdict.of(Kind::Unread, "systemd", reason, "audit the machine that the agents run on"));
    }
    Ok(rules.judge(findings))
}

fn unread(subject: impl ToString, cause: impl std::fmt::Display, fix: &str) -> Finding {
    Verdict::Unknown.of(Kind::Unread, subject, format!("it can't be read: {cause}"), fix)
}
