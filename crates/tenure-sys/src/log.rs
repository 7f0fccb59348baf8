//! The debug log. With `TENURE_LOG=FILE`, every Tenure process appends lines to that file.
//!
//! A line may name programs, files and variables. It must never hold an argument of a command or the value of a
//! variable, since those can be secrets.

use std::fmt::{Arguments, Display};
use std::io::Write;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::SystemTime;

use crate::{files, startup};

/// Adds a line to the debug log. It takes the arguments of `format!`, and formats them only if there is a log.
#[macro_export]
macro_rules! debug {
    ($($argument:tt)*) => {
        $crate::log::write(format_args!($($argument)*))
    };
}

/// The path is made absolute once, because a keeper may later change its folder.
fn path() -> Option<&'static PathBuf> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    let find = || {
        let path = std::env::var_os("TENURE_LOG")?;
        // A program with raised privileges must not write wherever its caller says.
        if startup::is_privileged_exec() { None } else { std::path::absolute(path).ok() }
    };
    PATH.get_or_init(find).as_ref()
}

/// The file is opened for each line, so that a guard holds no descriptor for it. A line is one write in append mode,
/// so the lines of several processes do not mix.
#[track_caller]
pub fn write(text: Arguments<'_>) {
    let Some(path) = path() else { return };
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let place = Location::caller();
    let file = place.file().rsplit("src/").next().unwrap_or_default();
    let text = text.to_string().replace(char::is_control, " ");
    let line = format!("{time:.6} {} {file}:{} {text}\n", std::process::id(), place.line());
    // A log that can't be written has nowhere to say so, and must not stop the work.
    if let Ok(mut log) = files::open_log(path) {
        let _ = log.write_all(line.as_bytes());
    }
}

/// For a result that is dropped on purpose.
pub trait LogFailure<T> {
    /// Puts an error in the debug log, with the place of this call, and returns the value if there is one.
    fn log_failure(self) -> Option<T>;
}

impl<T, E: Display> LogFailure<T> for Result<T, E> {
    #[track_caller]
    fn log_failure(self) -> Option<T> {
        match self {
            Ok(value) => Some(value),
            Err(error) => {
                write(format_args!("going on after an error: {error}"));
                None
            }
        }
    }
}
