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
    serve::tell(&lease::restart(&common.caller()?, &arguments.target)?, arguments.format, false)
}
