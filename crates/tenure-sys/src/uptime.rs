//! A reading of the clocks that count from the boot.

use std::time::Duration;

/// One reading of two clocks that the wall clock does not move.
#[derive(Debug, Clone, Copy)]
pub struct Uptime {
    /// Since boot, with time asleep.
    pub total: Duration,
    /// Since boot, without it.
    pub awake: Duration,
}
