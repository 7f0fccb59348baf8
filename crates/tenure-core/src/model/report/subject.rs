//! What makes a later run a repeat of an earlier one.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::spellings::NEUTRAL_VARIABLES;
use super::table::has_entry;
use crate::model::names::{Name, SessionName};
use crate::model::place::{CONFIG_LABEL, Place};
use crate::model::record::{Kind, Record};

/// A hash of each variable or input that a line gives a command, by its name.
pub(super) type Inputs = BTreeMap<String, u64>;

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
        inputs: Inputs,
    },
    /// A command that repeats only itself, word for word.
    Verbatim {
        session: SessionName,
        folder: Option<String>,
        words: Vec<String>,
        inputs: Inputs,
    },
}

/// Stands for a subject in a table. A subject may be a thousand times as large.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Digest([u64; 2]);

impl Digest {
    pub fn of(value: &impl Hash) -> Self {
        Self([0_u8, 1].map(|half| BuildHasherDefault::<DefaultHasher>::new().hash_one((half, value))))
    }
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

    pub fn verbatim(record: &Record, inputs: &Inputs) -> Self {
        let (session, folder, words) = (record.session.clone(), record.cwd.clone(), record.command.clone());
        Self::Verbatim { session, folder, words, inputs: significant(inputs) }
    }

    /// `words` and `folder` are in their canonical spelling.
    pub fn command(record: &Record, inputs: &Inputs, words: &[&str], folder: &str) -> Self {
        let words = words.iter().map(|word| (*word).to_owned()).collect();
        Self::Command { session: record.session.clone(), folder: folder.into(), words, inputs: significant(inputs) }
    }
}

/// The inputs that may change which tests run.
pub(super) fn significant(inputs: &Inputs) -> Inputs {
    let mut inputs = inputs.clone();
    inputs.retain(|name, _| !has_entry(NEUTRAL_VARIABLES, &[name]));
    inputs
}
