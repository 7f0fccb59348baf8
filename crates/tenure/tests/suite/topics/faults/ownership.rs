//! Many callers at once, against a model of who owns what.
//!
//! In each round several random actions start together. The model knows which of them have the
//! authority, and from that what each may answer and which servers may be there afterwards.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::GAMES_VARIABLE;
use super::dice::Dice;
use crate::support::*;

const ROUNDS: usize = 16;
const CALLERS: usize = 7;
/// `kid` is a child of `a`. Its names are its own, since `a` would find them too.
const SERVICES: [(&str, &str); 7] =
    [("a", "web"), ("a", "api"), ("kid", "db"), ("b", "web"), ("b", "api"), ("c", "web"), ("kid", "queue")];
const SESSIONS: [&str; 4] = ["a", "kid", "b", "c"];

pub fn register(suite: &mut Suite) {
    for game in 0..env::var(GAMES_VARIABLE).map_or(1, |count| count.parse().expect("a number of games")) {
        let name = format!("faults::ownership::callers_agree_with_the_model::{game}");
        let test = Tests::default().with(name, move |world| play(world, game, true));
        suite.add(test.on(&[Backend::SUBREAPER, Backend::CGROUP]));
    }
    suite.add(tests![the_model_catches_callers_that_may_do_anything].on(&[Backend::SUBREAPER]));
}

fn the_model_catches_callers_that_may_do_anything(world: &World) {
    let panic = catch_unwind(AssertUnwindSafe(|| play(world, 0, false))).expect_err("the model saw nothing wrong");
    assert!(panic.downcast_ref::<String>().is_some_and(|text| text.contains("allows [3]")));
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Verb {
    Serve,
    Stop,
    Renew {
        hours: u64,
    },
    Release,
    EndSession,
    /// Of a port that a program outside Tenure holds.
    ReleaseForeign,
    Kill(Victim),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Victim {
    Server,
    Keeper,
    Front,
    BothGuards,
}

#[derive(Debug, Clone, Copy)]
struct Action {
    verb: Verb,
    caller: &'static str,
    /// An index into [`SERVICES`].
    target: usize,
}

fn owns(caller: &str, session: &str) -> bool {
    caller == session || (caller, session) == ("a", "kid")
}

impl Action {
    fn random(dice: &mut Dice) -> Self {
        let target = dice.below(SERVICES.len());
        let verb = match dice.below(20) {
            0..=7 => Verb::Serve,
            8..=10 => Verb::Stop,
            11..=13 => Verb::Renew { hours: 24 * (1 + dice.below(9) as u64) },
            14..=15 => Verb::Release,
            16 => Verb::EndSession,
            17 => Verb::ReleaseForeign,
            _ => Verb::Kill([Victim::Server, Victim::Keeper, Victim::Front, Victim::BothGuards][dice.below(4)]),
        };
        let caller = match (verb, SERVICES[target].0) {
            // Whoever first uses an ended session's name decides its parent, which the model keeps fixed.
            (Verb::Serve, "kid") => "a",
            (Verb::Serve, owner) => owner,
            (_, owner) if dice.below(3) == 0 => owner,
            _ => SESSIONS[dice.below(SESSIONS.len())],
        };
        Self { verb, caller, target }
    }

    fn is_allowed(&self) -> bool {
        owns(self.caller, SERVICES[self.target].0)
    }

    fn ends(&self, service: usize) -> bool {
        match self.verb {
            Verb::Stop | Verb::Release => self.is_allowed() && self.target == service,
            Verb::EndSession => self.is_allowed() && owns(SERVICES[self.target].0, SERVICES[service].0),
            Verb::Kill(_) => self.target == service,
            Verb::Serve | Verb::Renew { .. } | Verb::ReleaseForeign => false,
        }
    }
}

struct Server {
    record: Value,
    process: Process,
    keeper: Process,
    front: Process,
}

struct Service {
    port: u16,
    server: Option<Server>,
    latest_generation: u64,
    /// Both guards of its latest start were killed with no cgroup, so its cleanup can't be proven.
    is_lost: bool,
}

/// What a round means for one service.
#[derive(Debug, Clone, Copy)]
struct Prospect {
    was_up: bool,
    served: bool,
    ended: bool,
}

impl Prospect {
    fn exits(self, action: Action) -> &'static [i32] {
        let (stays_up, stays_down) = (self.was_up && !self.ended, !self.was_up && !self.served);
        match action.verb {
            Verb::ReleaseForeign => &[3],
            Verb::Release if stays_down => &[0],
            // A listener that comes or goes during the look may have no owner that can be seen.
            Verb::Release if !action.is_allowed() && !stays_up => &[0, 2, 3],
            _ if !action.is_allowed() => &[3],
            Verb::Release if self.served => &[0, 2],
            Verb::Serve if self.ended => &[0, 1, 2, 3, 143],
            Verb::Stop if !self.was_up => &[0, 1],
            Verb::Renew { .. } if stays_down => &[1],
            Verb::Renew { .. } if !stays_up => &[0, 1, 2, 3],
            _ => &[0],
        }
    }
}

struct Game<'a> {
    world: &'a World,
    services: Vec<Service>,
    foreign_port: u16,
    /// Without this every caller is an operator.
    tell_sessions: bool,
}

