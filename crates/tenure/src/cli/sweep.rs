use clap::Args;
use tenure_core::api::{say, sweep};
use tenure_core::model::error::Result;

use super::{Common, Format, history};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, _: &Common) -> Result<u8> {
    let sweep = sweep::sweep()?;
    let unsettled = sweep.unsettled();
    arguments.format.print(&sweep.settled, || match sweep.settled.as_slice() {
        [] if unsettled.is_empty() && sweep.failures.is_empty() => "Nothing to settle.\n".into(),
        settled => history::ended(settled, true),
    })?;
    for failure in &sweep.failures {
        say(failure);
    }
    for id in &unsettled {
        say(format_args!("could not settle {id}; sweep again from outside any sandbox or fence"));
    }
    Ok(if unsettled.is_empty() && sweep.failures.is_empty() { 0 } else { 2 })
}
