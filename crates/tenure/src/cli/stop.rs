use clap::Args;

use super::{Common, Format, output};
use crate::model::error::Result;
use crate::ops::find::Target;
use crate::ops::stop;

#[derive(Args)]
pub(super) struct Arguments {
    /// The workload; a name means every live one with that name
    #[arg(value_name = "ID|NAME")]
    target: Target,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let records = stop::stop(&common.caller()?, &arguments.target)?;
    arguments.format.print(&records.last(), || records.iter().map(output::ending).collect())?;
    Ok(output::code_for_cleanup(&records))
}
