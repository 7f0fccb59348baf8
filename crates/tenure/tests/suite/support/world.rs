//! All that one test owns. It is removed when the test ends, whether it passed or not.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::cgroup::Cgroup;
use super::sys::{self, Isolation};
use super::tether::{self, Tether};
use super::time::{PATIENCE, PATIENCE_VARIABLE};
use super::{Backend, Finished, Launch, Need, Process, User, Value, eventually, forever, millis, seconds, text};

/// Names what a debug build pretends that the system refuses. `simulated.rs` in `tenure-sys` has the list.
pub const SIMULATE: &str = "TENURE_TEST_SIMULATE";

/// A shell line that commits all that is in the current repository. No test has git settings of its own.
pub const COMMIT: &str = "git add -A && git -c user.name=t -c user.email=t@t commit -qm c";

/// A working folder, a state folder, a user, a tether and, where one can be made, a cgroup.
///
/// Commands get a cleared environment, with `tenure` and `fixture` on its `PATH`. `$FOREVER` is a
/// number of seconds that outlasts the test, for `sleep`, `--grace` and the like.
pub struct World {
    // Dropped in this order: fixtures exit, what remains is killed, and then the files go.
    tether: Tether,
    cgroup: Option<Cgroup>,
    root: TempDir,
    search_path: OsString,
    user: User,
    backend: Option<Backend>,
    /// Every feature must work there. A Mac has no namespaces, so the tests that use them are left as they are.
    is_like_macos_27: bool,
    launched: RefCell<Vec<String>>,
}

impl World {
    pub(super) fn new(path: &OsStr, user: User, backend: Option<Backend>, needs: &[Need]) -> Self {
        let root = TempDir::with_prefix("tenure test ").expect("a temporary folder");
        let world = Self {
            tether: Tether::create(&root.path().join("tether")),
            cgroup: Cgroup::create().ok(),
            root,
            search_path: path.into(),
            user,
            backend,
            is_like_macos_27: backend == Some(Backend::DARWIN) && !needs.contains(&Need::Namespaces),
            launched: RefCell::default(),
        };
        for folder in ["work", "home", "tmp", "output"] {
            fs::create_dir(world.own(folder)).unwrap();
        }
        for name in ["", "tether", "work", "home", "tmp"] {
            world.give_to_user(world.own(name));
        }
        if needs.contains(&Need::Cgroup) {
            world.cgroup.as_ref().expect("a cgroup").delegate(user.switch());
        }
        world
    }

