//! What a relay notes of its attempt, and what the keeper makes of that. No I/O.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::InitEvent;
use crate::backend::AttemptEnd;
use crate::model::caps::Limits;
use crate::model::error::Error;
use crate::model::record::{Cleanup, ContainerInfo, Exit, Usage};
use crate::model::verdict::{Disruption, Refusal, UNKNOWN};
use crate::store::live::ContainerRef;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attempt {
    pub number: u32,
    /// Set just before the command is sent.
    pub container: Option<ContainerInfo>,
    /// Set with that for a container on this kernel, which ends at once with its relay.
    pub local: Option<ContainerRef>,
    /// What the image or the Compose file runs, if the caller gave no command.
    pub own_command: Vec<String>,
    /// How long the relay has to end, once it is asked to.
    pub grace: Option<Duration>,
    /// The command runs, but must not be called ready yet.
    pub is_in_post_start: bool,
    pub limits: Limits,
    pub unenforced: Vec<String>,
    pub refusal: Option<Refusal>,
    pub exit: Option<Exit>,
    pub out_of_memory: bool,
    pub leftovers: Cleanup,
    pub disruption: Option<Disruption>,
    /// Init or the node has reported that no process of this attempt is left.
    pub is_empty: bool,
    /// An earlier attempt had no such report. Only an `exec` goes by this, since an engine or a cluster can still give the
    /// proof later.
    pub follows_unproven: bool,
    /// This includes the earlier attempts.
    pub usage: Usage,
    /// The relay has finished, so all of this is final.
    pub is_complete: bool,
}

impl Attempt {
    pub fn begin(&mut self, number: u32) {
        let follows_unproven = self.follows_unproven || self.may_run();
        *self = Self { number, follows_unproven, usage: self.usage.clone(), ..Self::default() };
    }

    pub fn may_run(&self) -> bool {
        self.container.is_some() && !self.is_empty
    }

    pub fn note(&mut self, event: InitEvent) {
        match event {
            InitEvent::Here { .. } => {}
            InitEvent::Refused(refusal) => self.refusal = Some(refusal),
            InitEvent::Exited { exit, out_of_memory } => (self.exit, self.out_of_memory) = (Some(exit), out_of_memory),
            InitEvent::Leftovers(leftovers) => self.leftovers = leftovers,
            InitEvent::Used(used) => self.usage.add_attempt(&used),
        }
    }
}

/// The relay's own exit counts only if a signal has ended it before it could send the command, or if the container is on
/// this kernel, and so has ended with it.
pub(super) fn judge(attempt: Attempt, relay: Exit) -> AttemptEnd {
    if let Some(refusal) = attempt.refusal {
        return AttemptEnd { exit: Err(refusal), ..AttemptEnd::of(relay) };
    }
    if attempt.container.is_none() {
        if relay.code.is_none() {
            return AttemptEnd::of(relay);
        }
        let refusal = Error::system("the relay has failed before it could send the command").into();
        return AttemptEnd { exit: Err(refusal), ..AttemptEnd::of(relay) };
    }
    if attempt.local.is_some() {
        // A relay that could not write its last note, as on a full disk, has the result in its own exit code.
        let exit = if !attempt.is_complete && relay.code.is_some() { relay } else { attempt.exit.unwrap_or(relay) };
        return AttemptEnd { ended: attempt.leftovers, disruption: attempt.disruption, ..AttemptEnd::of(exit) };
    }
    AttemptEnd {
        exit: Ok(attempt.exit.unwrap_or(UNKNOWN)),
        ended: attempt.leftovers,
        disruption: if attempt.is_complete { attempt.disruption } else { Some(Disruption::Lost) },
        is_observed: attempt.exit.is_some(),
    }
}

#[test]
fn a_relay_that_dies_after_sending_the_command_leaves_its_end_unknown() {
    let container = Some(ContainerInfo { id: "a".into(), image: "b".into() });
    let success = Exit::with_code(0);
    assert!(judge(Attempt::default(), success).exit.is_err());
    let end = judge(Attempt { container: container.clone(), ..Attempt::default() }, success);
    assert_eq!((end.disruption, end.is_observed), (Some(Disruption::Lost), false));
    let end = judge(Attempt { container, exit: Some(success), ..Attempt::default() }, success);
    assert_eq!((end.disruption, end.is_observed), (Some(Disruption::Lost), true));
}

#[test]
fn a_local_relay_that_could_not_finish_its_notes_is_judged_by_its_exit_code() {
    use crate::model::signal::Signal;
    let exit_after = |relay| {
        let local = ContainerRef {
            id: "a".into(),
            init: None,
            cgroup: None,
            net_namespace: 0,
            shares_network: false,
            published: Vec::new(),
        };
        let container = Some(ContainerInfo { id: "a".into(), image: "b".into() });
        let attempt = Attempt { container, local: Some(local), exit: Some(Exit::with_code(0)), ..Attempt::default() };
        judge(attempt, relay).exit.unwrap().status()
    };
    assert_eq!(exit_after(Exit::with_code(125)), 125);
    assert_eq!(exit_after(Exit::by_signal(Signal::KILL)), 0);
}
