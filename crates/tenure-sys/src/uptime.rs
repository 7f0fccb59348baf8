//! A reading of the clocks that count from the boot.

use std::time::Duration;

/// One reading of two clocks that the wall clock does not move.
#[derive(Debug, Clone, Copy)]
pub struct Uptime {
    /// The time since boot, including time asleep.
    pub total: Duration,
    /// The time since boot, not counting time asleep.
    pub awake: Duration,
}
