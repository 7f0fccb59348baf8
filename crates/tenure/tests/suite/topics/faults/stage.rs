//! Plays one scenario with one fault, in a folder of its own. It is PID 1 of a namespace, except in the [`guest`].

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::sync::Arc;
use std::time::Instant;
use std::{env, panic, thread};

use rustix::process::{self as os, WaitOptions};

use super::case::{Case, Fault, Report};
use super::injector::Injector;
use super::{guest, host, judge, network, scenarios, sys, table, work};
use crate::support::{Value, eventually, millis};

const TRANSCRIPT: &str = "transcript";

pub struct Stage {
    pub injector: Arc<Injector>,
    /// One in the callers' process group and cgroup, and the command of another session's task.
    pub bystanders: Vec<i32>,
    /// Tenure's processes for that task.
    pub neighbours: Vec<i32>,
    /// The units and containers that were there before the scenario.
    pub inventory: BTreeSet<String>,
    /// The exit code of each child that was reaped, or `None` after a signal.
    reaped: RefCell<HashMap<i32, Option<i32>>>,
}

pub fn main(scenario: &str, case: Option<Case>) -> ! {
    if process::id() == 1 {
        os::setsid().unwrap();
    } else {
        assert!(guest::is_here(), "a stage needs a PID namespace of its own");
        os::set_child_subreaper(Some(os::getpid())).unwrap();
    }
    // A panic in any thread ends the stage, and all that runs on it.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(101)
    }));
    let _ = fs::remove_dir_all("stage");
    fs::create_dir("stage").and_then(|()| env::set_current_dir("stage")).unwrap();
    judge::remove_cgroups();
    if scenario.starts_with("network_") {
        host::set_up();
    }

    let mut stage = Stage {
        injector: Arc::new(Injector::start(case)),
        bystanders: Vec::from_iter(sys::start_bystander(None)),
        neighbours: Vec::new(),
        inventory: BTreeSet::new(),
        reaped: RefCell::default(),
    };
    let injector = stage.injector.clone();
    thread::spawn(move || {
        // Well before the test would give up on the stage, and lose what it has to say.
        thread::sleep(millis(15_000));
        injector.state().complaints.push("hung".into());
        report(&injector)
    });
    stage.start_neighbour();
    stage.inventory = guest::inventory();
    scenarios::named(scenario)(&stage);
    stage.disarm();
    judge::aftermath(&stage);
    report(&stage.injector)
}

fn report(injector: &Injector) -> ! {
    let mut state = injector.state();
    let mut report = Report {
        census: std::mem::take(&mut state.census),
        struck: state.struck.is_some(),
        reused: state.strangers.len(),
        complaints: state.complaints.clone(),
        ..Report::default()
    };
    if !report.complaints.is_empty() {
        let rows = table::rows().into_iter().filter(|row| row.name != "bystander");
        let rows = rows.map(|it| {
            format!("{} under {} {} {}: {:.60}\n", it.pid, it.parent, it.state, it.name, it.arguments.join(" "))
        });
        let files = [TRANSCRIPT, "diary"].map(|name| fs::read_to_string(name).unwrap_or_default());
        report.transcript = files.into_iter().chain(network::logs()).chain(rows).collect();
    }
    println!("{}", serde_json::to_string(&report).unwrap());
    if process::id() != 1 {
        end_descendants();
    }
    process::exit(0)
}

/// In a namespace the kernel does this.
fn end_descendants() {
    eventually("the stage has no children", || {
        for child in table::rows().iter().filter(|row| row.parent == process::id() as i32) {
            table::kill(child.pid);
        }
        while let Ok(Some(_)) = os::wait(WaitOptions::NOHANG) {}
        os::wait(WaitOptions::NOHANG).is_err()
    });
}

fn transcript() -> File {
    File::options().create(true).append(true).open(TRANSCRIPT).unwrap()
}

