//! The summary of failures and leftovers that an agent is shown when it is about to stop.

use std::collections::HashSet;

use tenure_core::api::caller::Caller;
use tenure_core::api::conversation::Conversation;
use tenure_core::api::{processes, report, say};
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::keep::{KeepRule, Running};
use tenure_core::model::names::stable_hash;
use tenure_core::model::record::Record;
use tenure_core::model::report::{Filter, NO_RECORDS, ONLY_LOOK_UPS, line};
use tenure_core::model::text::{clip, printable, shell_line};
use tenure_sys::procfs;

/// How many items of each kind are listed. `tenure report` has the rest.
const MAX_LISTED: usize = 5;
const MAX_COMMAND: usize = 160;

struct Item {
    /// Identifies the item, so that the agent is told of it only once.
    key: String,
    text: String,
}

/// Returns what the agent has not been told yet, and notes that it has now been told.
pub(super) fn unreported(caller: &Caller) -> Result<Option<String>> {
    let report = report::verdict(caller, None, &Filter::default());
    let of_records = |records: &[Record]| {
        records.iter().filter(|record| !report.minor.contains(&record.id)).map(of_record).collect::<Vec<_>>()
    };
    let gaps = report.gaps.iter().filter(|gap| ![NO_RECORDS, ONLY_LOOK_UPS].contains(&gap.as_str()));
    let groups = [
        ("Failed", of_records(&report.failed)),
        ("Unknown", of_records(&report.unknown)),
        (
            "Missing evidence",
            gaps.map(|gap| Item { key: stable_hash(gap.bytes()).to_string(), text: gap.clone() }).collect(),
        ),
        ("Still running", of_records(&report.running)),
        ("Left running with no lease", orphans(caller).inspect_err(|error| say(error)).unwrap_or_default()),
    ];
    let notes = Conversation::of(caller)?.notes("told").cannot("read what the agent was told");
    // Without the notes, as on a full disk, a failure is told at every stop. That is better than never.
    let notes = notes.inspect_err(|error| say(error)).ok();
    let told: HashSet<&str> = match &notes {
        Some(notes) => notes.lines().collect(),
        None => HashSet::new(),
    };
    let mut text = String::new();
    for (heading, mut items) in groups {
        items.retain(|item| !told.contains(&item.key[..]));
        if let Some(notes) = &notes {
            for item in &items {
                if let Err(error) = notes.add(&item.key) {
                    say(format_args!("cannot note what the agent was told: {error}"));
                    break;
                }
            }
        }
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

fn of_record(record: &Record) -> Item {
    let line = line::as_typed(record);
    let name = record.name.as_ref().map(|name| format!("{name}, ")).unwrap_or_default();
    let how = record.reason.clone().or(record.exit.map(|exit| exit.to_string())).unwrap_or(record.outcome.to_string());
    Item {
        key: format!("{} {}", record.id, record.outcome),
        text: format!("{name}`{}` ({how})", clip(&line, MAX_COMMAND)),
    }
}

/// The orphans in the client's own workload, which shell commands put in the background and left. The client's direct
/// children are not listed, and neither are shared daemons, which are meant to stay.
fn orphans(caller: &Caller) -> Result<Vec<Item>> {
    let item = |stat: procfs::Stat| {
        let (pid, arguments) = (stat.identity.pid, procfs::arguments(stat.identity.pid));
        let text = format!("`{}` (pid {pid})", clip(&shell_line(&arguments), MAX_COMMAND));
        let executable = procfs::executable(pid).unwrap_or_default();
        let running = Running { short_name: stat.name, executable, arguments, detached: true };
        let key = format!("{pid}-{}", stat.identity.start);
        KeepRule::daemons().apply(&running).is_none().then_some(Item { key, text })
    };
    Ok(processes::orphans_around(caller)?.into_iter().filter_map(item).collect())
}
