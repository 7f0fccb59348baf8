use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::stop::{self, Stopped};
use tenure_core::model::error::Result;

use super::{Common, Format, output};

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
