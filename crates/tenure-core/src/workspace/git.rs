//! Asking git about a worktree, without disturbing the user's own git.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, files, process, shell, spawn};

use crate::model::process::Pid;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: usize = 64 << 20;

static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// This process runs no git from now on. A repository's settings can have git run any program.
pub fn forbid() {
    IS_FORBIDDEN.store(true, Ordering::Relaxed);
}

pub(crate) fn is_forbidden() -> bool {
    IS_FORBIDDEN.load(Ordering::Relaxed)
}

/// What `git status` says.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Status {
    /// `None` before the first commit.
    pub commit: Option<String>,
    /// The tracked paths that differ from the commit.
    pub modified: Vec<PathBuf>,
    /// The untracked files that are not ignored. A nested repository is listed as one folder.
    pub untracked: Vec<PathBuf>,
    /// The ignored files whose names start with `.env`. Many servers read one at their start.
    pub env_files: Vec<PathBuf>,
}

pub(super) fn status(worktree: &Path) -> Result<Status, String> {
    let options = [
        "--branch",
        "--no-ahead-behind",
        "--no-renames",
        "--untracked-files=all",
        // It names an ignored folder without entering it.
        "--ignored=matching",
        "--ignore-submodules=none",
    ];
    let output = run(worktree, &[&["status", "--porcelain=v2", "-z"], &options[..]].concat())?;
    Ok(parse_status(&output))
}

pub(super) fn parse_status(output: &[u8]) -> Status {
    let mut status = Status::default();
    for line in output.split(|byte| *byte == 0) {
        // The path is the last field, and may hold spaces.
        let path_after =
            |fields: usize| line.splitn(fields + 1, |byte| *byte == b' ').nth(fields).map(files::path_from);
        if let Some(commit) = line.strip_prefix(b"# branch.oid ") {
            status.commit = Some(String::from_utf8_lossy(commit).into_owned()).filter(|commit| is_commit(commit));
        } else if line.starts_with(b"1 ") {
            status.modified.extend(path_after(8));
        } else if line.starts_with(b"u ") {
            status.modified.extend(path_after(10));
        } else if line.starts_with(b"? ") {
            status.untracked.extend(path_after(1));
        } else if line.starts_with(b"! ") && !line.ends_with(b"/") {
            status.env_files.extend(path_after(1).filter(|path| is_env_file(path)));
        }
    }
    status
}

fn is_env_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
}

/// A commit comes back from the state folder, and must not be taken for an option.
fn is_commit(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The paths that differ between two commits. `None` stands for no commit at all.
pub(super) fn paths_between(worktree: &Path, one: Option<&str>, other: Option<&str>) -> Result<Vec<PathBuf>, String> {
    if ![one, other].into_iter().flatten().all(is_commit) {
        return Err("the recorded commit is damaged".into());
    }
    let output = match (one, other) {
        _ if one == other => return Ok(Vec::new()),
        (Some(one), Some(other)) => {
            run(worktree, &["diff-tree", "-r", "-z", "--name-only", "--no-renames", one, other])?
        }
        _ => run(worktree, &["ls-tree", "-r", "-z", "--name-only", one.or(other).unwrap_or_default()])?,
    };
    Ok(output.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(files::path_from).collect())
}

/// Whether the index has a submodule at `path`. Those are the only repositories that `git status` enters.
pub(super) fn is_submodule(worktree: &Path, path: &Path) -> Result<bool, String> {
    let options = ["ls-files", "--stage", "-z", "--"].map(OsStr::new);
    let output = run(worktree, &[&options[..], &[path.as_os_str()]].concat())?;
    for line in output.split(|byte| *byte == 0) {
        let listed = line.splitn(2, |byte| *byte == b'\t').nth(1).map(files::path_from);
        if line.starts_with(b"160000 ") && listed.as_deref() == Some(path) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn run(worktree: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>, String> {
    if is_forbidden() {
        return Err("this server only reads, and runs no git".into());
    }
    let mut command = crate::policy::command("git").map_err(|error| format!("cannot run git: {error}"))?;
    // It must take no lock that the user's own git would trip over, and start no daemon.
    command.current_dir(worktree).args(["--no-optional-locks", "-c", "core.fsmonitor=false"]);
    command.arg("--literal-pathspecs").args(arguments);
    // A git hook sets these, for what may be another repository.
    for variable in ["GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(variable);
    }
    let (reader, writer) = fd::pipe().map_err(|error| format!("cannot run git: {error}"))?;
    shell::in_own_group(&mut command).stdin(Stdio::null()).stdout(writer).stderr(Stdio::null());
    spawn::unblock_signals(&mut command);
    let mut git = command.spawn().map_err(|error| format!("cannot run git: {error}"))?;
    // The command holds the pipe's other end, which must close before the output can end.
    drop(command);
    let output = collect(&mut git, &reader);
    if !matches!(git.try_wait(), Ok(Some(_))) {
        process::kill_group_of_child(git.id() as Pid);
        git.kill().and_then(|()| git.wait()).log_failure();
    }
    output.map_err(|why| format!("`git {}` {why} in {}", arguments[0].as_ref().display(), worktree.display()))
}

fn collect(git: &mut Child, mut reader: &Pipe) -> Result<Vec<u8>, String> {
    let deadline = clock::awake() + TIMEOUT;
    let too_slow = || format!("took more than {} s", TIMEOUT.as_secs());
    let (mut output, mut buffer) = (Vec::new(), vec![0; 64 * 1024]);
    loop {
        let left = deadline.checked_sub(clock::awake()).ok_or_else(too_slow)?;
        if !fd::is_ready(reader, left) {
            continue;
        }
        match reader.read(&mut buffer) {
            Ok(0) => break,
            Ok(_) if output.len() > MAX_OUTPUT => return Err("printed more than 64 MiB".into()),
            Ok(length) => output.extend_from_slice(&buffer[..length]),
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            Err(error) => return Err(format!("could not be read ({error})")),
        }
    }
    while clock::awake() < deadline {
        match git.try_wait() {
            Ok(Some(status)) if status.success() => return Ok(output),
            Ok(None) => std::thread::sleep(Duration::from_micros(200)),
            Ok(Some(_)) | Err(_) => return Err("failed".into()),
        }
    }
    Err(too_slow())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_is_read_with_spaces_in_its_paths() {
        let lines = [
            "# branch.oid 1f0c",
            "# branch.head main",
            "1 .M N... 100644 100644 100644 aa aa a b.py",
            "u UU N... 100644 100644 100644 100644 aa bb cc c d.py",
            "? e f.py",
            "! web/.env.local",
            "! .env/",
            "! a.log",
        ];
        let expected = Status {
            commit: Some("1f0c".into()),
            modified: vec!["a b.py".into(), "c d.py".into()],
            untracked: vec!["e f.py".into()],
            env_files: vec!["web/.env.local".into()],
        };
        assert_eq!(parse_status(lines.join("\0").as_bytes()), expected);
        assert_eq!(parse_status(b"# branch.oid (initial)\0"), Status::default());
    }
}
