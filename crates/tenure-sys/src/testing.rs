//! What the unit tests and fuzz targets of all three crates share.

use std::path::Path;

/// Some parsers, and what must hold of whatever they read. A target signals nothing and runs nothing.
#[derive(Clone, Copy)]
pub struct Target {
    /// The name that `scripts/fuzz` takes.
    pub name: &'static str,
    /// Inputs to start from.
    pub seeds: &'static [&'static str],
    /// Panics if a property fails. It is given a folder of its own.
    pub check: fn(&[u8], &Path),
}

impl Target {
    pub fn check_seeds(self) {
        let folder = tempfile::TempDir::with_prefix(self.name).unwrap();
        for seed in self.seeds {
            (self.check)(seed.as_bytes(), folder.path());
        }
    }
}

/// The same cases in every run, so that a failure can be repeated.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x7e4e),
        failure_persistence: None,
        ..Default::default()
    }
}
