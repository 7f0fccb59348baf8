//! Deadlines. All of them are multiplied by `TENURE_TEST_PATIENCE`.

use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

pub const PATIENCE_VARIABLE: &str = "TENURE_TEST_PATIENCE";

pub static PATIENCE: LazyLock<f64> = LazyLock::new(|| match env::var(PATIENCE_VARIABLE) {
    Ok(text) => text
        .parse()
        .ok()
        .filter(|factor| *factor >= 1.0)
        .unwrap_or_else(|| panic!("{PATIENCE_VARIABLE} is {text:?}, but must be a number of at least 1")),
    Err(_) => 1.0,
});

/// This many milliseconds on a machine of ordinary speed.
pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count).mul_f64(*PATIENCE)
}

/// How long the harness waits for anything before it fails the test.
pub fn deadline() -> Duration {
    millis(20_000)
}

/// Longer than any test waits, so a test that passes did not sit it out. Fixtures live this long.
pub fn forever() -> Duration {
    deadline() * 4
}

/// A duration as Tenure's flags and `sleep` take it.
pub fn seconds(duration: Duration) -> String {
    format!("{:.3}", duration.as_secs_f64())
}

/// Waits for a condition that has no descriptor to wait on.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "gave up waiting until {what}");
}

pub fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > deadline() {
            return false;
        }
        thread::sleep((began.elapsed() / 4).clamp(millis(1), millis(25)));
    }
    true
}
