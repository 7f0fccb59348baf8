//! When a live service is restarted. [`Findings::remedy`] has the rule, and the rest of `api` asks it through here.

use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::model::fresh::{Change, Demand, Findings, Remedy};
use crate::store::live::Live;

/// What this caller is to do about a service that has been compared with the disk.
pub(super) fn remedy(caller: &Caller, service: &Live, findings: &Findings, demand: Demand) -> Remedy {
    // A kept program can't be started again, and a command that the service itself has started would end with it.
    if demand != Demand::Restart && (service.kept || caller.runs_in(&service.record)) {
        return Remedy::Keep;
    }
    findings.remedy(demand)
}

/// Whether this caller is to restart or replace the service.
pub(in crate::api) fn needs_restart(caller: &Caller, service: &Live, findings: &Findings, demand: Demand) -> bool {
    remedy(caller, service, findings, demand) != Remedy::Keep
}

/// Whether this change alone is a reason to restart or replace a service of the file.
pub(in crate::api) fn would_restart(project: &Project, service: &Definition, change: Change, demand: Demand) -> bool {
    let findings = Findings {
        tracked: service.tracked.clone(),
        follows_definition: project.is_worktree_stack(),
        changes: vec![change],
        ..Findings::default()
    };
    findings.remedy(demand) != Remedy::Keep
}
