//! `tenure run`: turns this process into the front of a task.

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::{Attachments, Plan, run};
use tenure_core::model::error::Result;
use tenure_core::model::names::Name;
use tenure_core::model::spec::Spec;

use super::options::RunOptions;
use super::{Common, failure};

#[derive(Args, Debug, Default, PartialEq)]
pub(super) struct Arguments {
    /// Name the task, for stop, wait, show and report
    #[arg(long)]
    pub name: Option<Name>,
    #[command(flatten)]
    pub options: RunOptions,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    become_front(arguments, common, Spec::new(Vec::new()), run::plan)
}

/// Returns only with an error.
pub(super) fn become_front(
    arguments: Arguments,
    common: &Common,
    base: Spec,
    plan: fn(&Caller, Spec) -> Result<Plan>,
) -> Result<u8> {
    // This order is also the faster one: if the first file that `std` asks about is missing, it probes for `statx` with
    // two calls that fault.
    let caller = common.caller()?;
    let (spec, record_file) = arguments.options.resolve(Spec { name: arguments.name, ..base })?;
    let plan = plan(&caller, spec)?;
    run::become_front(caller, &plan, Attachments::default().recording_to(record_file).telling(failure::take_events()))
}
