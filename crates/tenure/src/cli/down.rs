use clap::Args;

use super::{Common, Format, output};
use crate::model::error::Result;
use crate::ops::config::Project;
use crate::ops::up;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let records = up::down(&common.caller()?, &Project::require()?)?;
    arguments.format.print(&records, || records.iter().map(output::ending).collect())?;
    Ok(output::code_for_cleanup(&records))
}
