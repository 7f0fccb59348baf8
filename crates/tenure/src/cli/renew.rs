use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::lease;
use tenure_core::model::error::Result;
use tenure_core::model::lease::parse_ttl;

use super::serve::Ttl;
use super::{Common, Format};

#[derive(Args)]
pub(super) struct Arguments {
    /// The service
    #[arg(value_name = "NAME")]
    target: Target,
    /// End it this long from now, or with `none` only when its session ends
    #[arg(long, value_name = "DURATION|none", value_parser = parse_ttl, required = true)]
    ttl: Ttl,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let record = lease::renew(&common.caller()?, &arguments.target, arguments.ttl)?;
    let expires = record.lease.as_ref().and_then(|lease| lease.expires);
    let until = expires.map_or("its session ends".into(), |expires| expires.to_string());
    arguments.format.print(&record, || format!("{}: leased until {until}\n", record.title()))?;
    Ok(0)
}
