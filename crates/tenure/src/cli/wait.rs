//! `tenure wait`: waits for workloads to end.

use std::time::Duration;

use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::{say, stop};
use tenure_core::model::error::Result;
use tenure_core::model::record::Outcome;
use tenure_core::model::report::Grade;
use tenure_core::model::time::{format_duration, parse_duration};

use super::{Common, Format, history};

#[derive(Args)]
pub(super) struct Arguments {
    /// The workloads; one that has ended counts as it ended
    #[arg(value_name = "ID|NAME", required = true)]
    targets: Vec<Target>,
    /// Give up after this long, with 124, and leave them running; 0 is never
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let timeout = arguments.timeout.filter(|timeout| !timeout.is_zero());
    let records = stop::wait(&common.caller()?, &arguments.targets, timeout)?;
    arguments.format.print(&records, || history::ended(&records, false))?;
    if let Some(running) = records.iter().find(|record| record.outcome == Outcome::Running) {
        say(format_args!(
            "{} is still running after {}",
            running.title(),
            format_duration(timeout.unwrap_or_default())
        ));
        return Ok(124);
    }
    Ok(records.iter().map(Grade::of).max().map_or(0, Grade::exit_code))
}