/// `WORK` in the line stands for `fixture faults work`.
fn command(line: &str) -> Command {
    writeln!(transcript(), "$ {line}").unwrap();
    let line = if guest::has_containers() { guest::in_container(line) } else { line.into() };
    let line = line.replace(" WORK ", " fixture faults work ");
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdin(Stdio::null()).stdout(Stdio::null()).stderr(transcript());
    command.env("TENURE_HOME", env::current_dir().unwrap().join("state")).env("TENURE_SESSION", "own");
    command.env(work::FOLDER_VARIABLE, env::current_dir().unwrap());
    if let Ok(programs) = fs::canonicalize(host::PROGRAMS) {
        command.env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
    }
    if guest::has_containers() {
        // `--image` selects that back end, and as a default it would refuse every other command.
        command.env_remove("TENURE_DEFAULT_BACKEND");
    }
    // Long enough for a step of TERM before the one of KILL.
    command.env("TENURE_DEFAULT_GRACE", "20ms");
    command
}

impl Stage {
    fn start_neighbour(&mut self) {
        let mut neighbour = command("tenure run --name neighbour -- fixture faults bystander");
        let front = neighbour.env("TENURE_SESSION", "other").process_group(0).spawn().unwrap().id() as i32;
        let is_up = |row: &table::Row| row.name == "bystander" && row.parent != process::id() as i32;
        self.until("the neighbour is up", || self.has_ended(front) || table::rows().iter().any(is_up));
        let rows = table::rows();
        self.bystanders.push(rows.iter().find(|row| is_up(row)).expect("a neighbour").pid);
        self.neighbours = rows.iter().filter(|row| table::is_tenure(&row.name)).map(|row| row.pid).collect();
    }

    /// From here on, each system call of Tenure is a point.
    pub fn arm(&self) {
        self.injector.state().armed = true;
    }

    pub fn disarm(&self) {
        self.injector.state().armed = false;
    }

    pub fn fault(&self) -> Option<Fault> {
        self.injector.state().fault()
    }

    pub fn complain(&self, complaint: impl Into<String>) {
        self.injector.state().complaints.push(complaint.into());
    }

    pub fn start(&self, line: &str) -> i32 {
        self.injector.spawn(command(line))
    }

    /// Starts a command, and waits until the `work` in it is up. Nothing may be armed.
    pub fn start_until_up(&self, line: &str, tag: &str) -> i32 {
        let pid = self.start(line);
        self.until("the command is up", || !work::noted(&format!("up {tag}")).is_empty());
        pid
    }

    /// Its exit code, or `None` if it was killed.
    pub fn finish(&self, pid: i32) -> Option<i32> {
        while !self.reaped.borrow().contains_key(&pid) {
            self.reap(WaitOptions::empty());
        }
        let code = self.reaped.borrow()[&pid];
        writeln!(transcript(), "pid {pid} ended with {code:?}").unwrap();
        code
    }

    pub fn run(&self, line: &str) -> Option<i32> {
        self.finish(self.start(line))
    }

    /// Runs a command out of the injector's reach.
    pub fn run_unharmed(&self, line: &str) -> Option<i32> {
        self.finish(command(line).stdout(File::create("output").unwrap()).spawn().unwrap().id() as i32)
    }

    /// The output of such a command, which must succeed.
    pub fn json(&self, line: &str) -> Value {
        if self.run_unharmed(line) != Some(0) {
            self.complain(format!("`{line}` fails afterwards"));
        }
        serde_json::from_slice(&fs::read("output").unwrap()).unwrap_or_default()
    }

    pub fn has_ended(&self, pid: i32) -> bool {
        self.reaped.borrow().contains_key(&pid)
    }

    /// Whether there was a child to reap.
    fn reap(&self, options: WaitOptions) -> bool {
        let child = os::wait(options).ok().flatten();
        child.map(|(pid, status)| self.reaped.borrow_mut().insert(pid.as_raw_pid(), status.exit_status())).is_some()
    }

    /// Complains and ends the stage if it never comes true.
    pub fn until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let began = Instant::now();
        loop {
            while self.reap(WaitOptions::NOHANG) {}
            if condition() {
                return;
            }
            if began.elapsed() > millis(12_000) {
                self.complain(format!("gave up waiting until {what}"));
                self.give_up()
            }
            thread::sleep((began.elapsed() / 2).clamp(millis(3), millis(100)));
        }
    }

    /// Ends the stage with the complaints so far.
    pub fn give_up(&self) -> ! {
        report(&self.injector)
    }

    pub fn transcript(&self) -> String {
        fs::read_to_string(TRANSCRIPT).unwrap()
    }
}
