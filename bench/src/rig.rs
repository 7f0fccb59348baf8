//! A state folder of the benchmark's own, and commands with a fixed environment.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;

pub struct Rig {
    pub tenure: PathBuf,
    /// The working folder, with the state folder in it.
    pub folder: TempDir,
}

/// The full path, so that no command pays for a search that its peer does not.
pub fn installed(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// The word after `label` on a line of a file in a process's `/proc` folder.
pub fn word_in_proc(pid: impl Display, file: &str, label: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    let text = fs::read_to_string(&path)?;
    let word = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    Ok(word.ok_or_else(|| format!("{path} has no {label}"))?.into())
}

pub fn number_in_proc(pid: impl Display, file: &str, label: &str) -> Result<u64> {
    Ok(word_in_proc(pid, file, label)?.parse()?)
}

impl Rig {
    pub fn new(tenure: impl AsRef<Path>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        // A worktree, as most callers have. An empty `.git` would be examined, as it may be a sandbox's placeholder.
        fs::create_dir_all(folder.path().join(".git/objects"))?;
        Ok(Self { tenure: fs::canonicalize(tenure)?, folder })
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    /// `words` are divided at spaces, and `FIXTURE` among them is this program.
    pub fn command(&self, program: impl AsRef<OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        for word in words.split_whitespace() {
            match word {
                "FIXTURE" => command.arg(std::env::current_exe().unwrap_or_default()).arg("fixture"),
                _ => command.arg(word),
            };
        }
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("LANG", "C.UTF-8")
            .env("HOME", self.folder.path())
            .env("TENURE_HOME", self.home());
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub fn tenure(&self, words: &str) -> Command {
        self.command(&self.tenure, words)
    }

    pub fn fixture(&self, words: &str) -> Result<Command> {
        Ok(self.command(std::env::current_exe()?, &format!("fixture {words}")))
    }

    pub fn json(&self, words: &str) -> Result<Value> {
        let output = self.tenure(words).stderr(Stdio::inherit()).output()?;
        if !output.status.success() {
            return Err(format!("`tenure {words}` ended with {}", output.status).into());
        }
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// The host and port that `tenure url` gives for these words.
    pub fn host(&self, words: &str) -> Result<String> {
        let answer = self.json(&format!("url {words} --json"))?;
        Ok(answer["url"].as_str().and_then(|url| url.strip_prefix("http://")).ok_or("no URL")?.into())
    }

    /// Claude Code's hook, with this event on its input.
    pub fn hook(&self, conversation: &str, mut event: Value) -> Result<Command> {
        let path = self.folder.path().join("event");
        (event["session_id"], event["cwd"]) = (conversation.into(), json!(self.folder.path()));
        fs::write(&path, event.to_string())?;
        let mut hook = self.tenure("hook claude");
        hook.stdin(File::open(&path)?);
        Ok(hook)
    }

    /// The back ends that work here.
    pub fn backends(&self) -> Result<Vec<&'static str>> {
        Ok(if self.json("doctor --json")?["backend"] == "cgroup" {
            vec!["cgroup", "subreaper"]
        } else {
            vec!["subreaper"]
        })
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let live = self.json("ps --all --json").unwrap_or_default();
        for session in live.as_array().into_iter().flatten().filter_map(|record| record["session"].as_str()) {
            let _ = self.tenure(&format!("session end {session}")).output();
        }
    }
}

/// Starts a command in a process group of its own, and waits for its first line. Its input is a pipe.
pub fn start_until_ready(command: &mut Command) -> Result<Child> {
    let mut child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let line = child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    line.ok_or_else(|| format!("{command:?} ended before it was ready"))??;
    Ok(child)
}
