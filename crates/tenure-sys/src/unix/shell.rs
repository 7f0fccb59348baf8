//! The programs that Tenure runs for its own ends.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::spawn;

/// The words before a line that is for the shell.
pub const WORDS: [&str; 2] = ["/bin/sh", "-c"];

/// For a helper. The line has no input or output, and ends when the helper does.
pub fn succeeds(line: &str) -> bool {
    let mut command = Command::new(WORDS[0]);
    command.arg(WORDS[1]).arg(line).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    spawn::unblock_signals(&mut command);
    command.status().is_ok_and(|status| status.success())
}

/// What is sent to its process group does not reach the caller's, nor the other way round.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}
