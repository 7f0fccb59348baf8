//! No `accepted`, `fresh` or `pass` may contradict what the servers themselves answer.
//!
//! A game is a row of tests in three worktrees. Each test asks its server twice. Before it, and between the two
//! questions, something random happens: an edit, a restart, a kill, or a disk that fills up.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, fs, io};

use super::GAMES_VARIABLE;
use super::dice::Dice;
use crate::support::*;

const ROUNDS: usize = 24;
const WORKTREES: [&str; 3] = ["one", "two", "six"];
/// The first declares its sources. For the second, Tenure has only git to go by.
const SERVICES: [&str; 2] = ["web", "plain"];
const COMMIT: &str = "git add -A && git -c user.name=t -c user.email=t@t commit --allow-empty -qm c";
/// Each server answers with the file `code` as it was at its start, its PID and its marker.
const CONFIG: &str = r#"
[services.web]
command = 'export SETTING="$$ $TENURE_MARKER"; exec fixture app'
sources = ["SOURCE"]
[services.plain]
command = 'export SETTING="$$ $TENURE_MARKER"; exec fixture app'
"#;
/// It passes or fails as it is told, whatever the server answers.
const TEST: &str = r#"echo "first $(fixture fetch $0)"; read status; echo "second $(fixture fetch $0)"; exit $status"#;

pub fn register(suite: &mut Suite) {
    let staged = |tests: Tests| {
        tests.by(User::Root).needs(Need::Namespaces).needs(Need::Program("git")).needs(Need::Program("nsenter"))
    };
    for game in 0..env::var(GAMES_VARIABLE).map_or(1, |count| count.parse().expect("a number of games")) {
        for (backend, scope) in [(Backend::SUBREAPER, "session"), (Backend::CGROUP, "worktree")] {
            let name = format!("faults::verdicts::no_verdict_contradicts_a_server::{game}");
            let config = format!("scope = '{scope}'\n{}", CONFIG.replace("SOURCE", "code"));
            suite.add(staged(Tests::default().with(name, move |world| play(world, game, &config))).on(&[backend]));
        }
    }
    suite.add(staged(tests![the_judge_catches_sources_that_leave_out_the_code]).on(&[Backend::CGROUP]));
}

fn the_judge_catches_sources_that_leave_out_the_code(world: &World) {
    let game = Game::start(world, 0, &CONFIG.replace("SOURCE", "tenure.toml"));
    let rounds = AssertUnwindSafe(move || {
        let mut game = game;
        game.test(0, "web", Event::Nothing, 0);
        game.make_happen(Event::Edit, 0, "web", None);
        game.test(0, "web", Event::Nothing, 0);
    });
    let panic = catch_unwind(rounds).expect_err("the judge saw nothing wrong");
    assert!(panic.downcast_ref::<String>().is_some_and(|text| text.contains("is called fresh")));
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Event {
    Nothing,
    Edit,
    EditAndCommit,
    Restart,
    Stop,
    /// The same service of the next worktree.
    RestartOther,
    KillServer,
    KillKeeper,
    KillBothGuards,
    FillDisk,
    FreeDisk,
}

const BEFORE: [Event; 10] = {
    use Event::*;
    [Nothing, Nothing, Edit, Edit, EditAndCommit, Restart, Stop, FillDisk, FreeDisk, FreeDisk]
};
const DURING: [Event; 16] = {
    use Event::*;
    [
        Nothing,
        Nothing,
        Nothing,
        Nothing,
        Nothing,
        Edit,
        Edit,
        EditAndCommit,
        Restart,
        Stop,
        RestartOther,
        KillServer,
        KillKeeper,
        KillBothGuards,
        FillDisk,
        FreeDisk,
    ]
};

#[derive(Debug, PartialEq)]
struct Answer {
    code: String,
    pid: i32,
    marker: String,
}

impl Answer {
    /// `None` if no server has answered.
    fn of(line: &str) -> Option<Self> {
        let [code, pid, marker] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        Some(Self { code: code.into(), pid: pid.parse().ok()?, marker: marker.into() })
    }
}

struct Game<'a> {
    world: &'a World,
    dice: Dice,
    /// It holds the mount namespace in which the state folder is on a small disk.
    disk_holder: Running,
    /// How often each worktree's code has been edited.
    edits: [usize; 3],
    /// Whether the latest test that really ran has exited 0, by its name.
    has_passed: BTreeMap<String, bool>,
    /// The claims that have been held against an answer.
    judged: BTreeSet<&'static str>,
    diary: Vec<String>,
}

