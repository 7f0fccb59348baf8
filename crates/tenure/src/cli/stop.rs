use clap::Args;

use super::{Common, Format, output};
use crate::model::error::Result;
use crate::ops::find::Target;
use crate::ops::stop::{self, Stopped};

#[derive(Args)]
pub(super) struct Arguments {
    /// The workload; a name means every live one with that name
    #[arg(value_name = "ID|NAME")]
    target: Target,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let Stopped { records, had_ended } = stop::stop(&common.caller()?, &arguments.target)?;
    let note = if had_ended { "Nothing was stopped: it had already ended. " } else { "" };
    arguments
        .format
        .print(&records.last(), || note.to_owned() + &records.iter().map(output::ending).collect::<String>())?;
    Ok(output::code_for_cleanup(&records))
}