fn play(world: &World, seed: usize, tell_sessions: bool) {
    let mut dice = Dice::for_test((seed, world.backend().name));
    let foreign_port = spare_port();
    let mut foreign = world.command(format!("fixture listener port={foreign_port}")).start();
    foreign.expect("listening");
    let services = SERVICES
        .iter()
        .map(|_| Service { port: spare_port(), server: None, latest_generation: 0, is_lost: false })
        .collect();
    let mut game = Game { world, services, foreign_port, tell_sessions };
    for (caller, session) in [("a", "kid"), ("b", "b"), ("c", "c")] {
        world.command(format!("tenure run --session {session} -- true")).env("TENURE_SESSION", caller).run().exits(0);
    }
    for _ in 0..ROUNDS {
        game.round(&Vec::from_iter((0..CALLERS).map(|_| Action::random(&mut dice))));
    }
    for session in ["a", "b", "c"] {
        world.run(format!("tenure session end {session}")).exits(0);
    }
    foreign.signal(Signal::KILL);
    foreign.finish().dies_of(Signal::KILL);
    world.assert_all_settled();
}

impl Game<'_> {
    fn round(&mut self, actions: &[Action]) {
        let prospect = |(index, service): (usize, &Service)| Prospect {
            was_up: service.server.is_some(),
            served: actions.iter().any(|action| action.verb == Verb::Serve && action.target == index),
            ended: actions.iter().any(|action| action.ends(index)),
        };
        let prospects: Vec<Prospect> = self.services.iter().enumerate().map(prospect).collect();
        for action in actions.iter().filter(|action| action.verb == Verb::Kill(Victim::BothGuards)) {
            let service = &mut self.services[action.target];
            service.is_lost |= service.server.is_some() && !self.world.backend().outlives_the_pair;
        }
        let started: Vec<_> = actions.iter().filter_map(|action| Some((*action, self.start(*action)?))).collect();
        let mut answers = Vec::new();
        for (action, running) in started {
            let (finished, mut allowed) = (running.finish(), prospects[action.target].exits(action).to_vec());
            if self.services.iter().enumerate().any(|(index, service)| service.is_lost && action.ends(index)) {
                allowed.push(2);
            }
            assert!(
                finished.status.code().is_some_and(|code| allowed.contains(&code)),
                "{action:?} gave {}, and the model allows {allowed:?}: {}\nin {actions:?}",
                finished.status,
                finished.stderr
            );
            for (_, service) in self.services.iter().enumerate().filter(|(index, _)| action.ends(*index)) {
                let is_left = service.server.as_ref().is_some_and(|server| server.process.is_alive());
                assert!(!is_left, "{action:?} returned before the server was gone, in {actions:?}");
            }
            if action.verb == Verb::Serve && !prospects[action.target].ended {
                answers.push((action.target, finished.json()));
            }
        }
        let live = self.await_calm(&prospects);
        for (index, prospect) in prospects.into_iter().enumerate() {
            self.compare(index, prospect, &live, actions);
        }
        for (index, answer) in answers {
            let lease = &self.services[index].server.as_ref().unwrap().record["lease"];
            assert_eq!(answer["lease"]["marker"], lease["marker"], "serve named another server, in {actions:?}");
        }
    }

    fn start(&self, Action { verb, caller, target }: Action) -> Option<Running> {
        let ((session, name), Service { port, server, .. }) = (SERVICES[target], &self.services[target]);
        let line = match verb {
            Verb::Serve => {
                format!("serve {name} --session {session} --port {port} --strict-port --json -- fixture listener")
            }
            Verb::Stop => format!("stop {name} --session {session}"),
            Verb::Renew { hours } => format!("renew {name} --session {session} --ttl {hours}h"),
            Verb::Release => format!("port {port} --release"),
            Verb::ReleaseForeign => format!("port {} --release", self.foreign_port),
            Verb::EndSession => format!("session end {session}"),
            Verb::Kill(victim) => {
                server.iter().for_each(|server| server.kill(victim));
                return None;
            }
        };
        let launch = self.world.command(format!("tenure {line}"));
        let as_operator = !self.tell_sessions && !matches!(verb, Verb::Serve | Verb::Release);
        Some(if as_operator { launch } else { launch.env("TENURE_SESSION", caller) }.start())
    }

    /// Nobody waits for what a kill sets off, so this does. Returns what is live then.
    fn await_calm(&self, prospects: &[Prospect]) -> Vec<Value> {
        let ended = self.services.iter().zip(prospects).filter(|(_, prospect)| prospect.ended);
        for server in ended.filter_map(|(service, _)| service.server.as_ref()) {
            [&server.keeper, &server.front].into_iter().for_each(Process::wait_until_gone);
        }
        self.world.live()
    }

    /// Holds the listing and the port against the model, and moves the model on.
    fn compare(&mut self, index: usize, prospect: Prospect, live: &[Value], actions: &[Action]) {
        let ((session, name), service) = (SERVICES[index], &mut self.services[index]);
        let context = format!("{name} of {session}, {prospect:?}, in {actions:?}");
        let listed: Vec<_> = live.iter().filter(|it| it["session"] == session && it["name"] == name).collect();
        let answer = ask(&format!("127.0.0.1:{}", service.port));
        let markers: Vec<_> = listed.iter().map(|record| text(&record["lease"]["marker"])).collect();
        assert_eq!(markers, Vec::from_iter(answer.iter().map(|it| &*it.marker)), "listed and answering: {context}");

        let before = service.server.take();
        let Some(answer) = answer else {
            return assert!(prospect.ended || !(prospect.was_up || prospect.served), "it is gone: {context}");
        };
        match before.filter(|_| !prospect.ended) {
            Some(before) => {
                assert!(before.process.is_alive() && before.process.pid == answer.pid, "it was replaced: {context}");
                let renews =
                    |it: &Action| matches!(it.verb, Verb::Renew { .. }) && it.target == index && it.is_allowed();
                let has_moved = before.record["lease"]["expires"] != listed[0]["lease"]["expires"];
                assert_eq!(has_moved, actions.iter().any(renews), "whether the lease changed: {context}");
            }
            None => assert!(prospect.served && answer.generation > service.latest_generation, "it is up: {context}"),
        }
        let process = Process::open(answer.pid);
        let keeper = process.parent();
        (service.latest_generation, service.is_lost) = (answer.generation, false);
        service.server = Some(Server { record: listed[0].clone(), front: keeper.parent(), keeper, process });
    }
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
