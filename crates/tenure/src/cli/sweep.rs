use clap::Args;

use super::{Common, Format, history};
use crate::keeper::say;
use crate::model::error::Result;
use crate::ops::sweep;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, _: &Common) -> Result<u8> {
    let sweep = sweep::sweep(&crate::store::Store::open()?)?;
    let unsettled: Vec<_> = sweep.remaining.iter().filter(|entry| !entry.guarded).collect();
    arguments.format.print(&sweep.settled, || match sweep.settled.as_slice() {
        [] if unsettled.is_empty() && sweep.failures.is_empty() => "Nothing to settle.\n".into(),
        settled => history::ended(settled, true),
    })?;
    sweep.failures.iter().for_each(say);
    for entry in &unsettled {
        say(format_args!("could not settle {}; sweep again from outside any sandbox or fence", entry.live.record.id));
    }
    Ok(if unsettled.is_empty() && sweep.failures.is_empty() { 0 } else { 2 })
}
