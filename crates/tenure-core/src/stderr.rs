//! Tenure's own lines on stderr.

use std::fmt::Display;
use std::io::Write;

use tenure_sys::log::LogFailure;

use crate::model::text::printable;

/// One line on stderr, in one write. A closed stderr is no reason to fail.
pub fn say(text: impl Display) {
    std::io::stderr().write_all(format!("tenure: {}\n", printable(&text.to_string())).as_bytes()).log_failure();
}
