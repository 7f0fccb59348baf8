use clap::Args;
use tenure_core::api::config::Project;
use tenure_core::api::up;
use tenure_core::model::error::Result;
use tenure_core::model::names::Name;
use tenure_core::model::text::printable;

use crate::cli::{Common, Format, output};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Stop only these, and what needs them
    #[arg(value_name = "NAME")]
    names: Vec<Name>,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    // The services know which file they came from, so a merge conflict in it need not keep them running.
    let project = Project::require_even_if_broken(|error| {
        caller.warn(error.to_string());
        caller.warn("stopping what `up` has started from that file, the latest first".into());
    })?;
    let records = up::down(&caller, &project, &arguments.names)?;
    arguments.format.print(&records, || {
        if records.is_empty() {
            if !arguments.names.is_empty() {
                return "Nothing that you named is running.\n".into();
            }
            let file = project.path.display().to_string();
            return format!("Nothing of {} is running in session {}.\n", printable(&file), caller.scope());
        }
        records.iter().map(output::ending).collect()
    })?;
    Ok(output::code_for_cleanup(&records))
}