fn play(world: &World, seed: usize, config: &str) {
    let mut game = Game::start(world, seed, config);
    for _ in 0..ROUNDS {
        let (worktree, service) = (game.dice.below(WORKTREES.len()), SERVICES[game.dice.below(SERVICES.len())]);
        let (before, during) = (BEFORE[game.dice.below(BEFORE.len())], DURING[game.dice.below(DURING.len())]);
        let status = i32::from(game.dice.below(5) == 0);
        game.make_happen(before, worktree, service, None);
        game.test(worktree, service, during, status);
    }
    // In another game, chance may keep the disk full for most of the time.
    if seed == 0 && env::var_os("TENURE_TEST_SEED").is_none() {
        assert_eq!(Vec::from_iter(game.judged.iter().copied()), ["accepted", "fresh", "pass"], "{:#?}", game.diary);
    }
    for worktree in 0..WORKTREES.len() {
        let _ = game.shell(worktree, "rm -f ../disk/filler; tenure session end; tenure sweep").run();
    }
}

impl<'a> Game<'a> {
    fn start(world: &'a World, seed: usize, config: &str) -> Self {
        world.run("mkdir disk one").exits(0);
        let mut disk_holder = world.command("fixture with tmpfs=disk:4m -- fixture idle").start();
        disk_holder.ready();
        let (dice, (edits, has_passed, judged, diary)) =
            (Dice::for_test((seed, world.backend().name)), Default::default());
        let mut game = Self { world, dice, disk_holder, edits, has_passed, judged, diary };
        world.write("one/tenure.toml", config);
        let line = format!("git init -q && {COMMIT} && git worktree add -q ../two && git worktree add -q ../six");
        game.shell(0, &line).run().exits(0);
        for worktree in 0..WORKTREES.len() {
            game.make_happen(Event::EditAndCommit, worktree, "web", None);
        }
        game
    }

