//! A service that keeps its caller's terminal. The caller itself becomes its front, as for a task.

use tenure_sys::process;

use super::{Prepared, Start, prepare};
use crate::api::caller::Caller;
use crate::guard::attachments::Attachments;
use crate::guard::front;
use crate::model::error::{Error, Result};
use crate::model::spec::{Ready, Spec};
use crate::plan::Plan;
use crate::store::record_file::RecordFile;

/// Takes the right to start a service whose plan has `foreground`. A live one is never reused or replaced, since it
/// can't be given this terminal, and somebody may be using it.
pub fn claim_foreground(caller: &Caller, plan: Plan) -> Result<Box<Start<'_>>> {
    check(&plan.spec)?;
    match prepare(caller, plan)? {
        Prepared::New(start) => Ok(start),
        Prepared::Existing(served) => {
            let title = served.record.title();
            let url = served.record.lease.as_ref().and_then(|lease| lease.url.as_ref());
            let at = url.map(|url| format!(" at {url}")).unwrap_or_default();
            Err(Error::failed(format!(
                "{title} is already running{at}, so it can't start in the foreground: `tenure stop {title}` first, or \
                 choose another name"
            )))
        }
    }
}

fn check(spec: &Spec) -> Result<()> {
    if !process::CAN_FORK {
        return Err(Error::usage(
            "--foreground is not offered on Windows, where a service needs a console of its own to be asked to stop: \
             use `tenure run`, or `tenure serve` and then `tenure logs --follow`",
        ));
    }
    if spec.service.as_ref().is_some_and(|service| matches!(service.ready, Ready::Log(_))) {
        return Err(Error::usage(
            "--ready log: can't be used with --foreground, since Tenure does not see the output: use tcp, http:PATH or \
             cmd:LINE",
        ));
    }
    Ok(())
}

impl Start<'_> {
    /// Turns this process into the service's front, and exits as the command did. It must have one thread.
    pub fn become_front(self, record_file: Option<RecordFile>) -> ! {
        let Self { store, plan, hold, _lock: lock, .. } = self;
        let attachments = Attachments { port: hold, start_lock: Some(lock), record_file, ..Attachments::default() };
        front::run_front(&plan, Ok(store.clone()), attachments)
    }
}
