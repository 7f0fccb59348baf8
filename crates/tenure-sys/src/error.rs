//! The one error type: a sentence for a person and a kind for a program.

use std::fmt::{self, Display};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Why an operation did not happen. The message names the cause and, where there is one, the fix.
///
/// The message is whole by itself. [`source`](std::error::Error::source) has the lower-level error that it quotes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// It does not travel between processes. The wrapper keeps the error usable across `catch_unwind`.
    #[serde(skip)]
    source: Option<Arc<AssertUnwindSafe<Source>>>,
}

type Source = Box<dyn std::error::Error + Send + Sync>;

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let source = self.source.as_deref()?;
        Some(&*source.0)
    }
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

impl ErrorKind {
    /// Its name in JSON.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Unknown => "unknown",
            Self::Denied => "denied",
            Self::Usage => "usage",
            Self::System => "system",
        }
    }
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
        Self { kind, message: message.into(), source: None }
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
        Self { message: format!("{action}: {}", self.message), ..self }
    }

    /// The same error, with the lower-level one that led to it.
    #[must_use]
    pub fn caused_by(self, cause: impl Into<Source>) -> Self {
        Self { source: Some(Arc::new(AssertUnwindSafe(cause.into()))), ..self }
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

impl<T, E: Display + Into<Source>> Cannot<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::system(format!("cannot {action}: {cause}")).caused_by(cause))
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn the_cause_is_in_the_message_and_is_the_source() {
        let error = Err::<(), _>(io::Error::from(io::ErrorKind::StorageFull)).cannot("write").unwrap_err();
        let error = error.prefixed("web").clone();
        assert_eq!(error.to_string(), "web: cannot write: no storage space");
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::StorageFull));
    }
}
