//! The rules of a worktree's one stack: who shares it, and who may stop a service of it.
//!
//! `docs/reference/worktrees.md` has them in words.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::names::{Name, SessionName};
use super::record::Record;
use super::time::Timestamp;

/// This label is on the services and steps of a worktree's stack, with the value [`WORKTREE`].
pub(crate) const SCOPE_LABEL: &str = "tenure.scope";
pub(crate) const WORKTREE: &str = "worktree";

/// A use that would add less than this to a lease, or less than a tenth of its term, leaves it alone.
const LEAST_EXTENSION: Duration = Duration::from_secs(60);

pub(crate) fn is_of_worktree_stack(record: &Record) -> bool {
    record.labels.get(SCOPE_LABEL).is_some_and(|scope| scope == WORKTREE)
}

/// What is known of a caller that asks for the services of a file with `scope = "worktree"`.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Asker {
    /// It is a person in that worktree, or its session descends from the worktree's or has started the stack before.
    pub is_member: bool,
    /// Its session descends from that of another folder, so it is a person's agent that has come from there.
    pub is_visiting_agent: bool,
    /// Its own session runs services of this file already.
    pub has_own_stack: bool,
    pub stack_is_live: bool,
}

/// Whether the caller gets the worktree's stack. If not, it gets one of its own.
pub(crate) fn shares(asker: Asker) -> bool {
    if asker.has_own_stack {
        return false;
    }
    asker.is_member || (asker.is_visiting_agent && !asker.stack_is_live)
}

/// The session that asked for a service's first generation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Starter {
    pub session: SessionName,
    /// It was behind a fence, which the service can't leave.
    pub was_fenced: bool,
}

/// The latest start or restart of a service that somebody asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub by: SessionName,
    pub at: Timestamp,
    pub is_restart: bool,
}

/// Why a session that is no person may not stop a service of the stack. `None` if it may.
pub(crate) fn objection_to_stop(start: &Start, is_own_start: bool, used_by: Option<&str>) -> Option<String> {
    match used_by {
        _ if !is_own_start => {
            Some(format!("you did not {} it", if start.is_restart { "last restart" } else { "start" }))
        }
        Some(other) => Some(format!("{other} has used it since you started it")),
        None => None,
    }
}

/// That a session has used an entry of a worktree's stack.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Use {
    pub stack: SessionName,
    pub name: Name,
    /// The key of the entry's place.
    pub place: String,
    pub since: Timestamp,
}

impl Use {
    /// Whether the record belongs in the report of that session, which has ended at `until` if that is given.
    pub fn covers(&self, record: &Record, until: Option<Timestamp>) -> bool {
        let is_of_entry = record.session == self.stack
            && record.name.as_ref() == Some(&self.name)
            && record.place.as_ref().is_some_and(|place| place.key() == self.place);
        let is_in_time = match record.ended {
            Some(ended) => ended >= self.since && until.is_none_or(|until| ended <= until),
            None => until.is_none(),
        };
        is_of_entry && is_in_time && is_of_worktree_stack(record)
    }
}

/// Whether a use should start the term of a lease again. It never shortens one.
pub(crate) fn is_worth_extending(left: Duration, ttl: Duration) -> bool {
    left + LEAST_EXTENSION.min(ttl / 10) < ttl
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::place::Place;
    use crate::model::record::Outcome;

    #[test]
    fn a_visitor_may_start_the_stack_but_not_join_a_live_one() {
        let visitor = Asker { is_visiting_agent: true, ..Asker::default() };
        assert!(shares(visitor) && !shares(Asker { stack_is_live: true, ..visitor }));
        assert!(shares(Asker { is_member: true, stack_is_live: true, ..visitor }));
        assert!(!shares(Asker::default()), "a job");
    }

    #[test]
    fn a_session_keeps_the_stack_that_it_has() {
        assert!(!shares(Asker { is_member: true, has_own_stack: true, ..Asker::default() }));
    }

    #[test]
    fn only_the_starter_may_stop_and_only_until_another_has_used_it() {
        let start = Start { by: "a".parse().unwrap(), at: Timestamp::now(), is_restart: false };
        assert_eq!(objection_to_stop(&start, true, None), None);
        assert!(objection_to_stop(&start, false, None).is_some());
        assert!(objection_to_stop(&start, true, Some("b")).is_some());
    }

    #[test]
    fn a_use_covers_its_entry_from_then_until_the_session_ends() {
        let (place, noon, hour) = (Place::unseen("/shop"), Timestamp::now(), Duration::from_secs(3600));
        let mut record = Record::sample("shop", Outcome::Failed);
        (record.name, record.place) = (Some("db".parse().unwrap()), Some(place.clone()));
        record.labels.insert(SCOPE_LABEL.into(), WORKTREE.into());
        let used = Use { stack: record.session.clone(), name: "db".parse().unwrap(), place: place.key(), since: noon };
        let ended_at = |ended| Record { ended, ..record.clone() };

        assert!(used.covers(&ended_at(None), None) && used.covers(&ended_at(Some(noon.plus(hour))), None));
        assert!(!used.covers(&ended_at(Some(noon.minus(hour))), None));
        assert!(
            !used.covers(&ended_at(Some(noon.plus(hour))), Some(noon)) && !used.covers(&ended_at(None), Some(noon))
        );
        assert!(!Use { name: "web".parse().unwrap(), ..used.clone() }.covers(&ended_at(None), None));
        assert!(!Use { place: Place::unseen("/other").key(), ..used }.covers(&ended_at(None), None));
    }

    #[test]
    fn a_use_never_shortens_a_lease() {
        let hours = |count: u64| Duration::from_secs(count * 3600);
        assert!(is_worth_extending(hours(7), hours(8)));
        assert!(!is_worth_extending(hours(24), hours(8)));
        assert!(!is_worth_extending(hours(8) - Duration::from_secs(1), hours(8)));
    }
}
