//! The targets of `scripts/fuzz`. Each lives beside its parsers, and is in no other build but the unit tests'.

pub use tenure_sys::testing::Target;

use crate::{agents, audit, cli, export, proxy, stack};

/// Every target. Those that share a name are fuzzed as one: they share their seeds, and each gets every input.
pub fn targets() -> Vec<Target> {
    let mut targets = tenure_core::fuzz::TARGETS.to_vec();
    targets.extend([
        agents::fuzz::HOOK,
        agents::fuzz::SHELL,
        agents::init::fuzz::SETTINGS,
        audit::fuzz::LAUNCHERS,
        cli::fuzz::WORDS,
        cli::logs::fuzz::SHOWN_LINE,
        export::fuzz::ANSWER,
        export::fuzz::SETTINGS,
        export::fuzz::SPANS,
        proxy::fuzz::HEADERS,
        stack::init::fuzz::COMPOSE_FILE,
    ]);
    targets
}
