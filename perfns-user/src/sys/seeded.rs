//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, unless PROPTEST_RNG_SEED names another seed.
pub fn seeded() -> Config {
    let default = Config::default();
    let rng_seed = match default.rng_seed {
        RngSeed::Random => RngSeed::Fixed(0x7065_7266),
        chosen => chosen,
    };
    Config { rng_seed, failure_persistence: None, ..default }
}
