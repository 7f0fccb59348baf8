//! The programs that Tenure runs for its own ends.

use std::os::unix::process::CommandExt;
use std::process::Command;

/// The words before a line that is for the shell.
pub const WORDS: [&str; 2] = ["/bin/sh", "-c"];

/// What is sent to its process group does not reach the caller's, nor the other way round.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}
