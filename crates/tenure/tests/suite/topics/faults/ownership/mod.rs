//! Many callers at once, against a [`model`] of who owns what.
//!
//! In each round several random actions start together. The model knows which of them have the
//! authority, and from that what each may answer and which servers may be there afterwards.

mod model;

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, fs, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use self::model::{AGENTS, Action, Deed, Entry, Kind, Known, PERSON, Prospect, SERVICES, STACK, TWINS, Verb, Victim};
use super::dice::Dice;
use super::{GAMES_VARIABLE, table};
use crate::support::*;

const ROUNDS: usize = 20;
const CALLERS: usize = 7;

/// A `url` that is not HTTP keeps the proxy from being started.
const URL: &str = "tcp://127.0.0.1:{port}";

pub fn register(suite: &mut Suite) {
    for game in 0..env::var(GAMES_VARIABLE).map_or(1, |count| count.parse().expect("a number of games")) {
        let name = format!("faults::ownership::callers_agree_with_the_model::{game}");
        let test = Tests::default().with(name, move |world| play(world, game));
        suite.add(test.needs(Need::Program("git")).on(&[Backend::SUBREAPER, Backend::CGROUP]));
    }
    let controls = tests![
        the_model_catches_callers_that_may_do_anything,
        the_model_catches_a_stop_in_another_place,
        the_model_catches_an_agent_with_a_persons_rights,
    ];
    suite.add(controls.needs(Need::Program("git")).on(&[Backend::SUBREAPER]));
}

/// For the controls: a way in which the commands are not what the model takes them for.
#[derive(Clone, Copy, PartialEq)]
enum Wrong {
    JobsAreOperators,
    AllStandInOnePlace,
    AgentsArePeople,
}

