//! `tenure ps`: lists the live workloads, and for a person also the services that have just died.

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::list::{self, Listed};
use tenure_core::api::network::listeners::{self, PrivateListener};
use tenure_core::api::sharing::Shared;
use tenure_core::api::{network, overview};
use tenure_core::model::caps::format_size;
use tenure_core::model::error::Result;
use tenure_core::model::record::Record;
use tenure_core::model::status::{Level, Status};
use tenure_core::model::text::clip;

use super::table::{Cell, Tone, table};
use super::{Common, Format, output};

/// The start of a conversation's id is enough to tell it from the others.
const MAX_STARTER: usize = 24;

#[derive(Args)]
pub(super) struct Arguments {
    /// List every session's
    #[arg(long, short)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(Arguments { all, format }: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let entries = if format.json { list::live(&caller, all)? } else { overview::list(&caller, all)? };
    let records: Vec<&Record> = entries.iter().map(|entry| &entry.record).collect();
    let private = if format.json { Vec::new() } else { listeners::of_workloads(&caller, &records)? };
    format.print(&records, || describe(&caller, &entries, all) + &describe_private(&private))?;
    Ok(0)
}

fn describe_private(listeners: &[(PrivateListener, Option<String>)]) -> String {
    if listeners.is_empty() {
        return String::new();
    }
    let rows = listeners.iter().map(|(PrivateListener { port, workload, program, .. }, url)| {
        let owner = format!("{} of session {}", workload.title(), workload.session);
        [Cell::new(port), Cell::optional(url.as_ref()), Cell::new(program), Cell::new(owner)]
    });
    format!("\n{}", table(["PRIVATE PORT", "URL", "PROGRAM", "OWNER"], rows))
}

fn describe(caller: &Caller, entries: &[Listed], all: bool) -> String {
    if entries.is_empty() {
        return if all {
            "Nothing is running.\n".into()
        } else {
            format!("Nothing is running in session {}.\n", caller.scope())
        };
    }
    let mixed = all || entries.iter().any(|entry| entry.record.session != *caller.scope());
    // One session can have two services of one name in different worktrees. The folder is then shown to tell them apart.
    let mut places = entries.iter().filter_map(|entry| entry.record.place.as_ref());
    let is_spread = places.next().is_some_and(|first| places.any(|other| !other.is_same(first)));
    let rows = entries.iter().map(|Listed { record, status, shared, .. }| {
        let is_live = record.ended.is_none();
        [
            Cell::new(&record.id),
            Cell::optional(mixed.then_some(&record.session)),
            Cell::optional(record.name.as_ref()),
            state(status),
            Cell::new(output::ago(record.started)),
            Cell::optional(if is_live { output::address(record, network::is_caller_inside(caller)) } else { None }),
            Cell::optional(if is_live { output::time_left(record) } else { None }),
            Cell::optional(shared.as_ref().map(|shared| last_start(record, shared))),
            Cell::optional(if is_spread { record.cwd.as_ref() } else { None }),
            Cell::new(output::command_for_table(record)),
        ]
    });
    table(["ID", "SESSION", "NAME", "STATE", "STARTED", "URL", "LEASE", "NOTE", "FOLDER", "COMMAND"], rows)
}

/// Who has last started a service of a worktree's stack, and the limits that it has from them.
fn last_start(service: &Record, Shared { start, starter, is_fenced }: &Shared) -> String {
    let starter = clip(starter, MAX_STARTER);
    let mut parts = vec![if start.is_restart {
        format!("restarted by {starter} {}", output::ago(start.at))
    } else {
        format!("started by {starter}")
    }];
    let limits = service.containment.limits;
    parts.extend(limits.memory_bytes.map(|bytes| format!("memory {}", format_size(bytes))));
    parts.extend(limits.pids.map(|pids| format!("pids {pids}")));
    parts.extend(limits.cpus.map(|cpus| format!("cpus {cpus}")));
    if *is_fenced {
        parts.push("fenced".into());
    }
    parts.join(", ")
}

fn state(status: &Status) -> Cell {
    let tone = match status.level {
        Level::Plain => Tone::Plain,
        Level::Good => Tone::Good,
        Level::Doubt => Tone::Doubt,
        Level::Bad => Tone::Bad,
    };
    Cell::toned(&status.text, tone)
}
