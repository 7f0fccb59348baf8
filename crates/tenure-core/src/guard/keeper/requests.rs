//! How a keeper answers a request. The same rules hold for its workload and for each program that it has kept.

use std::time::Duration;

use tenure_sys::process;

use crate::backend::walk::Member;
use crate::model::names::Id;
use crate::model::process::Identity;
use crate::model::signal::Signal;
use crate::model::verdict::Cause;
use crate::net::owner;
use crate::store::mailbox::{Reply, Request};
use crate::wire::Version;

/// What a request is addressed to, and how that stands.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Addressee {
    /// It waits for its slot.
    Queued,
    /// With `is_running`, teardown has not begun.
    Task {
        is_running: bool,
    },
    /// With `is_ending`, no generation follows the current one.
    Service {
        is_running: bool,
        is_ending: bool,
        is_ready: bool,
    },
    Kept {
        is_ending: bool,
    },
}

/// What the keeper is to do about a request.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Reply(Reply),
    /// The sender takes the workload's end for the answer.
    Stop {
        cause: Cause,
        within: Option<Duration>,
    },
    Spare {
        lease: Id,
        guards: Vec<Identity>,
    },
    Renew {
        ttl: Option<Duration>,
    },
    /// The answer comes once the service is ready.
    AwaitReady {
        restart_first: bool,
    },
    FindHolders {
        inodes: Vec<u64>,
    },
    Signal {
        targets: Vec<Identity>,
        signals: Vec<Signal>,
    },
}

/// `request` is `None` if this release does not know it.
pub(super) fn decide(request: Option<Request>, addressee: Addressee) -> Action {
    use Addressee::{Kept, Queued, Service, Task};
    let refuse = |why: &str| Action::Reply(Reply::Refused(why.into()));
    let Some(request) = request else {
        let Version(version) = Version::CURRENT;
        return refuse(&format!(
            "its keeper (protocol {version}) is too old for this request; stop it and start it again"
        ));
    };
    match (request, addressee) {
        (Request::Stop { within }, _) => Action::Stop { cause: Cause::Stopped, within },
        (Request::Abandon { within }, _) => Action::Stop { cause: Cause::CallerLost, within },
        (Request::Holders { inodes }, _) => Action::FindHolders { inodes },
        (_, Queued) => refuse("it is still waiting for its slot"),
        (Request::Signal { targets, signals }, _) => Action::Signal { targets, signals },

        (Request::Lease { binding: true, .. }, Task { is_running: false } | Service { is_running: false, .. })
        | (Request::Lease { .. } | Request::Renew { .. }, Kept { is_ending: true }) => Action::Reply(Reply::Ending),
        (Request::Lease { id, guards, .. }, _) => Action::Spare { lease: id, guards },

        (Request::Renew { .. } | Request::Restart | Request::AwaitReady, Task { .. }) => {
            refuse("it is a task, not a service")
        }
        (Request::Renew { .. } | Request::Restart | Request::AwaitReady, Service { is_ending: true, .. })
        | (Request::AwaitReady, Kept { is_ending: true }) => Action::Reply(Reply::Ending),
        (Request::Renew { ttl }, _) => Action::Renew { ttl },
        (Request::Restart, Kept { .. }) => refuse("it was kept from a task, and Tenure does not know how to start it"),
        (Request::Restart, Service { .. }) => Action::AwaitReady { restart_first: true },
        (Request::AwaitReady, Kept { .. } | Service { is_ready: true, .. }) => Action::Reply(Reply::Done),
        (Request::AwaitReady, Service { .. }) => Action::AwaitReady { restart_first: false },
    }
}

pub(super) fn find_holders(members: &[Member], inodes: &[u64]) -> Reply {
    let owner::Holdings { found, hidden } = owner::search(members, inodes);
    Reply::Holders { found, hidden }
}

/// A target that is no member is left alone.
pub(super) fn signal_members(members: &[Member], targets: &[Identity], signals: &[Signal]) -> Reply {
    for target in targets {
        let is_member = members.iter().any(|member| member.pid() == target.pid);
        if is_member && let Err(error) = process::signal(*target, signals) {
            return Reply::Refused(error.to_string());
        }
    }
    Reply::Done
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOPPING: Addressee = Addressee::Service { is_running: false, is_ending: true, is_ready: false };
    const ALL: [Addressee; 4] =
        [Addressee::Queued, Addressee::Task { is_running: true }, STOPPING, Addressee::Kept { is_ending: false }];

    #[test]
    fn a_stop_is_always_taken_and_an_unknown_request_is_always_answered() {
        for addressee in ALL {
            let stop = Action::Stop { cause: Cause::Stopped, within: None };
            assert_eq!(decide(Some(Request::Stop { within: None }), addressee), stop);
            assert!(matches!(decide(None, addressee), Action::Reply(Reply::Refused(_))));
        }
    }

    #[test]
    fn no_lease_is_granted_once_teardown_has_begun() {
        let is_granted = |binding, addressee| {
            let request = Request::Lease { id: Id::from_random(1), guards: Vec::new(), binding };
            matches!(decide(Some(request), addressee), Action::Spare { .. })
        };
        assert_eq!(ALL.map(|addressee| is_granted(true, addressee)), [false, true, false, true]);
        assert!(!is_granted(true, Addressee::Task { is_running: false }));
        assert!(is_granted(false, STOPPING), "a service that is further in has the right to outlive it");
    }
}
