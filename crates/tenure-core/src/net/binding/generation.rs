//! Whether the generation that a run is bound to is still up and healthy.

use std::io;
use std::time::Duration;

use super::Binding;
use crate::model::attribution::Objection;
use crate::model::names::Id;
use crate::net::presence;
use crate::store::Store;
use crate::store::mailbox::{Address, Reply, Request};

const KEEPER_TIMEOUT: Duration = Duration::from_secs(2);

impl Binding {
    /// Objects if the service has become unhealthy, even if it has recovered since, or has never passed its test.
    /// [`check_lease`] deals with a state that can't be read.
    pub(super) fn check_health(&self, store: &Store) -> Option<Objection> {
        let now = store.entry(&self.id).ok()??.live.monitoring;
        if now.times_unhealthy > self.times_unhealthy {
            Some(Objection::rejected("it was unhealthy during the run"))
        } else if now.awaits_health {
            Some(Objection::unknown("it has not passed its health test yet"))
        } else {
            None
        }
    }

    /// With no socket to show that the generation lives, its state file is not enough: on a full
    /// disk the keeper can't write down that it has ended.
    pub(super) fn ask_keeper(&self, store: &Store) -> Option<Objection> {
        let keeper = Address { id: self.id.clone(), session: self.attribution.session.clone() };
        judge_answer(store.ask(&keeper, Request::AwaitReady, Some(KEEPER_TIMEOUT)))
    }
}

fn judge_answer(answer: io::Result<Option<Reply>>) -> Option<Objection> {
    match answer {
        Ok(Some(Reply::Done)) => None,
        Ok(_) => Some(Objection::rejected("it has ended, or is being stopped")),
        Err(error) => match error.kind() {
            // A sandbox that can't write to the state folder can't ask, and has only the file to go by.
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => None,
            io::ErrorKind::TimedOut => Some(Objection::unknown(error)),
            _ => Some(Objection::unknown(format_args!("its keeper can't be asked whether it still runs: {error}"))),
        },
    }
}

/// Objects unless the generation with this marker is still up.
pub(crate) fn check_lease(store: &Store, service: &Id, marker: &str) -> Option<Objection> {
    let live = match store.entry(service) {
        Ok(Some(entry)) if entry.guarded && !entry.damaged => entry.live,
        Ok(Some(_)) => return Some(Objection::unknown("its state is damaged, or its guards are gone")),
        Ok(None) => return Some(Objection::rejected("it has ended")),
        Err(error) => return Some(Objection::unknown(error)),
    };
    let lease = live.record.lease.unwrap_or_default();
    if lease.marker != marker {
        Some(Objection::rejected(format_args!("it was restarted, and is now at generation {}", lease.generation)))
    } else if !live.ready {
        Some(Objection::rejected("it has ended, or is being stopped"))
    } else {
        None
    }
}

/// A service lives while any of its processes does. If its command has failed, only a listener shows that what is left
/// still does the work.
pub(super) fn check_command(store: &Store, service: &Id) -> Option<Objection> {
    let live = match store.entry(service) {
        Ok(entry) => entry?.live,
        Err(error) => return Some(Objection::unknown(error)),
    };
    let exit = live.failed_command?;
    if presence::of(store, &live).address().is_some() {
        return None;
    }
    Some(Objection::rejected(format_args!("its command has failed ({exit}), and only what it started is left")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::attribution::Acceptance;

    #[test]
    fn only_a_sandbox_excuses_a_keeper_that_cannot_be_asked() {
        let verdict = |kind: io::ErrorKind| judge_answer(Err(kind.into())).map(|objection| objection.verdict);
        for kind in [io::ErrorKind::PermissionDenied, io::ErrorKind::ReadOnlyFilesystem] {
            assert_eq!(verdict(kind), None, "{kind}");
        }
        for kind in [io::ErrorKind::TimedOut, io::ErrorKind::StorageFull, io::ErrorKind::Other] {
            assert_eq!(verdict(kind), Some(Acceptance::Unknown), "{kind}");
        }
    }
}