    /// A program and its arguments, split at white space. Add awkward ones with [`Launch::arg`].
    pub fn command(&self, line: impl AsRef<str>) -> Launch<'_> {
        let line = line.as_ref().replace("$FOREVER", &seconds(forever()));
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().expect("a program"));
        command.args(words).current_dir(self.path("")).env_clear();
        command.env("PATH", &self.search_path).env("TENURE_HOME", self.state());
        command.env("HOME", self.own("home")).env("TMPDIR", self.own("tmp"));
        command.env(tether::VARIABLE, self.own("tether")).env("FOREVER", seconds(forever()));
        command.env(PATIENCE_VARIABLE, PATIENCE.to_string());
        command.envs(self.backend.map(|backend| ("TENURE_DEFAULT_BACKEND", backend.name)));
        if self.is_like_macos_27 {
            command.env(SIMULATE, "own-sockets");
        }
        Launch::new(self, command)
    }

    /// Runs a command line to its end, with nothing on stdin.
    #[track_caller]
    pub fn run(&self, line: impl AsRef<str>) -> Finished {
        self.command(line).run()
    }

    pub fn sh(&self, script: impl AsRef<OsStr>) -> Launch<'_> {
        self.command("sh -c").arg(script)
    }

    /// Runs a command that should print `ready` and then meet the timeout that it is given. On a
    /// busy machine the timeout may come first; then it is run again with a longer one.
    #[track_caller]
    pub fn run_into_timeout<'a>(&'a self, launch: impl Fn(&str) -> Launch<'a>) -> Finished {
        self.run_into_timeout_unless(launch, || false)
    }

    /// The same, with one more way to tell after each run that its timeout has come too early.
    #[track_caller]
    pub fn run_into_timeout_unless<'a>(
        &'a self,
        launch: impl Fn(&str) -> Launch<'a>,
        was_too_early: impl Fn() -> bool,
    ) -> Finished {
        for timeout in [150, 600, 2_400, 9_600] {
            let finished = launch(&seconds(millis(timeout))).start().finish();
            if !was_too_early() && finished.stdout.contains("ready") {
                return finished;
            }
        }
        panic!("the command never became ready before its timeout");
    }

    /// The back end that this variant of the test is for.
    #[track_caller]
    pub fn backend(&self) -> Backend {
        self.backend.expect("a test that is registered with a back end")
    }

    /// The records of all ended workloads, newest first.
    #[track_caller]
    pub fn history(&self) -> Vec<Value> {
        self.run("tenure history --all --limit 1000 --json").exits(0).list()
    }

    #[track_caller]
    pub fn last_record(&self) -> Value {
        self.history().into_iter().next().expect("a record")
    }

    /// The records of all live workloads.
    #[track_caller]
    pub fn live(&self) -> Vec<Value> {
        self.run("tenure ps --all --json").exits(0).list()
    }

    /// Their names, sorted.
    #[track_caller]
    pub fn live_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.live().iter().map(|record| text(&record["name"]).to_owned()).collect();
        names.sort();
        names
    }

    /// No file of the state folder has this text. It also fails if there is no such folder.
    #[track_caller]
    pub fn assert_state_lacks(&self, secret: &str) {
        self.command("grep -r -l -D skip").arg(secret).arg(self.state()).run().prints("").exits(1);
    }

    /// Whether any process holds the tether at this instant.
    pub fn is_anything_left(&self) -> bool {
        self.tether.is_held()
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert!(!self.is_anything_left(), "a descendant is still alive");
    }

    /// Only for endings that leave no `tenure` to wait for.
    #[track_caller]
    pub fn wait_until_nothing_left(&self) {
        eventually("every descendant has ended", || !self.is_anything_left());
    }

    /// The cgroup that the commands of this test start in.
    #[cfg(target_os = "linux")]
    pub fn own_cgroup(&self) -> Option<&std::path::Path> {
        self.cgroup.as_ref().map(Cgroup::path)
    }

    /// Whether the process is in this test's cgroup. It is not if there is none.
    pub fn holds(&self, process: &Process) -> bool {
        self.cgroup.as_ref().is_some_and(|cgroup| cgroup.holds(process.pid))
    }

    /// The cgroups that commands of this test have made and not removed.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        self.cgroup.iter().flat_map(Cgroup::descendants).collect()
    }

    /// `TENURE_HOME`. It does not exist until Tenure makes it.
    pub fn state(&self) -> PathBuf {
        self.own("state")
    }

    /// A path in the folder where commands start.
    pub fn path(&self, name: &str) -> PathBuf {
        self.own("work").join(name)
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[track_caller]
    pub fn read_json(&self, name: &str) -> Value {
        let text = self.read(name);
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{name}: {error}: {text:?}"))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
        self.give_to_user(self.path(name));
    }

    fn own(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn give_to_user(&self, path: PathBuf) {
        chown(path, self.user.switch(), self.user.switch()).expect("chown");
    }

    pub(super) fn isolate(&self, command: &mut Command, terminal: bool) {
        let cgroup = self.cgroup.as_ref().map(Cgroup::procs);
        sys::isolate(command, Isolation { cgroup, id: self.user.switch(), terminal });
    }

    /// Notes a command for the transcript, and makes the files for its stdout and stderr. Unlike
    /// pipes, files never fill up, and a process that was left behind can't make a reader hang.
    pub(super) fn output_files(&self, description: String) -> [(PathBuf, File); 2] {
        let mut launched = self.launched.borrow_mut();
        let number = launched.len();
        launched.push(description);
        ["stdout", "stderr"].map(|stream| {
            let path = self.own(&format!("output/{number}.{stream}"));
            let file = File::options().create_new(true).append(true).open(&path).unwrap();
            self.give_to_user(path.clone());
            (path, file)
        })
    }

    /// The test's last commands with what they printed, for the report of a failure.
    pub(super) fn transcript(&self) -> String {
        let launched = self.launched.borrow();
        let mut text = String::new();
        for (number, command) in launched.iter().enumerate().skip(launched.len().saturating_sub(8)) {
            text += &format!("\n$ {command:.400}");
            for stream in ["stdout", "stderr"] {
                let output = fs::read(self.own(&format!("output/{number}.{stream}")));
                for line in String::from_utf8_lossy(&output.unwrap_or_default()).lines().take(20) {
                    text += &format!("\n  {stream}: {:.400}", line.replace('\x1b', "\\e"));
                }
            }
        }
        text
    }
}
