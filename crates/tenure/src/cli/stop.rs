use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::stop::{self, Stopped};
use tenure_core::model::error::Result;

use super::{Common, Format, output};

#[derive(Args)]
pub(super) struct Arguments {
    /// The workloads; a name means every live one with that name
    #[arg(value_name = "ID|NAME", required = true)]
    targets: Vec<Target>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let [target] = &arguments.targets[..] else {
        let records = stop::stop_each(&caller, &arguments.targets)?;
        arguments.format.print(&records, || records.iter().map(output::ending).collect())?;
        return Ok(output::code_for_cleanup(&records));
    };
    let Stopped { records, had_ended } = stop::stop(&caller, target)?;
    let note = if had_ended { "Nothing was stopped: it had already ended. " } else { "" };
    arguments
        .format
        .print(&records.last(), || note.to_owned() + &records.iter().map(output::ending).collect::<String>())?;
    Ok(output::code_for_cleanup(&records))
}
