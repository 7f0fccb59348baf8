//! The part of the loop that deals with a ready generation's health. A helper does the testing, since that blocks.

use tenure_sys::log::LogFailure;

use super::Keeper;
use crate::guard::keeper::helper::Helper;
use crate::guard::keeper::machine::Event;
use crate::model::monitoring::WAS_UNHEALTHY;
use crate::model::record::Health;
use crate::model::spec::{Ready, Restart};
use crate::model::verdict::Cause;
use crate::net::health::{self, Finding};
use crate::role::Role;
use crate::wire;

/// How many helpers one generation gets, if they keep being killed.
const MAX_HELPERS: u32 = 5;

pub(super) struct HealthTest {
    pub helper: Helper<Finding>,
    /// How many helpers the generation has had, with this one.
    helpers: u32,
}

impl Keeper<'_> {
    /// For a generation that is ready. `earlier` counts the helpers that it has had.
    pub(super) fn start_health_test(&mut self, earlier: u32) {
        let spec = self.service_spec().filter(|spec| spec.health.is_some());
        let (Some(spec), Some(store)) = (spec.cloned(), self.tree.store.clone()) else { return };
        let probes = self.attempts.probe_runner(&self.recorder.state.live);
        if matches!(spec.health, Some(Ready::Command(_))) && probes.is_loose() {
            self.recorder.state.live.has_loose_probe = true;
            self.recorder.state.save();
        }
        let live = self.recorder.state.live.clone();
        let started = Helper::start(Role::Health, &mut self.tree, move |findings| {
            health::monitor(&store, &spec, &live, &probes, &|finding| {
                wire::send(findings, &finding).log_failure();
            });
        });
        match started {
            Ok(helper) => {
                self.publish_helper(helper.pid);
                self.health = Some(HealthTest { helper, helpers: earlier + 1 });
            }
            Err(error) => self.give_up_health_test(&format!("its health is not tested: {error}")),
        }
    }

    /// With no result to come, no run against this generation is accepted.
    fn give_up_health_test(&mut self, why: &str) {
        self.note(why);
        self.recorder.state.live.monitoring.awaits_health = true;
        self.recorder.state.save();
    }

    /// An unhealthy generation stays so on record, since nothing has shown otherwise.
    pub(super) fn end_health_test(&mut self) {
        let Some(test) = self.health.take() else { return };
        self.end_published_helper(test.helper.pid);
        self.on_health_finding(Finding::Unknown);
    }

    /// For when the helper has written or gone.
    pub(super) fn take_health_findings(&mut self) {
        let Some(test) = &mut self.health else { return };
        let Some(findings) = test.helper.receive() else {
            let helpers = test.helpers;
            self.end_health_test();
            if helpers < MAX_HELPERS {
                return self.start_health_test(helpers);
            }
            return self
                .give_up_health_test("its health is no longer tested, because the helper for that keeps being killed");
        };
        for finding in findings {
            // An earlier finding may have ended the generation.
            if self.health.is_some() {
                self.recorder.state.live.monitoring.awaits_health = false;
                self.on_health_finding(finding);
            }
        }
    }

    fn on_health_finding(&mut self, finding: Finding) {
        let monitoring = &mut self.recorder.state.live.monitoring;
        match finding {
            Finding::Unknown if monitoring.unhealthy.is_some() => self.set_health(Some(Health::Unhealthy)),
            Finding::Unknown => self.set_health(None),
            Finding::Healthy => {
                monitoring.has_not_recovered = false;
                if monitoring.unhealthy.take().is_some() {
                    self.note("it is healthy again");
                }
                self.set_health(Some(Health::Healthy));
            }
            Finding::Unhealthy(how) => {
                monitoring.times_unhealthy += 1;
                monitoring.has_not_recovered = true;
                monitoring.unhealthy = Some(how.clone());
                self.note(&format!("it is unhealthy: {how}"));
                self.set_health(Some(Health::Unhealthy));
                if self.service_spec().is_some_and(|spec| spec.restart != Restart::Never) {
                    self.record_why_ended(format!("{WAS_UNHEALTHY}: {how}"));
                    self.feed(Event::Abort(Cause::Unhealthy));
                }
            }
        }
    }

    fn set_health(&mut self, health: Option<Health>) {
        if let Some(lease) = &mut self.recorder.state.live.record.lease {
            lease.health = health;
        }
        self.recorder.state.save();
    }
}
