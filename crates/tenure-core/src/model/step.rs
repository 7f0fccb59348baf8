//! Whether a one-shot step has to run again, and what that means for the services that need it.

use std::time::SystemTime;

use super::origin::Tracked;

/// What is known when a step's turn has come, and all that it needs is up.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Facts {
    /// The caller gave its name.
    pub is_named: bool,
    /// The caller is `with`, which runs a step only for a reason that it can see.
    pub is_for_with: bool,
    /// It is `with --fresh`.
    pub must_be_fresh: bool,
    pub has_sources: bool,
    /// It has no sources, and the worktree has changed since its last run.
    pub is_behind: bool,
    /// A service comes before or after it.
    pub has_services: bool,
    /// A service that needs it is not live, and is about to be started.
    pub precedes_a_start: bool,
    /// A service that may run what it makes is stale, and is about to be restarted.
    pub precedes_a_restart: bool,
    /// This call has started, restarted or run something that it needs.
    pub follows_a_start: bool,
    /// Its last run succeeded with the definition and sources that it has now, and nothing that it
    /// needs has started since.
    pub success_stands: bool,
}

pub(crate) fn is_due(facts: Facts) -> bool {
    if facts.is_named || facts.precedes_a_start || facts.follows_a_start {
        return true;
    }
    if facts.has_sources {
        return !facts.success_stands;
    }
    // Nothing says what it reads, so it may be the build that brings the change to the service.
    if facts.precedes_a_restart || (facts.is_behind && facts.must_be_fresh) {
        return true;
    }
    if facts.is_for_with {
        return facts.must_be_fresh && !facts.success_stands;
    }
    !(facts.success_stands && facts.has_services)
}

/// When a step was first run with the inputs that it last had.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rerun {
    pub since: SystemTime,
    /// When its sources were last written before that, if they were the reason for it.
    pub due_from: Option<SystemTime>,
}

/// Whether a service that needs the step, and whose generation began at `started`, may run what the step made earlier.
pub(crate) fn outdates(rerun: Rerun, started: SystemTime, service: &Tracked) -> bool {
    if rerun.since <= started || service.reloads {
        return false;
    }
    // A new migration is no reason to restart a service that has said what it is made from. But if the edit came
    // before its start, it may have taken the edited sources for its own while it ran the old build.
    service.sources.is_none() || rerun.due_from.is_none_or(|edited| edited <= started)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_success_stands_until_a_service_around_the_step_starts() {
        let done = Facts { success_stands: true, has_services: true, ..Facts::default() };
        assert!(!is_due(done));
        assert!(is_due(Facts { is_named: true, ..done }) && is_due(Facts { success_stands: false, ..done }));
        assert!(is_due(Facts { precedes_a_start: true, ..done }) && is_due(Facts { follows_a_start: true, ..done }));
    }

    #[test]
    fn a_step_that_stands_alone_runs_each_time_unless_it_has_sources() {
        let alone = Facts { success_stands: true, ..Facts::default() };
        assert!(is_due(alone) && !is_due(Facts { has_sources: true, ..alone }));
    }

    #[test]
    fn with_runs_a_step_of_a_live_stack_only_for_its_sources_or_if_asked() {
        let doubtful = Facts { is_for_with: true, has_services: true, ..Facts::default() };
        assert!(!is_due(doubtful) && is_due(Facts { has_sources: true, ..doubtful }));
        assert!(is_due(Facts { must_be_fresh: true, ..doubtful }));
    }

    #[test]
    fn a_rerun_outdates_a_service_with_sources_only_if_that_started_while_the_step_was_due() {
        let at = |seconds| SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        let rerun = Rerun { since: at(20), due_from: Some(at(10)) };
        let (neither, declared) = (Tracked::default(), Tracked { sources: Some(Vec::new()), ..Tracked::default() });
        assert_eq!([5, 15, 25].map(|started| outdates(rerun, at(started), &neither)), [true, true, false]);
        assert_eq!([5, 15, 25].map(|started| outdates(rerun, at(started), &declared)), [false, true, false]);
        assert!(outdates(Rerun { due_from: None, ..rerun }, at(5), &declared));
        assert!(!outdates(rerun, at(15), &Tracked { reloads: true, ..neither }));
    }

    #[test]
    fn a_step_runs_before_a_restart_unless_its_sources_show_that_it_need_not() {
        let done = Facts { success_stands: true, has_services: true, precedes_a_restart: true, ..Facts::default() };
        assert!(is_due(done) && !is_due(Facts { has_sources: true, ..done }));
    }
}
