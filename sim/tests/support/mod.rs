//! What the tests of the engine and of the GPU share.

#![allow(dead_code, reason = "each test file uses a part")]

pub mod oracle;
pub mod programs;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
