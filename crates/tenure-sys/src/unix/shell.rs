//! The programs that Tenure runs for its own ends.

use std::os::unix::process::CommandExt;
use std::process::Command;

/// The words before a line that is for the shell.
pub const WORDS: [&str; 2] = ["/bin/sh", "-c"];
/// Whether an agent's client may run its hooks with Windows PowerShell.
pub const HOOKS_MAY_RUN_IN_POWERSHELL: bool = false;

/// Gives the command a process group of its own, so that a signal to its group or to the caller's does not reach the
/// other.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}
