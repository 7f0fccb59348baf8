//! What makes a later run a repeat of an earlier one.

use std::collections::BTreeMap;

use super::spellings::{self, NEUTRAL_VARIABLES};
use super::table::has_entry;
use crate::model::names::{Name, SessionName};
use crate::model::record::{Kind, Record};
use crate::model::shell::steps::Step;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Named {
        session: SessionName,
        name: Name,
        is_service: bool,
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
    /// `record` is the workload's own, or that of the reported line which asked for it.
    pub fn named(record: &Record, name: &Name, kind: Kind) -> Self {
        Self::Named { session: record.session.clone(), name: name.clone(), is_service: kind == Kind::Service }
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
