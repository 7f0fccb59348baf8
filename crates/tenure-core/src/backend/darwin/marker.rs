//! The variable that names the keepers which a process was started under.

use tenure_sys::environment::Environment;
use tenure_sys::procfs;

use crate::model::process::{Identity, Pid};

const VARIABLE: &str = "TENURE_KEEPERS";
/// The outermost are dropped from a longer list.
const MAX_KEEPERS: usize = 64;

fn parse(text: &str) -> Vec<Identity> {
    let identity = |word: &str| {
        let (pid, start) = word.split_once('.')?;
        Some(Identity { pid: pid.parse().ok()?, start: start.parse().ok()? })
    };
    text.split(':').filter_map(identity).collect()
}

/// Outermost first. Empty where the environment can't be read.
pub(super) fn of(pid: Pid) -> Vec<Identity> {
    parse(&procfs::variable(pid, VARIABLE).unwrap_or_default())
}

pub(super) fn inherited() -> Vec<Identity> {
    parse(&std::env::var(VARIABLE).unwrap_or_default())
}

/// Adds `keeper` to those that this process was started under.
pub(super) fn extend(environment: &mut Environment, keeper: Identity) {
    let keepers = [inherited(), vec![keeper]].concat();
    let kept = &keepers[keepers.len().saturating_sub(MAX_KEEPERS)..];
    let words: Vec<_> = kept.iter().map(|keeper| format!("{}.{}", keeper.pid, keeper.start)).collect();
    environment.set(VARIABLE, words.join(":"));
}
