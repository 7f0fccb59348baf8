use clap::Args;

use super::{Common, Format, output};
use crate::model::error::Result;
use crate::model::text::printable;
use crate::ops::config::Project;
use crate::ops::up;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let (caller, project) = (common.caller()?, Project::require()?);
    let records = up::down(&caller, &project)?;
    arguments.format.print(&records, || {
        if records.is_empty() {
            let file = project.path.display().to_string();
            return format!("Nothing of {} is running in session {}.\n", printable(&file), caller.scope());
        }
        records.iter().map(output::ending).collect()
    })?;
    Ok(output::code_for_cleanup(&records))
}
