//! A service that keeps its caller's terminal. The caller itself becomes its front, as for a task.

use std::collections::BTreeMap;
use std::rc::Rc;

use tenure_sys::process;

use super::{Prepared, Start, prepare};
use crate::api::caller::Caller;
use crate::api::config::Project;
use crate::api::references::{self, Addresses};
use crate::api::variables::Unfilled;
use crate::api::{network, threads};
use crate::guard::attachments::Attachments;
use crate::guard::front;
use crate::model::error::{Error, Result};
use crate::model::spec::{Ready, Spec};
use crate::model::text::{fill_port, has_port};
use crate::plan::Plan;

/// Takes the right to start a service whose plan has `foreground`. A live one is never reused or replaced, since it
/// can't be given this terminal, and somebody may be using it.
pub fn claim_foreground(caller: &Caller, plan: Plan) -> Result<Box<Start<'_>>> {
    check(&plan.spec)?;
    // A FIFO can take long, so the files are read before the name is locked.
    let of_entry = variables_of_entry(caller, &plan)?;
    match prepare(caller, plan)? {
        Prepared::New(mut start) => {
            if let Some(unfilled) = of_entry {
                start.add_variables(unfilled)?;
            }
            Ok(start)
        }
        Prepared::Existing(served) => {
            let title = served.record.title();
            let url = served.record.lease.as_ref().and_then(|lease| lease.url.as_ref());
            let at = match url {
                Some(url) if served.record.containment.private_ports == network::is_caller_inside(caller) => {
                    format!(" at {url}")
                }
                _ => String::new(),
            };
            Err(Error::failed(format!(
                "{title} is already running{at}, so it can't start in the foreground: `tenure stop {title}` first, or \
                 choose another name"
            )))
        }
    }
}

/// `None` unless the caller's file defines a service of this name.
fn variables_of_entry(caller: &Caller, plan: &Plan) -> Result<Option<Unfilled>> {
    let Some((project, name)) = Project::in_use(caller)?.map(Rc::new).zip(plan.spec.name.as_ref()) else {
        return Ok(None);
    };
    match project.service(name) {
        Some(entry) if !entry.env.is_empty() => {
            Unfilled::of_entry(caller.working_in(&plan.session), &project, entry).map(Some)
        }
        _ => Ok(None),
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
    fn add_variables(&mut self, unfilled: Unfilled) -> Result<()> {
        let Some((name, port)) = self.plan.spec.name.clone().zip(self.port()) else { return Ok(()) };
        unfilled.owner.inform(format!("{name} gets the variables that {} gives it", unfilled.project.path.display()));
        let own = references::expected(&unfilled.project, &name, port);
        let mut variables = BTreeMap::new();
        unfilled.fill(Addresses::from([(name, own)]), &mut variables)?;
        for (variable, value) in variables {
            if let Some(origin) = &mut self.plan.origin {
                origin.uses_port |= has_port(&value);
            }
            self.plan.environment.set(variable, fill_port(&value, &port.to_string()));
        }
        // A stable URL starts the proxy, which leaves a thread behind for a moment.
        threads::await_single_for_front()
    }

    /// Turns this process into the service's front, and exits as the command did. It must have one thread.
    pub fn become_front(self, attachments: Attachments) -> ! {
        let Self { store, plan, hold, claim, _lock: lock, .. } = self;
        // The guards would keep it for good, since this function does not return.
        drop(claim);
        let attachments = Attachments { port: hold, start_lock: Some(lock), ..attachments };
        front::run_front(&plan, Ok(store.clone()), attachments)
    }
}
