//! The machine's phases, the events that it takes, and the effects that it returns.

use std::time::Duration;

use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::teardown::{Teardown, Time};
use crate::model::verdict::{Cause, Disruption, Obstacle};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::guard) enum Phase {
    /// The first attempt's process waits at its gate, for a place in its slot.
    Queued,
    /// The attempt's process waits at its gate, while a helper notes which sources it will start from.
    Starting,
    /// The command runs, or with `--on-exit wait` its descendants do.
    Running,
    Stopping(Teardown),
    /// The tree is empty, and another attempt follows.
    Pausing {
        until: Time,
    },
    /// The tree is empty, and another generation follows only if the service's sources change or a caller asks for it.
    AwaitingEdit,
    /// The task has its record, and the keeper stays on for the programs that were kept from it.
    Tending,
    Over,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::guard) enum Event {
    /// Time has passed.
    Tick,
    /// The workload has a place in its slot, or needs none.
    Admitted,
    /// The attempt's process has passed its gate.
    Released,
    /// The time limits count from now.
    ClockStarts,
    /// The command has exited, and the back end is ending what it has left.
    WindingUp,
    /// The back end says what has cut the command short. This comes before [`Self::LeaderExited`].
    Disrupted(Disruption),
    /// The back end has learnt how long the command needs to stop.
    Grace(Duration),
    /// A service's generation has passed its readiness test.
    Ready,
    /// What keeps it from passing that test has changed.
    NotReady(Option<Obstacle>),
    /// Whether a change of the service's sources will be noticed from now on.
    Watched(bool),
    LeaderExited(Exit),
    /// The last process of a service has ended, some time after its command.
    LastExited(Exit),
    /// The same, where that process was an orphan whose status went to init.
    LastVanished,
    /// The tree has no member left.
    Empty,
    /// Killed processes are still ending, and are worth waiting for until then.
    StillEnding(Time),
    /// The caller has sent a signal. With `to_group` its whole process group got it, and with `to_leader` so did the
    /// command.
    Signal {
        signal: Signal,
        to_group: bool,
        to_leader: bool,
    },
    /// End for good, with no more grace than `within`.
    End {
        cause: Cause,
        within: Option<Duration>,
    },
    /// End this attempt, and let the rules for attempts and restarts decide on another.
    Abort(Cause),
    /// A kept program is to end, with this much grace.
    EndKept(Duration),
    /// The command could not be started, and trying again would not help.
    Refused,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::guard) enum Effect {
    /// Spawn the next attempt, and then do as for [`Self::Prepare`].
    Start,
    /// Do what must come before the attempt's process may pass its gate, and then release it.
    Prepare,
    SignalLeader(Signal),
    /// Ask all but the command to stop. With `not_group`, the caller's group has had the signal already.
    AskRest {
        within: Duration,
        not_group: bool,
    },
    Kill,
    /// Put all that is left under a lease of the session. What can't have one is ended as usual.
    LeaveToSession,
    Finish,
}