/// The first action is carried out as it should be, and the second with the wrong.
fn expect_caught(world: &World, wrong: Wrong, actions: [(Verb, &'static str, usize); 2], words: &str) {
    let [first, second] = actions.map(|(verb, caller, target)| Action { verb, caller, target });
    let mut game = Game::start(world);
    game.round(&[first]);
    game.wrong = Some(wrong);
    let panic = catch_unwind(AssertUnwindSafe(|| game.round(&[second]))).expect_err("the model saw nothing wrong");
    assert!(panic.downcast_ref::<String>().is_some_and(|text| text.contains(words)));
}

fn the_model_catches_callers_that_may_do_anything(world: &World) {
    let actions = [(Verb::Exec, "a", TWINS[0]), (Verb::Stop, "b", TWINS[0])];
    expect_caught(world, Wrong::JobsAreOperators, actions, "allows [3]");
}

fn the_model_catches_a_stop_in_another_place(world: &World) {
    let actions = [(Verb::Exec, "a", TWINS[1]), (Verb::Stop, "a", TWINS[1])];
    expect_caught(world, Wrong::AllStandInOnePlace, actions, "returned before the server was gone");
}

fn the_model_catches_an_agent_with_a_persons_rights(world: &World) {
    let actions = [(Verb::Serve, AGENTS[0], STACK), (Verb::Stop, AGENTS[1], STACK)];
    expect_caught(world, Wrong::AgentsArePeople, actions, "allows [3]");
}

struct Server {
    record: Value,
    process: Process,
    keeper: Process,
    front: Process,
}

struct Service {
    known: Known,
    port: u16,
    server: Option<Server>,
    latest_generation: u64,
    /// Both guards of its latest start were killed with no cgroup, so its cleanup can't be proven.
    is_lost: bool,
}

struct Game<'a> {
    world: &'a World,
    services: Vec<Service>,
    foreign: Running,
    foreign_port: u16,
    /// That of the worktree `one`.
    persons_session: String,
    wrong: Option<Wrong>,
}

fn play(world: &World, seed: usize) {
    let mut dice = Dice::for_test((seed, world.backend().name));
    let mut game = Game::start(world);
    for _ in 0..ROUNDS {
        game.round(&Vec::from_iter((0..CALLERS).map(|_| Action::random(&mut dice))));
    }
    for session in ["a", "b", "c", &game.persons_session] {
        world.run(format!("tenure session end {session}")).exits(0);
    }
    game.foreign.signal(Signal::KILL);
    game.foreign.finish().dies_of(Signal::KILL);
    // A network ends a moment after its last workload.
    eventually("the network has ended", || world.live().iter().all(|record| record["session"] != "@shared"));
    world.assert_all_settled();
}

impl Service {
    fn new(world: &World, entry: &Entry) -> Self {
        // Only root can ask a server inside a network, and only a privileged one has a cgroup.
        let has_networks = User::current() == User::Root && world.backend() == Backend::CGROUP;
        let kind = if entry.kind == Kind::Private && !has_networks { Kind::Plain } else { entry.kind };
        let known = Known { kind, is_up: false, stoppers: [PERSON].into() };
        Self { known, port: spare_port(), server: None, latest_generation: 0, is_lost: false }
    }

    /// The network namespace of a server that was told to listen on this service's port.
    fn private_network(&self) -> Option<fs::File> {
        let command = ["fixture".into(), "listener".into(), format!("port={}", self.port)];
        let server = table::pids().filter_map(table::row).find(|row| row.arguments == command)?;
        fs::File::open(format!("/proc/{}/ns/net", server.pid)).ok()
    }
}

impl<'a> Game<'a> {
    fn start(world: &'a World) -> Self {
        let foreign_port = spare_port();
        let mut foreign = world.command(format!("fixture listener port={foreign_port}")).start();
        foreign.expect("listening");
        let services: Vec<_> = SERVICES.iter().map(|entry| Service::new(world, entry)).collect();

        let commit = "git -c user.name=t -c user.email=t@t commit --allow-empty -qm c";
        world
            .sh(format!("mkdir plain && git init -q one && cd one && {commit} && git worktree add -q ../two"))
            .run()
            .exits(0);
        let keys = format!("port = {}\nstrict_port = true\nurl = '{URL}'\nttl = 'none'", services[STACK].port);
        world.write(
            "one/tenure.toml",
            format!("scope = 'worktree'\n[services.shop]\ncommand = ['fixture', 'listener']\n{keys}"),
        );
        let asked = world.run("env -C one tenure run -- printenv TENURE_SESSION");
        let persons_session = asked.exits(0).stdout.trim().to_owned();
        for (caller, session) in [("a", "kid"), ("b", "b"), ("c", "c")] {
            world
                .command(format!("tenure run --session {session} -- true"))
                .env("TENURE_SESSION", caller)
                .run()
                .exits(0);
        }

        let mut game = Self { world, services, foreign, foreign_port, persons_session, wrong: None };
        // Where a name has never been served, it means the session's only service of that name. After this it never does.
        game.round(&TWINS.map(|target| Action { verb: Verb::Serve, caller: "a", target }));
        game
    }

    fn round(&mut self, actions: &[Action]) {
        for action in actions.iter().filter(|action| action.verb == Verb::Kill(Victim::BothGuards)) {
            let service = &mut self.services[action.target];
            service.is_lost |= service.server.is_some() && !self.world.backend().outlives_the_pair;
        }
        let started: Vec<_> = actions.iter().map(|action| self.begin(*action)).collect();
        let (mut deeds, mut results) = (Vec::new(), Vec::new());
        for (action, running) in actions.iter().zip(started) {
            let finished = running.map(Running::finish);
            let is_alive = |service: &Service| service.server.as_ref().is_some_and(|server| server.process.is_alive());
            let survivors: Vec<bool> = self.services.iter().map(is_alive).collect();
            let right = self.services[action.target].known.right(action, actions);
            let deed = Deed { action: *action, right, exit: finished.as_ref().and_then(|it| it.status.code()) };
            deeds.push(deed);
            results.extend(finished.map(|finished| (deed, finished, survivors)));
        }
        let prospect = |(index, service): (usize, &Service)| Prospect::of(index, &service.known, &deeds);
        let prospects: Vec<Prospect> = self.services.iter().enumerate().map(prospect).collect();
        for (deed, finished, survivors) in &results {
            self.check_result(deed, finished, survivors, &prospects, &deeds);
        }

        let live = self.await_calm(&prospects);
        for (index, prospect) in prospects.iter().enumerate() {
            self.compare(index, *prospect, &live, &deeds);
        }
        for (deed, finished, _) in &results {
            let Action { verb, target, .. } = deed.action;
            if verb == Verb::Serve && deed.exit == Some(0) && !prospects[target].ended && !prospects[target].restarted {
                let answer = if target == STACK { finished.list().remove(0) } else { finished.json() };
                let lease = &self.services[target].server.as_ref().unwrap().record["lease"];
                assert_eq!(answer["lease"]["marker"], lease["marker"], "serve named another server, in {deeds:?}");
            }
        }
    }

    /// `survivors` says whose servers from before the round were alive when the command had returned.
    fn check_result(&self, deed: &Deed, finished: &Finished, survivors: &[bool], prospects: &[Prospect], all: &[Deed]) {
        let Action { verb, target, .. } = deed.action;
        let ended: Vec<usize> = (0..SERVICES.len()).filter(|index| deed.ends(*index, prospects[*index].kind)).collect();
        let mut allowed = prospects[target].exits(deed).to_vec();
        // Whoever may be told that it has already ended is also told that its cleanup is unknown.
        let finds_it_lost = verb == Verb::Stop && allowed.contains(&0) && self.services[target].is_lost;
        if finds_it_lost || ended.iter().any(|index| self.services[*index].is_lost) {
            allowed.push(2);
        }
        // Like `run`, `exec` dies of the signal that has ended its command.
        let is_stopped_task = verb == Verb::Exec && finished.status.signal() == Some(Signal::TERM.as_raw());
        let status = if is_stopped_task { Some(143) } else { deed.exit };
        assert!(
            status.is_some_and(|code| allowed.contains(&code)),
            "{deed:?} gave {}, and the model allows {allowed:?}: {}\nfor {:?}, in {:?}",
            finished.status,
            finished.stderr,
            prospects[target],
            Vec::from_iter(all.iter().filter(|it| it.action.target == target || it.action.verb == Verb::EndSession))
        );
        // A server that a restart is ending closes its listener a moment before it is gone.
        let may_miss_it = verb == Verb::Release && prospects[target].restarted;
        let is_left = ended.iter().any(|index| survivors[*index]) && !may_miss_it;
        let is_not_replaced = verb == Verb::Restart && deed.exit == Some(0) && survivors[target];
        assert!(!is_left && !is_not_replaced, "{deed:?} returned before the server was gone, in {all:?}");
        if verb == Verb::Exec && deed.exit == Some(0) {
            assert_eq!(finished.stdout.trim(), self.services[target].port.to_string(), "the port of {deed:?}");
        }
    }

    fn begin(&self, Action { verb, caller, target }: Action) -> Option<Running> {
        let (Entry { session, name, folder, .. }, Service { port, server, known, .. }) =
            (SERVICES[target], &self.services[target]);
        let session = if session == PERSON { &self.persons_session } else { session };
        let is_job = caller != PERSON && !AGENTS.contains(&caller);
        let service = if is_job { format!("{name} --session {session}") } else { name.into() };
        let serve = |rest: &str| format!("serve {service} --port {port} --strict-port --json {rest}");
        let line = match (verb, known.kind) {
            (Verb::Serve, Kind::Plain) => serve("-- fixture listener"),
            (Verb::Serve, Kind::Unhealthy) => serve("--health http:/ -- fixture listener healthy=never"),
            (Verb::Serve, Kind::Private) => {
                serve(&format!("--private-ports --url {URL} -- fixture listener port={port}"))
            }
            (Verb::Serve, Kind::Shared) => format!("up {service} --json"),
            (Verb::Stop, _) => format!("stop {service}"),
            (Verb::Renew { hours }, _) => format!("renew {service} --ttl {hours}h"),
            (Verb::Restart, _) => format!("restart {service}"),
            (Verb::Exec, _) => format!("exec {service} -- printenv PORT"),
            (Verb::Release, _) => format!("port {port} --release"),
            (Verb::ReleaseForeign, _) => format!("port {} --release", self.foreign_port),
            (Verb::EndSession, _) => format!("session end {session}"),
            (Verb::Kill(victim), _) => {
                server.iter().for_each(|server| server.kill(victim));
                return None;
            }
        };
        let folder = if self.wrong == Some(Wrong::AllStandInOnePlace) { "one" } else { folder };
        let mut launch = self.world.command(format!("env -C {folder} tenure {line}"));
        if is_job && self.wrong != Some(Wrong::JobsAreOperators) {
            launch = launch.env("TENURE_SESSION", caller);
        } else if AGENTS.contains(&caller) && self.wrong != Some(Wrong::AgentsArePeople) {
            launch = launch.env("CLAUDE_CODE_SESSION_ID", caller);
        }
        Some(launch.env("TENURE_INTERNAL_HEALTH_PACE", format!("0.05,{}", seconds(forever()))).start())
    }

    /// Nobody waits for what a kill sets off, or for a health test, so this does. Returns what is live then.
    fn await_calm(&self, prospects: &[Prospect]) -> Vec<Value> {
        let ended = self.services.iter().zip(prospects).filter(|(_, it)| it.ended && !it.may_have_escaped);
        for server in ended.filter_map(|(service, _)| service.server.as_ref()) {
            [&server.keeper, &server.front].into_iter().for_each(Process::wait_until_gone);
        }
        let unhealthy = SERVICES.iter().find(|entry| entry.kind == Kind::Unhealthy).unwrap();
        let mut live = Vec::new();
        eventually("the service that fails its health test is unhealthy", || {
            live = self.world.live();
            live.iter().all(|record| !self.is_of(unhealthy, record) || record["lease"]["health"] == "unhealthy")
        });
        live
    }

    fn is_of(&self, entry: &Entry, record: &Value) -> bool {
        let session = if entry.session == PERSON { &self.persons_session } else { entry.session };
        record["session"] == session && record["name"] == entry.name && text(&record["cwd"]).ends_with(entry.folder)
    }

    /// Holds the listing and the port against the model, and moves the model on.
    fn compare(&mut self, index: usize, prospect: Prospect, live: &[Value], deeds: &[Deed]) {
        let context = format!("{:?}, {prospect:?}, in {deeds:?}", SERVICES[index]);
        let listed: Vec<_> = live.iter().filter(|record| self.is_of(&SERVICES[index], record)).collect();
        let service = &mut self.services[index];
        let address = format!("127.0.0.1:{}", service.port);
        let mut answer = ask(&address);
        if prospect.kind == Kind::Private {
            assert_eq!(answer, None, "it answers on the host: {context}");
            answer = service.private_network().and_then(|network| in_network(&network, || ask(&address)));
        }
        let markers: Vec<_> = listed.iter().map(|record| text(&record["lease"]["marker"])).collect();
        assert_eq!(markers, Vec::from_iter(answer.iter().map(|it| &*it.marker)), "listed and answering: {context}");

        let before = service.server.take();
        service.known.is_up = answer.is_some();
        let Some(answer) = answer else {
            return assert!(prospect.ended || !(prospect.was_up || prospect.served), "it is gone: {context}");
        };
        let is_new = before.as_ref().is_none_or(|before| before.record["id"] != listed[0]["id"]);
        let is_later = answer.generation > service.latest_generation;
        match before.filter(|_| !is_new) {
            Some(before) => {
                assert!(!prospect.ended || prospect.may_have_escaped, "it is still up: {context}");
                let is_same = before.process.is_alive() && before.process.pid == answer.pid;
                assert!(if prospect.restarted { is_later } else { is_same }, "whether it was replaced: {context}");
                let renews = |it: &Deed| {
                    matches!(it.action.verb, Verb::Renew { .. }) && it.action.target == index && it.is_allowed()
                };
                let has_moved = before.record["lease"]["expires"] != listed[0]["lease"]["expires"];
                assert_eq!(has_moved, deeds.iter().any(renews), "whether the lease changed: {context}");
            }
            None => {
                let was_free = prospect.ended || !prospect.was_up;
                assert!(prospect.served && was_free && is_later, "it was started: {context}");
            }
        }
        let process = Process::open(answer.pid);
        let keeper = process.parent();
        (service.latest_generation, service.is_lost) = (answer.generation, false);
        service.server = Some(Server { record: listed[0].clone(), front: keeper.parent(), keeper, process });
        if index == STACK {
            service.known.pass_on_rights(&Vec::from_iter(deeds.iter().map(|deed| deed.action)), is_new);
        }
    }
}

/// Only the thread that is made for it enters the network.
fn in_network<T: Send>(network: &fs::File, work: impl FnOnce() -> T + Send) -> T {
    let inside = || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).expect("enter the network");
        work()
    };
    thread::scope(|scope| scope.spawn(inside).join().unwrap())
}

impl Server {
    /// Another caller may be ending it at this moment.
    fn kill(&self, victim: Victim) {
        let steps: &[(&Process, Signal)] = match victim {
            Victim::Server => &[(&self.process, Signal::KILL)],
            Victim::Keeper => &[(&self.keeper, Signal::KILL)],
            Victim::Front => &[(&self.front, Signal::KILL)],
            Victim::BothGuards => {
                &[(&self.keeper, Signal::STOP), (&self.front, Signal::KILL), (&self.keeper, Signal::KILL)]
            }
        };
        steps.iter().for_each(|(process, signal)| process.signal_if_alive(*signal));
    }
}
