use std::collections::BTreeMap;

use clap::Args;

use super::{Common, Format};
use crate::model::error::Result;
use crate::model::text::{printable, shell_word};
use crate::ops::{lease, list};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let mut entries = list::live(&caller, false)?;
    // The session's own come last, and so win over a descendant's of the same name.
    entries.sort_by_key(|entry| entry.live.record.session == *caller.scope());
    let store = caller.store()?;
    let services = entries
        .iter()
        .filter(|entry| entry.guarded)
        .filter_map(|entry| Some((entry.live.record.title(), lease::url(store, &entry.live)?)));
    let variables: BTreeMap<_, _> =
        services.flat_map(|(name, (url, port))| lease::variables(name, &url, port)).collect();
    arguments.format.print(&variables, || {
        variables.iter().map(|(name, value)| format!("export {name}={}\n", shell_word(&printable(value)))).collect()
    })?;
    Ok(0)
}
