use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::lease;
use tenure_core::model::error::Result;

use super::{Common, Format, serve};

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
    serve::print_result(&caller, &served, arguments.format, false)
}
