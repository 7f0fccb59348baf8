use clap::Args;

use super::{Common, Format};
use crate::model::error::{Error, Result};
use crate::model::text::printable;
use crate::ops::find::{self, Target};
use crate::ops::lease;

#[derive(Args)]
pub(super) struct Arguments {
    /// The service
    #[arg(value_name = "NAME")]
    target: Target,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(Arguments { target, format }: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let live = find::live_service(&caller, &target)?.live;
    let (url, _) = lease::url(caller.store()?, &live)
        .ok_or_else(|| Error::failed(format!("{target} is not listening on any port")))?;
    format.print(&serde_json::json!({ "url": url }), || format!("{}\n", printable(&url)))?;
    Ok(0)
}
