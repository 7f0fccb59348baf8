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

/// Whether a service that needs a step may still run what the step made earlier. The service's generation began at
/// `started`, and the step was first run with its latest inputs at `rerun`.
pub(crate) fn outdates(rerun: SystemTime, started: SystemTime, service: &Tracked) -> bool {
    rerun > started && can_outdate(service)
}

/// Nothing tells a build from a migration, so both count, unless the service has said that no file matters to it.
pub(crate) fn can_outdate(service: &Tracked) -> bool {
    let needs_no_file = service.sources.as_ref().is_some_and(Vec::is_empty);
    !service.reloads && !needs_no_file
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
    fn a_rerun_outdates_an_older_service_unless_it_reloads_or_needs_no_file() {
        let at = |seconds| SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        let with_sources = |globs| Tracked { sources: Some(globs), ..Tracked::default() };
        for service in [Tracked::default(), with_sources(vec!["app.py".into()])] {
            assert_eq!([15, 20, 25].map(|started| outdates(at(20), at(started), &service)), [true, false, false]);
        }
        assert!(!outdates(at(20), at(15), &with_sources(Vec::new())));
        assert!(!outdates(at(20), at(15), &Tracked { reloads: true, ..Tracked::default() }));
    }

    #[test]
    fn a_step_runs_before_a_restart_unless_its_sources_show_that_it_need_not() {
        let done = Facts { success_stands: true, has_services: true, precedes_a_restart: true, ..Facts::default() };
        assert!(is_due(done) && !is_due(Facts { has_sources: true, ..done }));
    }
}
