//! `tenure restart`: restarts one service, several, or all of a `tenure.toml`.

use std::collections::BTreeMap;

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::find::Target;
use tenure_core::api::lease;
use tenure_core::api::restart::{self, Selection};
use tenure_core::api::serve::Served;
use tenure_core::api::up::{Request, Verb};
use tenure_core::model::error::Result;
use tenure_core::model::record::Record;

use super::progress::Progress;
use super::served::{print_failure, print_result};
use super::{Common, Format};
use crate::stack::up;

#[derive(Args)]
pub(super) struct Arguments {
    /// The services [default: all of tenure.toml]
    #[arg(value_name = "NAME")]
    targets: Vec<Target>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(Arguments { targets, format }: Arguments, common: &Common) -> Result<u8> {
    let mut caller = common.caller()?;
    let selection = restart::select(&caller, &targets)?;
    if let ([_], [target]) = (&targets[..], &selection.others[..]) {
        return print_result(&caller, &restart_one(&caller, target)?, format, false);
    }
    caller.quiet = format.json;
    let (records, code) = restart_all(&caller, &selection)?;
    let listed = if code == 0 { &records[..] } else { &[] };
    match (&targets[..], records.first(), &selection.of_file) {
        ([_], Some(record), _) if code == 0 => {
            let served = Served { record: record.clone(), log_tail: String::new(), existed: false, retry_reason: None };
            print_result(&caller, &served, format, true)?;
        }
        ([_], Some(record), _) => format.print(record, String::new)?,
        // What it needs has failed, so it has no record.
        ([_], None, _) => {}
        (_, _, Some((project, _))) => format.print(&records, || up::urls(&caller, project, listed))?,
        (_, _, None) => format.print(&records, || up::url_table(listed, &BTreeMap::new()))?,
    }
    Ok(code)
}

fn restart_one(caller: &Caller, target: &Target) -> Result<Served> {
    Progress::new(false).during(&target.to_string(), || lease::restart(caller, target))
}

/// Says on stderr how it goes, and stops at the first failure. Returns the records so far, and the exit code.
fn restart_all(caller: &Caller, selection: &Selection) -> Result<(Vec<Record>, u8)> {
    let (mut records, mut code) = (Vec::new(), 0);
    if let Some((project, names)) = &selection.of_file {
        (records, code) = up::bring_up(caller, project, &Request { names, verb: Verb::Restart })?;
        records.retain(|record| record.name.as_ref().is_some_and(|name| names.contains(name)));
    }
    for target in &selection.others {
        if code != 0 {
            break;
        }
        let served = restart_one(caller, target)?;
        if served.is_up() {
            caller.inform(format!("{} is ready", served.record.title()));
        } else {
            code = print_failure(&served);
        }
        records.push(served.record);
    }
    Ok((records, code))
}
