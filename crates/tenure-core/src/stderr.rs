//! Tenure's own lines on stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tenure_sys::log::LogFailure;

use crate::model::text::printable;

const ERASE_LINE: &str = "\r\x1b[K";

/// Whether the terminal's last line is one of progress. It changes only while stderr is locked.
static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

/// One line on stderr, in one write. A closed stderr is no reason to fail.
pub fn say(text: impl Display) {
    replace_progress(&format!("tenure: {}\n", printable(&text.to_string())), false);
}

/// Shows a line on a terminal, until the next one takes its place.
pub fn show_progress(line: &str) {
    replace_progress(line, true);
}

pub fn erase_progress() {
    replace_progress("", false);
}

fn replace_progress(text: &str, is_progress: bool) {
    let mut stderr = io::stderr().lock();
    let showed_progress = SHOWS_PROGRESS.swap(is_progress, Relaxed);
    let erase = if showed_progress || is_progress { ERASE_LINE } else { "" };
    stderr.write_all(format!("{erase}{text}").as_bytes()).log_failure();
}
