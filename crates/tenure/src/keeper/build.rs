//! What a generation is started from, as git tells it.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::model::attribution::Build;
use crate::model::process::Pid;
use crate::sys::{clock, fd, process, shell, spawn};

/// For each question. The keeper waits, because a server that had started could change the tree.
const PATIENCE: Duration = Duration::from_secs(1);

/// Of the worktree around the current folder.
pub(super) fn current() -> Option<Build> {
    std::env::current_dir().ok()?.ancestors().find(|folder| folder.join(".git").exists())?;
    let commit = first_line(&["rev-parse", "--verify", "--quiet", "HEAD"])
        .filter(|line| !line.is_empty() && line.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    let change = first_line(&["status", "--porcelain", "--untracked-files=normal", "--no-renames"]);
    Some(Build { commit, dirty: change.map(|change| !change.is_empty()) })
}

/// Empty if git succeeded and printed nothing. `None` if it failed or was slow.
fn first_line(arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    // It must take no lock that the user's own git would trip over, and start no daemon.
    command.args(["--no-optional-locks", "-c", "core.fsmonitor=false"]).args(arguments);
    // A git hook sets these, for what may be another repository.
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let (mut output, writer) = fd::pipe().ok()?;
    shell::in_own_group(&mut command).stdin(Stdio::null()).stdout(writer).stderr(Stdio::null());
    spawn::unblock_signals(&mut command);
    let mut git = command.spawn().ok()?;
    drop(command);
    let deadline = clock::awake() + PATIENCE;
    let mut start = [0; 128];
    let length = fd::is_ready(&output, PATIENCE).then(|| output.read(&mut start).ok()).flatten();
    while length == Some(0) && clock::awake() < deadline {
        match git.try_wait().ok()? {
            Some(status) => return status.success().then(String::new),
            None => std::thread::sleep(Duration::from_micros(200)),
        }
    }
    process::kill_group_of_child(git.id() as Pid);
    let _ = git.kill().and_then(|()| git.wait());
    String::from_utf8_lossy(&start[..length?]).lines().next().map(str::to_owned)
}
