//! What makes a later run a repeat of an earlier one.

use std::collections::BTreeMap;

use super::spellings::{self, NEUTRAL_VARIABLES};
use super::table::has_entry;
use crate::model::names::{Name, SessionName};
use crate::model::place::{CONFIG_LABEL, Place};
use crate::model::record::{Kind, Record};
use crate::model::shell::steps::Step;

/// Gives the place of what was started in a folder and has none on record. A name is passed for a
/// service or a step, since a `tenure.toml` may define it.
pub(crate) type PlaceFinder<'a> = &'a dyn Fn(&str, Option<&Name>) -> Place;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Named {
        session: SessionName,
        name: Name,
        is_service: bool,
        /// The path of its place. Outside git, the tasks of a job share a name across folders.
        place: Option<String>,
    },
    Command {
        session: SessionName,
        folder: String,
        words: Vec<String>,
        inputs: BTreeMap<String, u64>,
    },
    /// A command that repeats only itself, word for word.
    Verbatim {
        session: SessionName,
        folder: Option<String>,
        words: Vec<String>,
    },
}

impl Subject {
    /// `record` is the workload's own, or that of the reported line which asked for it in `folder`.
    pub fn named(record: &Record, name: &Name, kind: Kind, folder: &str, find_place: PlaceFinder<'_>) -> Self {
        let is_service = kind == Kind::Service;
        let is_plain_task = !is_service && !record.labels.contains_key(CONFIG_LABEL);
        let place = match &record.place {
            Some(place) => place.clone(),
            None => find_place(folder, if is_plain_task { None } else { Some(name) }),
        };
        let place = if is_plain_task && place.git.is_none() { None } else { Some(place.folder.path) };
        Self::Named { session: record.session.clone(), name: name.clone(), is_service, place }
    }

    pub fn verbatim(record: &Record) -> Self {
        Self::Verbatim { session: record.session.clone(), folder: record.cwd.clone(), words: record.command.clone() }
    }

    pub fn of_step(record: &Record, step: &Step) -> Self {
        let (words, folder) = spellings::usual(&step.words, &step.folder);
        Self::command(record, step, &words, folder)
    }

    /// `words` and `folder` are in their usual spelling.
    pub fn command(record: &Record, step: &Step, words: &[&str], folder: String) -> Self {
        let mut inputs = step.inputs.clone();
        inputs.retain(|name, _| !has_entry(NEUTRAL_VARIABLES, &[name]));
        let words = words.iter().map(|word| (*word).to_owned()).collect();
        Self::Command { session: record.session.clone(), folder, words, inputs }
    }
}
