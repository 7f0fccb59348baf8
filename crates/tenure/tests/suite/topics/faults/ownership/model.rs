//! Who owns what, and from that what the actions of one round may answer and leave behind. It runs nothing.

use std::collections::BTreeSet;

use crate::topics::faults::dice::Dice;

/// Each has a `TENURE_SESSION`. `kid` is a child of `a`.
const JOBS: [&str; 4] = ["a", "kid", "b", "c"];
/// These three share the stack of the worktree `one`. The person's session is the worktree's.
pub const PERSON: &str = "person";
pub const AGENTS: [&str; 2] = ["ada", "bob"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    /// It fails every health test.
    Unhealthy,
    /// It has private ports.
    Private,
    /// It is the entry of a `tenure.toml` with `scope = "worktree"`.
    Shared,
}

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub session: &'static str,
    pub name: &'static str,
    /// Its place. `one` and `two` are worktrees of one repository.
    pub folder: &'static str,
    pub kind: Kind,
}

const fn entry(session: &'static str, name: &'static str, folder: &'static str, kind: Kind) -> Entry {
    Entry { session, name, folder, kind }
}

/// The names of `kid` are its own, since `a` would find them too.
pub const SERVICES: [Entry; 9] = [
    entry("a", "web", "one", Kind::Plain),
    entry("a", "web", "two", Kind::Plain),
    entry(PERSON, "shop", "one", Kind::Shared),
    entry("a", "api", "plain", Kind::Plain),
    entry("kid", "db", "plain", Kind::Plain),
    entry("kid", "queue", "plain", Kind::Plain),
    entry("b", "web", "one", Kind::Plain),
    entry("b", "api", "plain", Kind::Unhealthy),
    entry("c", "web", "two", Kind::Private),
];
/// Indexes of [`SERVICES`]: one name of one session in two places, and the worktree's stack.
pub const TWINS: [usize; 2] = [0, 1];
pub const STACK: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verb {
    /// For the stack, this is `up`.
    Serve,
    Stop,
    Renew {
        hours: u64,
    },
    Restart,
    Exec,
    Release,
    EndSession,
    /// Of a port that a program outside Tenure holds.
    ReleaseForeign,
    Kill(Victim),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Victim {
    Server,
    Keeper,
    Front,
    BothGuards,
}

#[derive(Debug, Clone, Copy)]
pub struct Action {
    pub verb: Verb,
    pub caller: &'static str,
    /// An index into [`SERVICES`]. The caller stands in that service's place.
    pub target: usize,
}

fn owns(caller: &str, session: &str) -> bool {
    caller == session || (caller, session) == ("a", "kid")
}

impl Action {
    pub fn random(dice: &mut Dice) -> Self {
        let target = if dice.below(8) == 0 { STACK } else { dice.below(SERVICES.len()) };
        let verb = match dice.below(25) {
            0..=7 => Verb::Serve,
            8..=10 => Verb::Stop,
            11..=13 => Verb::Renew { hours: 24 * (1 + dice.below(9) as u64) },
            14..=16 => Verb::Restart,
            17..=18 => Verb::Exec,
            19..=20 => Verb::Release,
            21 => Verb::EndSession,
            22 => Verb::ReleaseForeign,
            _ => Verb::Kill([Victim::Server, Victim::Keeper, Victim::Front, Victim::BothGuards][dice.below(4)]),
        };
        let caller = match (verb, SERVICES[target].session) {
            (_, PERSON) => [PERSON, AGENTS[0], AGENTS[0], AGENTS[0], AGENTS[1], "b"][dice.below(6)],
            // Whoever first uses an ended session's name decides its parent, which the model keeps fixed.
            (Verb::Serve | Verb::Exec, "kid") => "a",
            (Verb::Serve, owner) => owner,
            (_, owner) if dice.below(2) == 0 => owner,
            _ => JOBS[dice.below(JOBS.len())],
        };
        Self { verb, caller, target }
    }

    /// Whether it asks for the service in a way that counts as a use of a worktree's stack.
    fn is_use(&self) -> bool {
        matches!(self.verb, Verb::Serve | Verb::Restart | Verb::Exec) && !JOBS.contains(&self.caller)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Right {
    Yes,
    No,
    /// It depends on the order in which the round's actions come. The exit status tells.
    Either,
}

/// What the model knows of a service between two rounds.
#[derive(Debug, Clone)]
pub struct Known {
    pub kind: Kind,
    pub is_up: bool,
    /// For the stack: each agent that may have the right to stop it, and the person if perhaps no agent has.
    pub stoppers: BTreeSet<&'static str>,
}

impl Known {
    /// `all` are the actions of the round.
    pub fn right(&self, action: &Action, all: &[Action]) -> Right {
        if !AGENTS.contains(&action.caller) {
            return if owns(action.caller, SERVICES[action.target].session) { Right::Yes } else { Right::No };
        }
        match action.verb {
            Verb::Serve | Verb::Restart | Verb::Exec => Right::Yes,
            Verb::Stop | Verb::Renew { .. } => self.right_to_stop(action.caller, all),
            _ => Right::No,
        }
    }

    /// An agent has it for what it has last started or restarted, until somebody else has used that.
    fn right_to_stop(&self, agent: &str, all: &[Action]) -> Right {
        let on_stack = || all.iter().filter(|action| action.target == STACK);
        let may_be_down = !self.is_up
            || on_stack().any(|it| matches!(it.verb, Verb::Stop | Verb::Release | Verb::EndSession | Verb::Kill(_)));
        let starts = |it: &Action| it.verb == Verb::Restart || (it.verb == Verb::Serve && may_be_down);
        let may_have_it = self.is_up && self.stoppers.contains(agent);
        if may_have_it && self.stoppers.len() == 1 && !on_stack().any(|it| it.is_use() && it.caller != agent) {
            Right::Yes
        } else if may_have_it || on_stack().any(|it| it.caller == agent && starts(it)) {
            Right::Either
        } else {
            Right::No
        }
    }

    /// Moves the stack's rights on, after a round that has left it up. `is_new` if it is another workload than before.
    pub fn pass_on_rights(&mut self, all: &[Action], is_new: bool) {
        let uses: Vec<_> = all.iter().filter(|action| action.target == STACK && action.is_use()).collect();
        let starts = uses.iter().filter(|it| it.verb == Verb::Restart || (it.verb == Verb::Serve && is_new));
        let mut starters: BTreeSet<_> = starts.map(|it| it.caller).collect();
        let has_other_user = |starter: &str| uses.iter().any(|it| it.caller != starter);
        if starters.is_empty() {
            self.stoppers = self.stoppers.iter().map(|it| if has_other_user(it) { PERSON } else { it }).collect();
            return;
        }
        // The other's use may have come before the start, or after it.
        if starters.iter().any(|starter| has_other_user(starter)) {
            starters.insert(PERSON);
        }
        self.stoppers = starters;
    }
}

/// An action that has been carried out.
#[derive(Debug, Clone, Copy)]
pub struct Deed {
    pub action: Action,
    pub right: Right,
    /// `None` for a kill, and for a command that died of a signal.
    pub exit: Option<i32>,
}

impl Deed {
    pub fn is_allowed(&self) -> bool {
        self.right == Right::Yes || (self.right == Right::Either && self.exit != Some(3))
    }

    pub fn ends(&self, service: usize, kind: Kind) -> bool {
        let target = self.action.target;
        match self.action.verb {
            Verb::Stop => self.is_allowed() && target == service,
            // `port` is about the caller's own network.
            Verb::Release => self.is_allowed() && target == service && kind != Kind::Private,
            Verb::EndSession => self.is_allowed() && owns(SERVICES[target].session, SERVICES[service].session),
            Verb::Kill(_) => target == service,
            Verb::Serve | Verb::Renew { .. } | Verb::Restart | Verb::Exec | Verb::ReleaseForeign => false,
        }
    }
}

/// What a round means for one service.
#[derive(Debug, Clone, Copy)]
pub struct Prospect {
    pub kind: Kind,
    pub was_up: bool,
    /// Somebody has asked for it in a way that starts it if it is down.
    pub served: bool,
    pub restarted: bool,
    pub ended: bool,
    /// What was to end it was aimed at the old server or at its port, and a restart may have come first.
    pub may_have_escaped: bool,
}

impl Prospect {
    pub fn of(service: usize, known: &Known, deeds: &[Deed]) -> Self {
        let allowed = |verb: Verb| {
            deeds.iter().filter(move |it| it.action.verb == verb && it.action.target == service && it.is_allowed())
        };
        let ends = || deeds.iter().filter(|deed| deed.ends(service, known.kind));
        let restarted = allowed(Verb::Restart).next().is_some();
        Self {
            kind: known.kind,
            was_up: known.is_up,
            served: allowed(Verb::Serve).next().is_some() || (restarted && known.kind == Kind::Shared),
            restarted,
            ended: ends().next().is_some(),
            may_have_escaped: restarted
                && allowed(Verb::Restart).all(|deed| deed.exit == Some(0))
                && ends().all(|deed| matches!(deed.action.verb, Verb::Release | Verb::Kill(Victim::Server))),
        }
    }

    pub fn exits(self, deed: &Deed) -> &'static [i32] {
        let (stays_up, stays_down) = (self.was_up && !self.ended, !self.was_up && !self.served);
        let is_agent = AGENTS.contains(&deed.action.caller);
        match deed.action.verb {
            Verb::ReleaseForeign => &[3],
            Verb::Release if stays_down || self.kind == Kind::Private => &[0],
            // A listener that comes or goes during the look may have no owner that can be seen.
            Verb::Release if !deed.is_allowed() && (!stays_up || self.restarted) => &[0, 2, 3],
            // An agent names no session, so it is refused only what is running.
            Verb::Stop if is_agent && !deed.is_allowed() && !stays_up => &[0, 1, 3],
            Verb::Renew { .. } if is_agent && !deed.is_allowed() && !stays_up => &[1, 3],
            // It says first that there is nothing to restart, which anybody may know.
            Verb::Restart if !deed.is_allowed() && !stays_up => &[1, 3],
            _ if !deed.is_allowed() => &[3],
            Verb::Release if self.served || self.restarted => &[0, 2],
            Verb::Renew { .. } | Verb::Restart | Verb::Exec if stays_down => &[1],
            Verb::Serve | Verb::Restart | Verb::Exec if self.ended => &[0, 1, 2, 3, 143],
            Verb::Serve if self.kind == Kind::Unhealthy && self.was_up && !self.restarted => &[1],
            Verb::Serve if self.kind == Kind::Unhealthy => &[0, 1],
            Verb::Restart if self.kind == Kind::Shared => &[0],
            Verb::Stop | Verb::Restart | Verb::Exec if !self.was_up => &[0, 1],
            Verb::Renew { .. } if !stays_up => &[0, 1, 2, 3],
            _ => &[0],
        }
    }
}