    fn shell(&self, worktree: usize, line: &str) -> Launch<'a> {
        let enter = format!("nsenter --mount=/proc/{}/ns/mnt --", self.disk_holder.process.pid);
        let launch = self.world.command(enter).sh(format!("cd \"$FOLDER\" && {line}"));
        launch.env("FOLDER", self.world.path(WORKTREES[worktree])).env("TENURE_HOME", self.world.path("disk/state"))
    }

    /// It always has the same length, and often the same time as before.
    fn code(&self, worktree: usize) -> String {
        format!("{}-{:03}", WORKTREES[worktree], self.edits[worktree])
    }

    /// A command of Tenure's may fail here, since the disk may be full or the service down.
    fn make_happen(&mut self, event: Event, worktree: usize, service: &str, server: Option<&Process>) {
        self.diary.push(format!("{event:?} for {service} of {}", WORKTREES[worktree]));
        let filler = format!("/proc/{}/root{}", self.disk_holder.process.pid, self.world.path("disk/filler").display());
        match (event, server) {
            (Event::Edit | Event::EditAndCommit, _) => {
                self.edits[worktree] += 1;
                self.world.write(&format!("{}/code", WORKTREES[worktree]), self.code(worktree));
                if event == Event::EditAndCommit {
                    self.shell(worktree, COMMIT).run().exits(0);
                }
            }
            (Event::Restart, _) => _ = self.shell(worktree, &format!("tenure restart {service}")).run(),
            (Event::Stop, _) => _ = self.shell(worktree, &format!("tenure stop {service}")).run(),
            (Event::RestartOther, _) => {
                self.make_happen(Event::Restart, (worktree + 1) % WORKTREES.len(), service, None)
            }
            (Event::KillServer | Event::KillKeeper | Event::KillBothGuards, Some(server)) => {
                kill(self.world, event, server)
            }
            (Event::FillDisk, _) => {
                let mut file = fs::File::options().create(true).append(true).open(filler).unwrap();
                assert_eq!(
                    io::copy(&mut io::repeat(0).take(8 << 20), &mut file).unwrap_err().kind(),
                    io::ErrorKind::StorageFull
                );
            }
            (Event::FreeDisk, _) => _ = fs::remove_file(filler),
            _ => {}
        }
    }

    fn test(&mut self, worktree: usize, service: &str, during: Event, status: i32) {
        let (name, code_before) = (format!("{service}-of-{}", WORKTREES[worktree]), self.code(worktree));
        let _ = fs::remove_file(self.world.path("record"));
        let line = format!("tenure with {service} --name {name} --record ../record -- sh -c \"$TEST\" {service}");
        // The last line stands in for the first answer if the test is never run.
        let line = format!("{line}; status=$?; echo first; exit $status");
        let mut run = self.shell(worktree, &line).env("TEST", TEST).start();
        let first = Answer::of(&run.expect("first"));
        if let Some(first) = &first {
            self.make_happen(during, worktree, service, Some(&Process::open(first.pid)));
        }
        run.say_unless_gone(&status.to_string());
        let finished = run.finish();
        let second = finished.stdout.lines().find_map(|line| line.strip_prefix("second"));
        let (has_run, second) = (second.is_some(), second.and_then(Answer::of));
        let has_passed = finished.status.success();
        self.diary.push(format!("{name} gave {} for {first:?} and {second:?}: {}", finished.status, finished.stderr));
        let diary = self.diary.join("\n");

        let record: Value = fs::read(self.world.path("record"))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok())
            .unwrap_or_default();
        let claim = &record["attribution"][0];
        assert!(!has_passed || (status == 0 && claim["verdict"] == "accepted"), "it has passed falsely:\n{diary}");
        if claim["verdict"] == "accepted" {
            self.judged.insert("accepted");
            let is_own = first.as_ref().is_some_and(|it| it.code.starts_with(WORKTREES[worktree]));
            assert!(
                is_own && first == second,
                "it is accepted, and one server of its own has not answered twice:\n{diary}"
            );
        }
        if claim["fresh"] == true
            && let Some(first) = &first
        {
            self.judged.insert("fresh");
            // Without sources, an edit during the run is not seen.
            let is_current = first.code == code_before && (service == "plain" || first.code == self.code(worktree));
            assert!(is_current, "it is called fresh, and has answered with other code:\n{diary}");
        }
        if has_run {
            self.has_passed.insert(name.clone(), has_passed);
        }
        self.check_report(worktree, &name);
    }

    fn check_report(&mut self, worktree: usize, name: &str) {
        if self.shell(worktree, &format!("tenure report --name {name}")).run().status.success() {
            self.judged.insert("pass");
            let diary = self.diary.join("\n");
            assert_eq!(
                self.has_passed.get(name),
                Some(&true),
                "the report says pass, and its latest test has not:\n{diary}"
            );
        }
    }
}

/// The server's PID is only its own word, and an orphan's parent is no guard. So each victim is checked first.
fn kill(world: &World, event: Event, server: &Process) {
    let folder = world.path("").parent().unwrap().display().to_string();
    let checked = |process: Process, name: &str| {
        assert!(process.read("environ").contains(&folder), "process {} is not of this test", process.pid);
        assert_eq!(process.read("comm").trim(), name, "a server that has lost its guards was given to a test");
        process
    };
    let server = checked(Process::open(server.pid), "fixture");
    let keeper = checked(server.parent(), "tenure-keeper");
    match event {
        Event::KillServer => server.signal(Signal::KILL),
        Event::KillKeeper => keeper.signal(Signal::KILL),
        _ => return kill_pair(&keeper, &checked(keeper.parent(), "tenure")),
    }
    server.wait_until_gone();
}
