//! The one error type: a sentence for a person and a kind for a program.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Why an operation did not happen. The message names the cause and, where there is one, the fix.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`]. Each has its own exit code on the command line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// What was asked for failed, or does not exist.
    Failed,
    /// The evidence for an answer is missing.
    Unknown,
    /// It belongs to another session, or was asked for too late.
    Denied,
    /// The request or the configuration is wrong.
    Usage,
    /// The operating system refused Tenure something that it needs.
    System,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[doc(hidden)]
impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn unknown(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unknown, message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn system(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::System, message)
    }

    /// The same error, after what was being done.
    pub fn prefixed(self, action: impl Display) -> Self {
        Self::new(self.kind, format!("{action}: {}", self.message))
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::Failed => 1,
            ErrorKind::Unknown => 2,
            ErrorKind::Denied => 3,
            ErrorKind::Usage | ErrorKind::System => 125,
        }
    }
}

/// Turns a lower-level failure into "cannot ACTION: CAUSE".
pub trait Cannot<T> {
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Cannot<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::system(format!("cannot {action}: {cause}")))
    }
}
