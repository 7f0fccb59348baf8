use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::lease;
use tenure_core::api::lease::UrlKind;
use tenure_core::model::error::Result;
use tenure_core::model::text::printable;

use super::{Common, Format};

#[derive(Args)]
pub(super) struct Arguments {
    /// The service
    #[arg(value_name = "NAME")]
    target: Target,
    /// Through the proxy, at a host name that reaches this generation and no other
    #[arg(long, conflicts_with = "stable")]
    pinned: bool,
    /// Through the proxy, at a host name that follows the service's restarts
    #[arg(long)]
    stable: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(Arguments { target, pinned, stable, format }: Arguments, common: &Common) -> Result<u8> {
    let kind = match (pinned, stable) {
        (true, _) => UrlKind::Pinned,
        (false, true) => UrlKind::Stable,
        (false, false) => UrlKind::Direct,
    };
    let url = lease::url(&common.caller()?, &target, kind)?;
    format.print(&serde_json::json!({ "url": url }), || format!("{}\n", printable(&url)))?;
    Ok(0)
}
