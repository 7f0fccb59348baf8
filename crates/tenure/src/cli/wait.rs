use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::stop;
use tenure_core::model::error::Result;
use tenure_core::model::report::Grade;

use super::{Common, Format, history};

#[derive(Args)]
pub(super) struct Arguments {
    /// The workloads; one that has ended counts as it ended
    #[arg(value_name = "ID|NAME", required = true)]
    targets: Vec<Target>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let records = stop::wait(&common.caller()?, &arguments.targets)?;
    arguments.format.print(&records, || history::ended(&records, false))?;
    Ok(records.iter().map(Grade::of).max().map_or(0, Grade::exit_code))
}
