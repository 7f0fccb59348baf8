use clap::Args;
use tenure_core::api::{lease, say};
use tenure_core::model::error::Result;
use tenure_core::model::text::{printable, shell_word};

use crate::cli::{Common, Format};

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(crate) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let (variables, ambiguous) = lease::environment(&caller)?;
    for name in ambiguous {
        say(format_args!("{name} is left out: it would mean several services. Choose with --session, or rename one"));
    }
    arguments.format.print(&variables, || {
        variables.iter().map(|(name, value)| format!("export {name}={}\n", shell_word(&printable(value)))).collect()
    })?;
    Ok(0)
}
