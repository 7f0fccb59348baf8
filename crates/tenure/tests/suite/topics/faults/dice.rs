//! Seeded choices. `TENURE_TEST_SEED` picks other ones than the usual.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

pub struct Dice(TestRng);

impl Dice {
    pub fn for_test(name: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (name, env::var("TENURE_TEST_SEED").ok()).hash(&mut hasher);
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &hasher.finish().to_le_bytes().repeat(4)))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    pub fn sample<T>(&mut self, mut all: Vec<T>, count: usize) -> Vec<T> {
        (0..count.min(all.len())).map(|_| all.swap_remove(self.below(all.len()))).collect()
    }
}
