//! The programs that Tenure runs for its own ends.

use std::ffi::OsString;
use std::fs::File;
use std::os::windows::io::AsHandle;
use std::os::windows::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::create::{Options, create};
use super::job::Job;
use super::{command_line, helper, process};

/// The words before a line that is for the shell. Such a line is passed on as it is.
pub const WORDS: [&str; 4] = ["cmd", "/d", "/s", "/c"];
/// Whether an agent's client may run its hooks with Windows PowerShell.
pub const HOOKS_MAY_RUN_IN_POWERSHELL: bool = true;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Runs a shell line in a helper, with no input or output. It runs in a job of its own, so all that it starts ends when
/// this returns, which is after `timeout` at the latest.
pub fn succeeds(line: &str, timeout: Duration) -> bool {
    let deadline = super::clock::awake() + timeout;
    let status = || {
        let words: Vec<OsString> = WORDS.into_iter().chain([line]).map(Into::into).collect();
        let (job, nothing) = (Job::unnamed().ok()?, File::options().read(true).write(true).open("NUL").ok()?);
        let options = Options { job: Some(&job), streams: Some([nothing.as_handle(); 3]), ..Options::default() };
        let mut shell = create(&command_line::prepare(&words).ok()?, &options).ok()?;
        shell.resume();
        loop {
            match process::exit_of(&shell.process) {
                Some(exit) => return exit.code,
                None if super::clock::awake() >= deadline => return None,
                None => helper::pause(POLL_INTERVAL)?,
            }
        }
    };
    status() == Some(0)
}

/// Gives the command a console of its own with no window, so that a Ctrl-C on either console does not reach the other.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.creation_flags(CREATE_NO_WINDOW)
}
