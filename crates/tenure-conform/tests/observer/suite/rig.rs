//! Runs the observer in a folder of its own, and looks at what it leaves.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

pub const CONFORM: &str = env!("CARGO_BIN_EXE_tenure-conform");
pub const STAND_IN: &str = include_str!("../../../adapters/stand-in.toml");

/// With the target folder first on `PATH`, for `tenure`.
fn command(program: &str) -> Command {
    let beside = Path::new(CONFORM).parent().unwrap().to_owned();
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([beside].into_iter().chain(env::split_paths(&inherited)));
    let mut command = Command::new(program);
    command.env_clear().env("PATH", path.unwrap());
    command.stdin(Stdio::null()).process_group(0);
    command
}

pub fn succeeds(program: &str, arguments: &[&str]) -> bool {
    let output = command(program).args(arguments).output();
    output.is_ok_and(|output| output.status.success())
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// `text` with its first `from` replaced.
#[track_caller]
pub fn edit(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "no {from} in {text}");
    text.replacen(from, to, 1)
}

pub struct Rig(TempDir);

impl Rig {
    pub fn new() -> Self {
        let rig = Self(TempDir::with_prefix("c ").unwrap());
        fs::create_dir(rig.path("t")).unwrap();
        rig
    }

    /// The subject `mine.toml` has this text.
    pub fn with_adapter(text: &str) -> Self {
        let rig = Self::new();
        fs::write(rig.path("mine.toml"), text).unwrap();
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = command(program);
        command.current_dir(self.0.path()).env("TMPDIR", self.path("t"));
        command
    }

    pub fn conform(&self, arguments: &str) -> Run {
        self.finish(self.command(CONFORM).args(arguments.split(' ')))
    }

    /// Runs into `out`, which must then verify, whatever the verdicts are.
    pub fn run(&self, arguments: &str) -> Run {
        let run = self.conform(&format!("run --out out {arguments}"));
        self.conform("verify out").exits(0);
        run
    }

    pub fn finish(&self, command: &mut Command) -> Run {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
        assert_eq!(self.leftovers(), [""; 0], "{text}");
        Run { code: status.code(), text }
    }

    /// Work folders, and processes that run in the rig's folder, as all of a run's do.
    pub fn leftovers(&self) -> Vec<String> {
        let root = self.0.path().canonicalize().unwrap();
        let entries = |dir: &Path| fs::read_dir(dir).unwrap().flatten().map(|entry| entry.path());
        let processes = entries(Path::new("/proc"))
            .filter(|p| fs::read_link(p.join("cwd")).is_ok_and(|cwd| cwd.starts_with(&root)))
            .filter_map(|p| fs::read_to_string(p.join("cmdline")).ok());
        let folders = entries(&self.path("t")).map(|path| path.display().to_string());
        processes.chain(folders).collect()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn rows(&self) -> Vec<Value> {
        serde_json::from_str(&self.read("out/results.json")).unwrap()
    }

    /// The row with no arm that has this id, which must have this status.
    #[track_caller]
    pub fn row(&self, id: &str, status: &str) -> Value {
        let mut rows = self.rows().into_iter();
        let row = rows.find(|row| row["id"] == id && row["arm"].is_null()).unwrap();
        assert_eq!(row["status"], status, "{row:#}");
        row
    }

    /// The names of the checks that fail in a failing row.
    #[track_caller]
    pub fn failures(&self, id: &str) -> Vec<String> {
        let row = self.row(id, "FAIL");
        let checks = row["observed"]["checks"].as_array().unwrap().iter();
        let failed = checks.filter(|check| check["status"] == "FAIL");
        failed.map(|check| check["name"].as_str().unwrap().to_owned()).collect()
    }
}

pub struct Run {
    pub code: Option<i32>,
    pub text: String,
}

impl Run {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.text.contains(words), "no \"{words}\" in {}", self.text);
        self
    }
}
