//! The parts of the module `procfs` that only Linux has an answer for, as macOS and Windows offer them.

use std::path::PathBuf;

use crate::identity::Pid;
use crate::process_terms::InputPipe;
use crate::signal::Signal;

/// Neither system shows the pending signals of another process.
pub fn pending_signals(_pid: Pid) -> Option<Vec<Signal>> {
    None
}

/// They are not looked for.
pub fn files_open_for_writing(_pid: Pid) -> Vec<PathBuf> {
    Vec::new()
}

/// Only [`input_pipe`] would make these useful.
pub fn pipe_inodes(_pid: Pid) -> Vec<u64> {
    Vec::new()
}

/// Neither system shows how much of another process's input is unread.
pub fn input_pipe(_pid: Pid) -> Option<InputPipe> {
    None
}

/// This is not looked up, so a shell is known to be interactive only by its arguments.
pub fn reads_terminal(_: Pid) -> bool {
    false
}

/// Neither system says.
pub fn waits_for_input(_: Pid) -> Option<bool> {
    None
}

/// This is not looked up, so a shell with jobs never counts as idle.
pub fn is_in_foreground(_: Pid) -> bool {
    false
}

/// It is of use only together with [`input_pipe`].
pub fn has_closed_input(_: Pid) -> bool {
    false
}
