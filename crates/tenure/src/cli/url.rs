use clap::Args;

use super::{Common, Format};
use crate::model::error::Result;
use crate::model::place::Purpose;
use crate::model::route::Route;
use crate::model::text::printable;
use crate::ops::find::{self, Target};
use crate::ops::{lease, proxy};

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
    let caller = common.caller()?;
    let live = find::live_service(&caller, &target, Purpose::Use)?.live;
    let url = if pinned || stable {
        let route = if pinned { Route::pinned(&live.record) } else { Route::stable(&live.record) };
        proxy::url(&caller, &route.ok_or_else(|| lease::not_listening(&live))?)?
    } else {
        lease::url(&caller, &live)?
    };
    format.print(&serde_json::json!({ "url": url }), || format!("{}\n", printable(&url)))?;
    Ok(0)
}
