//! Recording a shell command that Tenure did not run, on its client's word.

use super::client::Client;
use super::event::Finished;
use crate::model::error::{Cannot, Result};
use crate::model::names::Id;
use crate::model::record::{Cleanup, Kind, Record};
use crate::model::shell::{self, Simple};
use crate::model::spec::Spec;
use crate::ops::caller::Caller;
use crate::ops::defaults::Settings;
use crate::sys::{self, clock};

pub(super) fn record(caller: &Caller, client: Client, finished: Finished, cwd: Option<&str>) -> Result<()> {
    let commands = shell::commands(&finished.line);
    if has_tenures_status(&commands) {
        return Ok(());
    }
    let mut command = match shell::plain_words(&finished.line) {
        // As `tenure run` would record it, so that either is a repeat of the other.
        Some(words) => words,
        None => vec!["sh".into(), "-c".into(), finished.line],
    };
    // A config that can't be read may be the one that says to keep arguments out.
    let settings = Settings::default().apply_with_defaults(Spec::new(vec!["sh".into()]));
    let arguments_omitted = !settings.is_ok_and(|spec| !spec.omit_arguments);
    if arguments_omitted {
        command.truncate(1);
    }
    let now = clock::wall();
    let started = now.minus(finished.took.unwrap_or_default());
    let mut record = Record {
        parent: caller.enclosing.first().map(|outer| outer.record.id.clone()),
        kind: Kind::Task,
        command,
        arguments_omitted,
        cwd: cwd.map(String::from),
        ended: Some(now),
        outcome: finished.outcome,
        exit: finished.exit,
        cleanup: Some(Cleanup::default()),
        reported_by: Some(client.to_string()),
        ..Record::blank(Id::from_random(sys::random()), caller.scope().clone(), started)
    };
    record.usage.wall_seconds = finished.took.map(|took| took.as_secs_f64());
    caller.store()?.append_or_note_loss(&record).cannot("add the command to the history")
}

/// What Tenure ran has a record of its own. And if a failing `tenure report` counted as a
/// failure, no later one could pass.
fn has_tenures_status(commands: &[Simple]) -> bool {
    let is_tenure = |command: &Simple| command.program() == "tenure";
    let is_report = |command: &Simple| is_tenure(command) && command.texts().any(|word| word == "report");
    commands.last().is_some_and(is_tenure) || commands.iter().any(is_report)
}
