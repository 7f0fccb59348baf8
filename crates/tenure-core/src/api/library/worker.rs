//! The process that does one piece of work for the library's host.

use std::time::Duration;

use tenure_sys::process;

use super::{Launch, Request, Work};
use crate::api::caller::Caller;
use crate::api::find::Target;
use crate::api::lease::{self, UrlKind};
use crate::api::serve::{self, Served};
use crate::api::up::{self, Failure, Verb};
use crate::api::with::{self, Task, Wanted};
use crate::api::{port, run};
use crate::guard::attachments::Attachments;
use crate::guard::worker::Link;
use crate::model::error::{Cannot, Error, Result};
use crate::model::record::Record;
use crate::model::text::{printable_output, without_colours};
use crate::model::verdict::Refusal;
use crate::plan::Plan;
use crate::role::Role;
use crate::store::Store;

/// `address` says where the request is. An error of the work goes to the host, and is not returned.
pub(super) fn run(address: &str) -> Result<()> {
    let (link, Request { home, session, work, .. }) = Link::open_at(address)?;
    Role::LibraryWorker.assume(&["worker"]);
    // This comes before any change of folder, since the default session goes by the host's.
    let mut caller = match Caller::in_store(home.and_then(|home| Store::open_at(home.as_ref())), session) {
        Ok(caller) => caller,
        Err(error) => {
            link.send(&Err::<(), _>(error));
            return Ok(());
        }
    };
    caller.is_silent = true;
    match work {
        Work::Task(launch, wanted) => match prepare_task(&caller, *launch, &wanted) {
            Ok((plan, attachments)) => become_front(link, caller, &plan, attachments),
            Err(error) => link.send(&Err::<(), _>(error)),
        },
        Work::Serve(launch) => link.send(&start_service(&link, &caller, *launch)),
        Work::Restart(id) => link.send(&lease::restart(&caller, &Target::Id(id)).and_then(record_if_up)),
        Work::Url(id) => link.send(&lease::url(&caller, &Target::Id(id), UrlKind::Direct)),
        Work::ReleasePort(port) => link.send(&port::release(&caller, port).1),
    }
    Ok(())
}

fn enter_folder(launch: &Launch) -> Result<()> {
    let Some(folder) = &launch.folder else { return Ok(()) };
    std::env::set_current_dir(folder).cannot(format_args!("enter {}", folder.display()))
}

fn prepare_task(caller: &Caller, mut launch: Launch, wanted: &Wanted) -> Result<(Plan, Attachments)> {
    enter_folder(&launch)?;
    let entered = with::enter_network(caller, wanted, &mut launch.spec);
    let mut plan = run::plan(caller, launch.spec)?.with_environment(launch.environment);
    if wanted.services.is_empty() {
        return Ok((plan, Attachments::default()));
    }
    // A refusal is recorded, so that it takes the place of an earlier pass in the report too.
    let prepared = entered
        .map_err(Refusal::from)
        .and_then(|()| with::prepare(caller, wanted, &mut plan, &|task| Ok(carry_out(caller, wanted, task)?)));
    with::hide_passwords(caller, &mut plan);
    Ok((plan, prepared.unwrap_or_else(Attachments::refusing)))
}

/// The error becomes a record's reason, so it has nothing of a log, which may hold secrets.
fn carry_out(caller: &Caller, wanted: &Wanted, task: &Task) -> Result<()> {
    let failed = match task {
        Task::Restart(service) => Task::restart(caller, wanted, service)?,
        Task::Up { session, project, names } => {
            let request = up::Request { names, verb: Verb::With(wanted.demand()) };
            match up::up(&caller.working_in(session), project, &request, &mut |_| {})?.failure {
                None => None,
                Some(Failure::Start(served) | Failure::Died(served)) => Some(*served),
                Some(Failure::Error(error)) => return Err(error),
                Some(Failure::Interrupted(signal)) => {
                    return Err(Error::failed(format!("the start of its services was interrupted by {signal}")));
                }
            }
        }
    };
    let Some(served) = failed else { return Ok(()) };
    let (title, why) = (served.record.title(), served.why_down());
    Err(Error::failed(format!("the command was not run, because {title} did not start: {why}")))
}

fn become_front(link: Link, caller: Caller, plan: &Plan, mut attachments: Attachments) -> ! {
    link.send(&Ok::<(), Error>(()));
    if !link.may_go_on() {
        attachments = Attachments::refusing(Error::failed("its caller went away before the command ran").into());
    }
    run::become_front(caller, plan, link.attach_to(attachments))
}

fn start_service(link: &Link, caller: &Caller, launch: Launch) -> Result<Record> {
    enter_folder(&launch)?;
    let plan = run::plan_service(caller, launch.spec)?.with_environment(launch.environment);
    // The keeper ends a start whose launcher has gone, so this passes the host's death on.
    let mut exit_with_host = |_: Duration, _: &str| {
        if link.is_abandoned() {
            process::exit_now(1)
        }
    };
    record_if_up(serve::start(caller, plan, &mut exit_with_host)?)
}

fn record_if_up(served: Served) -> Result<Record> {
    if served.is_up() {
        return Ok(served.record);
    }
    let mut message = format!("{} did not start: {}", served.record.title(), served.why_down());
    if !served.log_tail.is_empty() {
        message += "; its log ends with:\n";
        message += printable_output(&without_colours(&served.log_tail)).trim_end();
    }
    Err(Error::failed(message))
}
