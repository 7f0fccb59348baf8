//! The targets of `scripts/fuzz`. Each lives beside its parsers, and is in no other build but the unit tests'.

pub use tenure_sys::testing::Target;

use crate::{agents, export};

/// Every target.
pub fn targets() -> Vec<Target> {
    let mut targets = tenure_core::FUZZ_TARGETS.to_vec();
    targets.extend([agents::fuzz::HOOK, agents::fuzz::SHELL, export::fuzz::SPANS]);
    targets
}
