//! `tenure history`: lists the workloads that have ended.

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::list::{self, Filter};
use tenure_core::api::say;
use tenure_core::model::error::Result;
use tenure_core::model::record::{CleanupState, Outcome, Record};
use tenure_core::model::text::counted;

use super::format::JsonArray;
use super::options::parse_label;
use super::table::{Cell, table};
use super::{Common, Format, output};

/// The default limit for a table. JSON has no default limit, since a program can't see that the list was cut.
const SCREENFUL: usize = 20;

#[derive(Args)]
pub(super) struct Arguments {
    /// List every session's
    #[arg(long, short)]
    all: bool,
    /// List at most this many [default: 20, or with --json all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// List only those with this label
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// List only those with this outcome, such as failed or timed_out
    #[arg(long)]
    outcome: Option<Outcome>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let Arguments { all, limit, labels, outcome, format } = arguments;
    let caller = common.caller()?;
    let filter = Filter { all, limit, labels, outcome };
    let damaged = if format.json { print_json(&caller, &filter)? } else { print_table(&caller, filter)? };
    if damaged > 0 {
        say(format_args!("passed over {} in the journal", counted(damaged, "damaged record", "damaged records")));
    }
    Ok(0)
}

/// Returns the number of damaged records.
fn print_json(caller: &Caller, filter: &Filter) -> Result<usize> {
    let mut array = JsonArray::default();
    let damaged = list::each_in_history(caller, filter, |record| array.add(&record))?;
    array.finish().map(|()| damaged)
}

fn print_table(caller: &Caller, filter: Filter) -> Result<usize> {
    let filter = Filter { limit: filter.limit.or(Some(SCREENFUL)), ..filter };
    let history = list::history(caller, &filter)?;
    output::print(match history.records.as_slice() {
        [] if filter.all => "No records.\n".into(),
        [] => format!("No records in session {}.\n", caller.scope()),
        records => ended(records, filter.all || records.iter().any(|record| record.session != *caller.scope())),
    })?;
    Ok(history.damaged)
}

/// The table of every verb that lists ended workloads.
pub(super) fn ended(records: &[Record], with_session: bool) -> String {
    let rows = records.iter().map(|record| {
        let leftovers = record.cleanup.as_ref().and_then(|cleanup| match cleanup.state {
            CleanupState::Clean => (cleanup.ended_count > 0).then(|| format!("{} ended", cleanup.ended_count)),
            state => Some(state.to_string()),
        });
        [
            Cell::new(&record.id),
            Cell::optional(with_session.then_some(&record.session)),
            Cell::optional(record.name.as_ref()),
            output::outcome(record),
            Cell::optional(record.exit.map(|exit| exit.signal.map_or_else(|| exit.status().to_string(), String::from))),
            Cell::optional(record.ended.map(output::ago)),
            Cell::optional(output::duration(record)),
            Cell::optional(leftovers),
            Cell::new(output::command_for_table(record)),
        ]
    });
    table(["ID", "SESSION", "NAME", "OUTCOME", "EXIT", "ENDED", "TOOK", "LEFTOVERS", "COMMAND"], rows)
}
