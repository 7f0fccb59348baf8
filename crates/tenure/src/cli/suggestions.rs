//! Advice for a verb that other tools have and Tenure does not.
//!
//! These words are no aliases, since each could mean several verbs, and an alias would be promised for good.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::VERBS;

fn tips(word: &str) -> Option<[&'static str; 2]> {
    match word {
        "status" => Some(["`tenure ps` shows what is running", "`tenure report` says what has passed and failed"]),
        "ls" | "list" => Some(["`tenure ps` lists what is running", "`tenure history` lists what has ended"]),
        "start" => Some([
            "`tenure up` starts the services in tenure.toml or a Procfile",
            "`tenure serve NAME -- COMMAND` starts one service",
        ]),
        "kill" => Some([
            "`tenure stop NAME` stops a task or a service",
            "`tenure port PORT --release` stops what listens on a port, if that is yours",
        ]),
        _ => None,
    }
}

/// Replaces clap's advice, which goes by spelling and so offers `restart` for `start`.
pub(super) fn add(usage: &mut clap::Error, words: &[OsString]) {
    if usage.kind() != ErrorKind::InvalidSubcommand {
        return;
    }
    let Some(ContextValue::String(unknown)) = usage.get(ContextKind::InvalidSubcommand) else { return };
    // The advice does not fit a word under another verb, as in `tenure session kill`.
    let mut earlier = words.iter().skip(1).take_while(|word| *word != unknown.as_str());
    if earlier.any(|word| VERBS.iter().any(|verb| word == verb)) {
        return;
    }
    if let Some(tips) = tips(unknown) {
        usage.remove(ContextKind::SuggestedSubcommand);
        usage.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips.map(Into::into).into()));
    }
}
