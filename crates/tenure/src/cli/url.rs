use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::lease;
use tenure_core::api::lease::UrlKind;
use tenure_core::api::network::listeners;
use tenure_core::model::error::Result;
use tenure_core::model::network::parse_port;
use tenure_core::model::text::printable;

use super::{Common, Format};

#[derive(Args)]
pub(super) struct Arguments {
    /// The service
    #[arg(value_name = "NAME", required_unless_present = "port")]
    target: Option<Target>,
    /// Through the proxy, to whatever listens on this port of the worktree's private network
    #[arg(long, value_name = "N", value_parser = parse_port, conflicts_with_all = ["target", "pinned", "stable"])]
    port: Option<u16>,
    /// Through the proxy, at a host name that reaches this generation and no other
    #[arg(long, conflicts_with = "stable")]
    pinned: bool,
    /// Through the proxy, at a host name that follows the service's restarts
    #[arg(long)]
    stable: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(Arguments { target, port, pinned, stable, format }: Arguments, common: &Common) -> Result<u8> {
    let kind = match (pinned, stable) {
        (true, _) => UrlKind::Pinned,
        (false, true) => UrlKind::Stable,
        (false, false) => UrlKind::Direct,
    };
    let caller = common.caller()?;
    let url = match target {
        Some(target) => lease::url(&caller, &target, kind)?,
        None => listeners::url_of_port(&caller, port.unwrap_or_default())?,
    };
    format.print(&serde_json::json!({ "url": url }), || format!("{}\n", printable(&url)))?;
    Ok(0)
}
