//! The targets of `scripts/fuzz`. Each lives beside its parsers, and is in no other build but the unit tests'.

pub use crate::model::fuzz::Target;
use crate::{agent, model, ops, store, sys};

/// Every target.
pub const TARGETS: [Target; 8] = [
    model::fuzz::VALUES,
    sys::fuzz::PROC,
    store::fuzz::LIVE,
    store::fuzz::JOURNAL,
    store::fuzz::REQUESTS,
    ops::config::fuzz::CONFIG,
    agent::fuzz::HOOK,
    agent::fuzz::SHELL,
];
