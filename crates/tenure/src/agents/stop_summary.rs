//! The summary of failures and leftovers that an agent is shown when it is about to stop.

use std::collections::HashSet;

use tenure_core::api::caller::Caller;
use tenure_core::api::conversation::{Conversation, Notes};
use tenure_core::api::report::{self, News};
use tenure_core::api::{processes, say};
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::names::{Id, stable_hash};
use tenure_core::model::record::{Process, Record};
use tenure_core::model::report::{NO_RECORDS, ONLY_LOOK_UPS, line};
use tenure_core::model::text::{clip, printable};

/// How many items of each kind are listed. `tenure report` has the rest.
const MAX_LISTED: usize = 5;
const MAX_COMMAND: usize = 160;
/// Starts a note that has the newest record of the journal at that stop.
const READ_UP_TO: &str = "read up to ";

struct Item {
    /// Identifies the item, so that the agent is told of it only once.
    key: String,
    text: String,
}

/// Returns what the agent has not been told yet, and notes that it has now been told.
pub(super) fn unreported(caller: &Caller) -> Result<Option<String>> {
    let notes = Conversation::of(caller)?.notes("told").cannot("read what the agent was told");
    // Without the notes, as on a full disk, a failure is told at every stop. That is better than never.
    let notes = notes.inspect_err(|error| say(error)).ok();
    let position = notes.as_ref().and_then(|notes| notes.lines().rev().find_map(|line| line.strip_prefix(READ_UP_TO)));
    let seen: Option<Id> = position.and_then(|id| id.parse().ok());
    let News { report, newest } = report::news(caller, seen.as_ref());
    let of_records = |records: &[Record]| {
        records.iter().filter(|record| !report.minor.contains(&record.id)).map(of_record).collect::<Vec<_>>()
    };
    let gaps = report.gaps.iter().filter(|gap| ![NO_RECORDS, ONLY_LOOK_UPS].contains(&gap.as_str()));
    let mut groups = [
        ("Failed", of_records(&report.failed)),
        ("Unknown", of_records(&report.unknown)),
        (
            "Missing evidence",
            gaps.map(|gap| Item { key: stable_hash(gap.bytes()).to_string(), text: gap.clone() }).collect(),
        ),
        ("Still running", of_records(&report.running)),
        ("Left running with no lease", left_running(caller)),
    ];
    if let Some(notes) = &notes {
        keep_untold(&mut groups, notes);
        let keys = groups.iter().flat_map(|(_, items)| items).map(|item| item.key.clone());
        // The position is written last, so that a write which is cut short skips no record that has no note.
        let position = newest.filter(|newest| Some(newest) != seen.as_ref()).map(|id| format!("{READ_UP_TO}{id}"));
        let lines: Vec<String> = keys.chain(position).collect();
        if !lines.is_empty()
            && let Err(error) = notes.add(lines.join("\n"))
        {
            say(format_args!("cannot note what the agent was told: {error}"));
        }
    }
    let mut text = String::new();
    for (heading, items) in groups {
        for item in items.iter().take(MAX_LISTED) {
            text += &format!("- {heading}: {}\n", printable(&item.text));
        }
        if items.len() > MAX_LISTED {
            text += &format!("- {heading}: {} more\n", items.len() - MAX_LISTED);
        }
    }
    if text.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!(
        "Before you finish, Tenure's record of this session shows:\n{text}\
         Deal with what matters to the task, and tell the user plainly what still fails or is unknown. \
         Stop what you no longer need; a server that should stay belongs under `tenure serve`. \
         `tenure report` has the details. You will not be told of these again."
    )))
}

fn keep_untold(groups: &mut [(&str, Vec<Item>)], notes: &Notes) {
    let mut untold: HashSet<String> = groups.iter().flat_map(|(_, items)| items).map(|item| item.key.clone()).collect();
    // The notes of a long session are many, and what was told is most likely among the latest.
    for line in notes.lines().rev() {
        if untold.is_empty() {
            break;
        }
        untold.remove(line);
    }
    for (_, items) in groups {
        items.retain(|item| untold.contains(&item.key));
    }
}

fn of_record(record: &Record) -> Item {
    let line = line::as_typed(record);
    let name = record.name.as_ref().map(|name| format!("{name}, ")).unwrap_or_default();
    let how = record.reason.clone().or(record.exit.map(|exit| exit.to_string())).unwrap_or(record.outcome.to_string());
    Item {
        key: format!("{} {}", record.id, record.outcome),
        text: format!("{name}`{}` ({how})", clip(&line, MAX_COMMAND)),
    }
}

fn left_running(caller: &Caller) -> Vec<Item> {
    let processes = processes::left_running(caller).inspect_err(|error| say(error)).unwrap_or_default();
    let item = |Process { pid, start, command, .. }| Item {
        key: format!("{pid}-{start}"),
        text: format!("`{}` (pid {pid})", clip(&command, MAX_COMMAND)),
    };
    processes.into_iter().map(item).collect()
}
