//! Assertions on a finished command and on JSON.

use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdin, ExitStatus};
use std::time::Duration;

use super::{Signal, Value};

#[must_use]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// Good for lower bounds only: a busy machine stretches it at will.
    pub elapsed: Duration,
    pub(super) _stdin: Option<ChildStdin>,
}

impl Finished {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert!(self.status.code() == Some(code), "expected exit {code}, got {}", self.status);
        self
    }

    #[track_caller]
    pub fn dies_of(&self, signal: Signal) -> &Self {
        let status = self.status;
        assert!(status.signal() == Some(signal.as_raw()), "expected {signal:?}, got {status}");
        self
    }

    /// All of stdout is exactly this.
    #[track_caller]
    pub fn prints(&self, stdout: &str) -> &Self {
        assert_eq!(self.stdout, stdout, "stdout");
        self
    }

    /// Nothing is on stderr.
    #[track_caller]
    pub fn is_quiet(&self) -> &Self {
        assert_eq!(self.stderr, "", "stderr");
        self
    }

    /// Stderr is in Tenure's voice, and has these words.
    #[track_caller]
    pub fn mentions(&self, words: &str) -> &Self {
        assert!(self.stderr.starts_with("tenure: "), "stderr is {:?}", self.stderr);
        assert!(self.stderr.contains(words), "{words:?} is not in {:?}", self.stderr);
        self
    }

    /// As [`Self::mentions`], for a line with `--json`.
    #[track_caller]
    pub fn mentions_in_json(&self, words: &str) -> &Self {
        let error: Value = serde_json::from_str(&self.stderr).expect("one JSON value on stderr");
        assert!(error["error"]["message"].as_str().unwrap().contains(words), "{words:?} is not in {error}");
        self
    }

    /// How many lines of stdout are exactly this.
    pub fn count(&self, line: &str) -> usize {
        self.stdout.lines().filter(|printed| *printed == line).count()
    }

    /// Stdout, which must be one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect("one JSON value on stdout")
    }

    #[track_caller]
    pub fn list(&self) -> Vec<Value> {
        serde_json::from_str(&self.stdout).expect("one JSON array on stdout")
    }
}

/// Objects may have more fields than are expected. Arrays must have the expected length, and a
/// field that is expected to be null must be there.
#[track_caller]
pub fn assert_includes(actual: &Value, expected: Value) {
    assert!(includes(actual, &expected), "expected {expected}\n      in {actual}");
}

fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(name, value)| actual.get(name).is_some_and(|found| includes(found, value)))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(found, value)| includes(found, value))
        }
        _ => actual == expected,
    }
}

/// The string that this value must be.
#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// There is nothing in the text that a terminal would act on, but for line ends.
#[track_caller]
pub fn assert_printable(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "control characters in {text:?}");
}
