use clap::Args;

use super::Common;
use super::options::RunOptions;
use crate::keeper::{Attachments, front};
use crate::model::error::Result;
use crate::model::names::Name;
use crate::model::spec::Spec;
use crate::model::verdict::Refusal;
use crate::ops::caller::Caller;
use crate::ops::run;
use crate::ops::with::{self, Wanted};

#[derive(Args)]
// Only `--` can tell where the names end.
#[command(mut_arg("command", |command| command.trailing_var_arg(false).last(true)))]
pub(super) struct Arguments {
    /// The services; the command gets each as $TENURE_URL_<NAME> and $TENURE_PORT_<NAME>
    #[arg(value_name = "NAME", required = true)]
    services: Vec<Name>,
    /// Give out URLs that reach one generation, and want a request to each
    #[arg(long)]
    pinned: bool,
    /// Want each server's own Tenure-Marker header, besides its listener
    #[arg(long)]
    require_marker: bool,
    /// Name the task, for stop, wait, show and report
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    options: RunOptions,
}

/// Returns only with an error.
pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let Arguments { services, pinned, require_marker, name, options } = arguments;
    let wanted = Wanted { names: services, pinned, require_marker }.checked()?;
    let (spec, record_file) = options.resolve(Spec { name, ..Spec::new(Vec::new()) })?;
    let caller = common.caller()?;
    let plan = run::plan(&caller, spec)?;
    // Services can take long to start, and an earlier pass must not outlive a kill in that time.
    record_file.iter().for_each(|file| file.clear());
    // A refusal is recorded, so that it takes the place of an earlier pass in the report too.
    let attachments = prepare(&caller, &wanted, plan.spec.quiet)
        .unwrap_or_else(|refusal| Attachments { refusal: Some(refusal), ..Attachments::default() });
    front::run(&plan, caller.store, Attachments { record_file, ..attachments })
}

fn prepare(caller: &Caller, wanted: &Wanted, quiet: bool) -> Result<Attachments, Refusal> {
    if let Some((project, missing)) = with::startable(caller, wanted)? {
        let (_, code) = super::up::bring_up(caller, &project, &missing, quiet)?;
        if code != 0 {
            return Err(Refusal { code, reason: "the command was not run, because its services did not start".into() });
        }
    }
    Ok(with::attach(caller, wanted)?)
}
