use clap::Args;

use super::{Common, Format, serve};
use crate::model::error::Result;
use crate::ops::find::Target;
use crate::ops::lease;

#[derive(Args)]
pub(super) struct Arguments {
    /// The service
    #[arg(value_name = "NAME")]
    target: Target,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let (caller, name) = (common.caller()?, arguments.target.to_string());
    let served = serve::Progress::new(&name, false).during(|| lease::restart(&caller, &arguments.target))?;
    serve::tell(&served, arguments.format, false)
}
