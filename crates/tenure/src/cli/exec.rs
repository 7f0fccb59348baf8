//! `tenure exec`: turns this process into the front of a task that runs where a service does.

use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::{Attachments, exec, run};
use tenure_core::model::error::Result;
use tenure_core::model::names::Name;
use tenure_core::model::spec::Spec;

use super::options::RunOptions;
use super::{Common, failure};

#[derive(Args)]
pub(super) struct Arguments {
    /// The service, whose folder, variables and $PORT the command gets
    #[arg(value_name = "NAME")]
    service: Target,
    /// Name the task, for stop, wait, show and report
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    options: RunOptions,
}

/// Returns only with an error.
pub(super) fn main(Arguments { service, name, mut options }: Arguments, common: &Common) -> Result<u8> {
    let (folder, variables) = (options.cwd.take(), std::mem::take(&mut options.image.env));
    let (spec, record_file) = options.resolve(Spec { name, ..Spec::new(Vec::new()) })?;
    let mut caller = common.caller()?;
    caller.quiet = spec.quiet;
    // An earlier pass must not outlive a refusal.
    if let Some(file) = &record_file {
        file.clear();
    }
    let plan = exec::enter(&caller, &service, spec, folder.as_deref(), variables)?;
    run::become_front(caller, &plan, Attachments::default().recording_to(record_file).telling(failure::take_events()))
}
