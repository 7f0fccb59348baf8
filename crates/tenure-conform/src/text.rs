//! Errors as sentences, and other programs' output made safe to show.

use std::fmt::Display;
use std::io::Write;

pub trait Context<T> {
    /// Turns an error into "cannot `action`: cause".
    fn cannot(self, action: impl Display) -> Result<T, String>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T, String> {
        self.map_err(|cause| format!("cannot {action}: {cause}"))
    }
}

/// One line with no control characters, which a terminal would obey.
pub fn printable(text: &str) -> String {
    text.trim().replace(char::is_control, " ")
}

/// Prints a line of the result. A reader that has gone changes neither the evidence nor the exit.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{}", line.replace(char::is_control, " "));
}

pub fn complain(problem: &str) {
    let _ = writeln!(std::io::stderr(), "tenure-conform: {}", printable(problem));
}
