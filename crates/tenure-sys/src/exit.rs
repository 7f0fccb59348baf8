//! How a process ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::signal::Signal;

/// How a command ended: with a code or by a signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Exit {
    /// The code that it exited with.
    pub code: Option<u32>,
    /// The signal that killed it.
    pub signal: Option<Signal>,
}

#[doc(hidden)]
impl Exit {
    pub const fn with_code(code: u32) -> Self {
        Self { code: Some(code), signal: None }
    }

    pub const fn by_signal(signal: Signal) -> Self {
        Self { code: None, signal: Some(signal) }
    }

    /// The status as a shell shows it.
    pub fn status(self) -> u32 {
        self.code.or(self.signal.map(|signal| 128 + signal.number().unsigned_abs())).unwrap_or(2)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.signal {
            Some(signal) => write!(out, "signal {signal}"),
            None => write!(out, "exit {}", self.status()),
        }
    }
}
