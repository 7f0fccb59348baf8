//! On Windows one process is both front and keeper. Nothing need stand behind it, because when it dies the system
//! closes its job, and that kills the members.

use crate::backend;
use crate::guard::guard_process::GuardProcess;
use crate::guard::keeper::record::Recorder;
use crate::guard::keeper::run::run_keeper;
use crate::model::error::Result;
use crate::model::record::Exit;
use crate::plan::Plan;

pub(super) fn run_guards(plan: &Plan, recorder: &mut Recorder, process: GuardProcess) -> Result<Exit> {
    recorder.state.live.front = Some(process.front);
    let backend = backend::create(plan, &mut recorder.state)?;
    recorder.attachments.start_lock = None;
    Ok(run_keeper(plan, recorder, process, backend, None, |_, _| {}))
}
