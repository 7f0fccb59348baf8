//! `tenure with`: gets services ready, and then runs a task against them.

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::find::Target;
use tenure_core::api::up::{Request, Verb};
use tenure_core::api::with::{self, Task, Wanted};
use tenure_core::api::{Attachments, Plan, run, sandbox};
use tenure_core::model::error::Result;
use tenure_core::model::names::Name;
use tenure_core::model::spec::Spec;
use tenure_core::model::verdict::Refusal;

use super::options::RunOptions;
use super::served::print_failure;
use super::{Common, failure};

#[derive(Args)]
// Only `--` can tell where the names end.
#[command(mut_arg("command", |command| command.trailing_var_arg(false).last(true)))]
pub(super) struct Arguments {
    /// The services; the command gets each as $TENURE_URL_<NAME> and $TENURE_PORT_<NAME>
    #[arg(value_name = "NAME", required = true)]
    services: Vec<Target>,
    /// Give out URLs that reach one generation, and want a request to each
    #[arg(long)]
    pinned: bool,
    /// Want each server's own Tenure-Marker header, besides its listener
    #[arg(long)]
    require_marker: bool,
    /// Restart any of them that may be stale, and fail if its sources change during the run
    #[arg(long)]
    fresh: bool,
    /// Name the task, for stop, wait, show and report
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    options: RunOptions,
}

/// Returns only with an error.
pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let Arguments { services, pinned, require_marker, fresh, name, options } = arguments;
    let wanted = Wanted { services, pinned, require_marker, fresh };
    wanted.check()?;
    let mut caller = common.caller()?;
    let (mut spec, record_file) = options.resolve(Spec { name, ..Spec::new(Vec::new()) })?;
    caller.quiet = spec.quiet;
    let entered = with::enter_network(&caller, &wanted, &mut spec);
    let mut plan = run::plan(&caller, spec)?;
    // Services can take long to start, and an earlier pass must not outlive a kill in that time.
    if let Some(file) = &record_file {
        file.clear();
    }
    let attachments = prepare(&caller, &wanted, &mut plan, entered);
    run::become_front(caller, &plan, attachments.recording_to(record_file).telling(failure::take_events()))
}

/// Gets the services ready for the task, also for the MCP tool. `entered` says whether their network could be entered.
///
/// A refusal is no error. The front records it, so that it takes the place of an earlier pass in the report.
pub(crate) fn prepare(caller: &Caller, wanted: &Wanted, plan: &mut Plan, entered: Result<()>) -> Attachments {
    let carry_out = |task: &Task| match carry_out(caller, wanted, task).map_err(sandbox::explain)? {
        0 => Ok(()),
        code => Err(Refusal { code, reason: "the command was not run, because its services did not start".into() }),
    };
    let prepared = match entered {
        Ok(()) => with::prepare(caller, wanted, plan, &carry_out),
        Err(error) => Err(error.into()),
    };
    with::hide_passwords(caller, plan);
    prepared.unwrap_or_else(Attachments::refusing)
}

/// Says on stderr how it goes, and returns the exit code.
fn carry_out(caller: &Caller, wanted: &Wanted, task: &Task) -> Result<u8> {
    match task {
        Task::Up { session, project, names } => {
            let request = Request { names, verb: Verb::With(wanted.demand()) };
            crate::stack::up::bring_up(&caller.working_in(session), project, &request).map(|(_, code)| code)
        }
        Task::Restart(service) => {
            let failed = Task::restart(caller, wanted, service)?;
            Ok(failed.map_or(0, |served| print_failure(&served)))
        }
    }
}
