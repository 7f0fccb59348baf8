//! Values and decisions. Nothing here does I/O, so all of it is tested without processes.

pub(crate) mod attribution;
pub(crate) mod audit;
pub(crate) mod authority;
pub(crate) mod caps;
pub(crate) mod container;
pub(crate) mod conversation;
pub(crate) mod digest;
pub(crate) mod error;
pub(crate) mod fresh;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod glob;
pub(crate) mod keep;
pub(crate) mod lease;
pub(crate) mod names;
pub(crate) mod origin;
pub(crate) mod otlp;
pub(crate) mod place;
pub(crate) mod process;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod route;
pub(crate) mod shell;
pub(crate) mod shim;
pub(crate) mod shorten;
pub(crate) mod signal;
pub(crate) mod slice;
pub(crate) mod slot;
pub(crate) mod spec;
pub(crate) mod step;
pub(crate) mod text;
pub(crate) mod time;
pub(crate) mod trace;
pub(crate) mod units;
pub(crate) mod verdict;

/// The same cases in every run, so that a failure can be repeated.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x7e4e),
        failure_persistence: None,
        ..Default::default()
    }
}
