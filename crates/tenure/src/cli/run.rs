use clap::Args;

use super::Common;
use super::options::RunOptions;
use crate::keeper::{Attachments, Plan, front};
use crate::model::error::Result;
use crate::model::names::Name;
use crate::model::spec::Spec;
use crate::ops::caller::Caller;
use crate::ops::run;

#[derive(Args)]
pub(super) struct Arguments {
    /// Name the task, for stop, wait, show and report
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    options: RunOptions,
}

impl Arguments {
    pub fn plain(timeout: Option<std::time::Duration>, command: Vec<std::ffi::OsString>) -> Self {
        Self { name: None, options: RunOptions::plain(timeout, command) }
    }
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
    // First, because `std` makes two faulting probes if the first file that it asks about is missing.
    let caller = common.caller()?;
    let (spec, record_file) = arguments.options.resolve(Spec { name: arguments.name, ..base })?;
    let plan = plan(&caller, spec)?;
    front::run(&plan, caller.store, Attachments { record_file, ..Attachments::default() })
}
