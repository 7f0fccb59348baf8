//! `tenure ps`: lists the live workloads.

use clap::Args;
use tenure_core::api::list;
use tenure_core::api::list::Listed;
use tenure_core::model::error::Result;
use tenure_core::model::record::{Health, Kind, Outcome, Record};

use super::table::{Cell, table};
use super::{Common, Format, output};

#[derive(Args)]
pub(super) struct Arguments {
    /// List every session's
    #[arg(long, short)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let entries = list::live(&caller, arguments.all)?;
    let records: Vec<Record> = entries.iter().map(|entry| entry.record.clone()).collect();
    arguments.format.print(&records, || {
        if records.is_empty() {
            return if arguments.all {
                "Nothing is running.\n".into()
            } else {
                format!("Nothing is running in session {}.\n", caller.scope())
            };
        }
        let mixed = arguments.all || records.iter().any(|record| record.session != *caller.scope());
        // One session can have two services of one name in different worktrees. The folder is then shown to tell them
        // apart.
        let mut places = records.iter().filter_map(|record| record.place.as_ref());
        let is_spread = places.next().is_some_and(|first| places.any(|other| !other.is_same(first)));
        let rows = records.iter().zip(&entries).map(|(record, entry)| {
            let awaited = record.slot.as_ref().filter(|slot| slot.waited_seconds.is_none());
            let state = match (record.kind, awaited) {
                (_, Some(slot)) if record.outcome == Outcome::Running => {
                    Cell::new(format_args!("waits for slot {}", slot.name))
                }
                (Kind::Service, _) if record.outcome == Outcome::Running => Cell::new(service_state(entry)),
                _ => output::outcome(record),
            };
            [
                Cell::new(&record.id),
                Cell::optional(mixed.then_some(&record.session)),
                Cell::optional(record.name.as_ref()),
                state,
                Cell::new(output::ago(record.started)),
                Cell::optional(record.lease.as_ref().and_then(|lease| lease.url.as_ref())),
                Cell::optional(output::time_left(record)),
                Cell::optional(if is_spread { record.cwd.as_ref() } else { None }),
                Cell::new(output::command(record)),
            ]
        });
        table(["ID", "SESSION", "NAME", "STATE", "STARTED", "URL", "LEASE", "FOLDER", "COMMAND"], rows)
    })?;
    Ok(0)
}

fn service_state(entry: &Listed) -> &'static str {
    match entry.record.lease.as_ref().and_then(|lease| lease.health) {
        Some(Health::NotListening) => "not listening",
        _ if entry.is_ready => "ready",
        _ => "not ready",
    }
}
