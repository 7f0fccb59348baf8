//! A folder, a state folder and an environment of a test's own.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::sys::Watched;

pub const TENURE: &str = env!("CARGO_BIN_EXE_tenure");
/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// Among arguments, this stands for the two words that run a fixture.
pub const FIXTURE: &str = "FIXTURE";

pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look() {
            Some(found) => return found,
            None if Instant::now() > deadline => panic!("gave up waiting for {what}"),
            None => thread::sleep(Duration::from_millis(20)),
        }
    }
}

/// Whole or not at all.
pub fn put(path: impl AsRef<Path>, text: impl AsRef<[u8]>) {
    let draft = path.as_ref().with_added_extension("part");
    fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)).unwrap();
}

/// The whole answer, from loopback whatever the host's name.
pub fn http_get(url: &str) -> String {
    let host = url.strip_prefix("http://").unwrap().trim_end_matches('/');
    let mut stream = TcpStream::connect(format!("127.0.0.1:{}", host.rsplit(':').next().unwrap())).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    let _ = stream.read_to_string(&mut answer);
    answer
}

/// The fixture server that answers there.
pub fn server_at(url: &str) -> Watched {
    let answer = http_get(url);
    Watched::open(answer.rsplit('\n').next().and_then(|pid| pid.parse().ok()).unwrap_or_else(|| panic!("{answer}")))
}

fn expand(words: &[&str]) -> Vec<String> {
    let fixture = || vec![env::current_exe().unwrap().to_str().unwrap().to_owned(), "fixture".into()];
    words.iter().flat_map(|word| if *word == FIXTURE { fixture() } else { vec![word.to_string()] }).collect()
}

/// What a program that has ended said, and its status.
#[derive(Debug, Serialize, Deserialize)]
pub struct Said {
    pub status: u32,
    pub stdout: String,
    pub stderr: String,
}

impl Said {
    /// Also waits until nothing holds its output open.
    pub fn by(command: &mut Command) -> Self {
        Running::start(command).finish()
    }

    #[track_caller]
    pub fn exits(self, status: u32) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    #[track_caller]
    pub fn complains(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

pub struct Running {
    pub process: Watched,
    child: Child,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    pub fn of(child: Child) -> Self {
        Self { process: Watched::of(&child), child }
    }

    /// Returns the moment that it has ended.
    pub fn status(&self) -> u32 {
        assert!(self.process.ends_within(PATIENCE), "it has not ended");
        self.process.status().unwrap()
    }

    pub fn finish(self) -> Said {
        let (done, output) = mpsc::channel();
        thread::spawn(move || done.send(self.child.wait_with_output().unwrap()));
        let output = output.recv_timeout(PATIENCE).expect("it has not ended, or its output is still open");
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Said { status: output.status.code().unwrap().cast_unsigned(), stdout, stderr }
    }
}

/// A fixture that runs Tenure for the test, from inside a workload or a job.
pub struct Remote {
    pub running: Running,
    pub process: Watched,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Remote {
    /// `command` ends with the fixture `remote`.
    pub fn start(mut command: Command) -> Self {
        let mut running = Running::start(command.stdin(Stdio::piped()));
        let mut answers = BufReader::new(running.child.stdout.take().unwrap()).lines();
        let Some(pid) = answers.next() else { panic!("{:?}", running.finish()) };
        Self { process: Watched::open(pid.unwrap().parse().unwrap()), running, answers }
    }

    pub fn tenure(&mut self, words: &[&str]) -> Said {
        let request = serde_json::to_string(&expand(words)).unwrap();
        writeln!(self.running.child.stdin.as_mut().unwrap(), "{request}").unwrap();
        serde_json::from_str(&self.answers.next().unwrap().unwrap()).unwrap()
    }

    /// Has it start a server of its own, and returns that with its port.
    pub fn start_server(&mut self) -> (Watched, String) {
        let said = self.tenure(&["fixture", "server", "0"]);
        (Watched::open(said.status), said.stdout.rsplit(' ').next().unwrap().into())
    }

    /// Has it exit 0, and returns the status of what it runs under.
    pub fn leave(&mut self) -> u32 {
        self.running.child.stdin = None;
        self.running.status()
    }
}

pub struct World {
    folder: tempfile::TempDir,
}

impl World {
    pub fn new() -> Self {
        Self { folder: tempfile::Builder::new().prefix("tenure test ").tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// It gets a hidden console of its own, so that a Ctrl-C there reaches nobody else.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
        command.env("TENURE_HOME", self.path("state")).env("USERPROFILE", self.path("")).env("TEMP", self.path(""));
        command.current_dir(self.folder.path()).stdin(Stdio::null()).creation_flags(CREATE_NO_WINDOW);
        command
    }

    pub fn tenure(&self, words: &[&str]) -> Command {
        let mut command = self.command(TENURE);
        command.args(expand(words));
        command
    }

    pub fn fixture(&self, words: &[&str]) -> Command {
        let mut command = self.command(env::current_exe().unwrap());
        command.arg("fixture").args(expand(words));
        command
    }

    pub fn run(&self, words: &[&str]) -> Said {
        Said::by(&mut self.tenure(words))
    }

    pub fn start(&self, words: &[&str]) -> Running {
        Running::start(&mut self.tenure(words))
    }

    /// A remote under `tenure WORDS`.
    pub fn remote(&self, words: &[&str]) -> Remote {
        Remote::start(self.tenure(&[words, &["--", FIXTURE, "remote"]].concat()))
    }

    /// Waits until the fixture of this name is ready.
    pub fn watch(&self, name: &str) -> Watched {
        until(name, || self.try_watch(name))
    }

    pub fn try_watch(&self, name: &str) -> Option<Watched> {
        Watched::try_open(fs::read_to_string(self.path(&format!("{name}.pid"))).ok()?.parse().ok()?)
    }

    /// Has the fixture of this name go on, and exit with `status`.
    pub fn tell(&self, name: &str, status: u32) {
        put(self.path(&format!("{name}.go")), status.to_string());
    }

    /// Of the latest workload of any session that has ended.
    pub fn last_record(&self) -> Value {
        self.run(&["history", "--all", "--json"]).exits(0).json()[0].take()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let live: Vec<Value> = serde_json::from_str(&self.run(&["ps", "--all", "--json"]).stdout).unwrap_or_default();
        for record in live {
            self.run(&["stop", record["id"].as_str().unwrap(), "--session", record["session"].as_str().unwrap()]);
        }
    }
}
