use clap::Args;

use super::{Common, Format};
use crate::keeper::say;
use crate::model::error::Result;
use crate::model::text::{printable, shell_word};
use crate::ops::lease;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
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
