//! The keeper's side of a container: its only child is the relay, which tells it the rest through the notes.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::process;
use tenure_sys::spawn::{Gated, Parent, Program};

use super::channel::RelayConfig;
use super::engine::Engine;
use super::notes::{ContainerStatus, Notes};
use super::removal;
use crate::backend::container::{notes, relay};
use crate::backend::leftovers::recordable;
use crate::backend::trial::{Check, Trial};
use crate::backend::walk::{Member, Skip};
use crate::backend::{AttemptEnd, Backend, Command, Driver, News, Recovery, Remaining, Wake, cgroup, subreaper};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::process::Pid;
use crate::model::record::{BackendName, Cleanup, CleanupState, ContainerInfo, Exit, Usage};
use crate::model::spec::Spec;
use crate::model::verdict::Shortage;
use crate::net::private::Host;
use crate::plan::Plan;
use crate::role::Role;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

const TRIAL_TIMEOUT: Duration = Duration::from_secs(20);

pub(in crate::backend) struct DockerDriver;

impl Driver for DockerDriver {
    fn accepts(&self, spec: &Spec) -> Result<bool> {
        if spec.container.is_none() && spec.backend == Some(BackendName::Docker) {
            return Err(Error::usage("the docker back end needs --image"));
        }
        Ok(spec.container.is_some())
    }

    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
        subreaper::adopt_orphans()?;
        cgroup::publish_outside_tasks(plan, state)?;
        let notes = Notes::of(state.published_in(), &plan.id);
        let notifier = notes.create().cannot("make a folder for the container's state")?;
        state.live.record.containment.backend = BackendName::Docker;
        let network = plan.network.as_ref().zip(state.published_in());
        let host = network.map(|(membership, store)| Host::Beyond(store.network_folder(&membership.network)));
        Ok(Box::new(Docker { notes, host, notifier, attempt: 0, is_tested: false }))
    }

    fn try_out(&self, _: Option<&Store>) -> Trial {
        let fix = "run Docker, or `systemctl --user enable --now podman.socket`; only --image and `compose` services need one";
        Trial { checks: vec![Check::new("docker", try_engine(), fix)], takes_plain_run: None }
    }

    /// The relay has died with the keeper. Without proof the notes stay, so that `sweep` can try again.
    fn recover(&self, store: &Store, live: &Live, _: &[Pid]) -> Recovery {
        if live.record.containment.backend != BackendName::Docker {
            return Recovery::NoEvidence;
        }
        let is_removed = removal::release(&Notes::of(Some(store), &live.record.id)).log_failure().is_some();
        Recovery::Done(Cleanup { state: CleanupState::Clean, ..Cleanup::default() }.proven_if(is_removed))
    }

    fn time_to_release(&self, live: &Live) -> Duration {
        let is_own = live.record.containment.backend == BackendName::Docker;
        if is_own { 2 * removal::REMOVAL_TIMEOUT } else { Duration::ZERO }
    }

    fn tidy(&self, store: &Store, _: &[Id], is_sweep: bool) -> Vec<Error> {
        if is_sweep { removal::release_noted(store) } else { Vec::new() }
    }
}

fn try_engine() -> io::Result<String> {
    let engine = Engine::locate().map_err(io::Error::other)?.with_timeout(TRIAL_TIMEOUT);
    if !engine.socket.exists() {
        return Err(io::Error::other(format!("there is no engine's socket at {}", engine.socket.display())));
    }
    Ok(format!("{} answers at {}", engine.name_and_version()?, engine.socket.display()))
}

struct Docker {
    notes: Notes,
    host: Option<Host>,
    /// The relay writes to this when the command has started, when `post_start` is done, and when the command has ended.
    notifier: File,
    attempt: u32,
    /// The keeper has been told that this attempt's readiness test may begin.
    is_tested: bool,
}

impl Docker {
    /// What the relay has noted of this attempt.
    fn container_status(&self) -> Option<ContainerStatus> {
        self.notes.read().log_failure().filter(|status| status.attempt == self.attempt)
    }
}

/// Puts the container on record. Returns whether it is new there.
fn record_container(status: &ContainerStatus, live: &mut Live) -> bool {
    let Some(running) = &status.running else { return false };
    if status.running == live.container {
        return false;
    }
    let containment = &mut live.record.containment;
    containment.container = Some(ContainerInfo { id: running.id.clone(), image: status.image.clone() });
    containment.limits = status.limits;
    for cap in &status.unenforced {
        if !containment.unenforced.contains(cap) {
            containment.unenforced.push(cap.clone());
        }
    }
    if !status.own_command.is_empty() {
        live.record.command = recordable(status.own_command.clone(), live.record.arguments_omitted);
    }
    live.grace = status.grace.unwrap_or(live.grace);
    live.container = Some(running.clone());
    true
}

impl Backend for Docker {
    fn take_charge(&mut self, _: &mut Live) -> Result<()> {
        subreaper::adopt_orphans()
    }

    fn program(&self, plan: &Plan, command: Command) -> Result<Program> {
        let config = RelayConfig {
            keeper: process::own_pid(),
            notes: self.notes.clone(),
            session: plan.session.clone(),
            place: plan.place.clone(),
            spec: Spec { command: Vec::new(), ..plan.spec.clone() },
            host: self.host.clone(),
            outer_limits: plan.outer_limits(),
            needs: plan.needs.clone(),
        };
        relay::program(Role::ContainerRelay, &config, plan, command)
    }

    fn spawn(&mut self, program: &Program, parent: Parent) -> io::Result<Gated> {
        program.spawn(parent, None)
    }

    /// The command starts only once the engine has made the container, which may mean pulling an image.
    fn begin_attempt(&mut self, attempt: u32) -> News {
        (self.attempt, self.is_tested) = (attempt, false);
        News::NONE
    }

    fn end_attempt(&mut self, relay: Exit, live: &mut Live) -> AttemptEnd {
        let Some(status) = self.container_status() else {
            return AttemptEnd::of(relay);
        };
        record_container(&status, live);
        live.container = None;
        let exit = match status.refusal {
            Some(refusal) => Err(refusal),
            None => Ok(status.exit.unwrap_or(relay)),
        };
        AttemptEnd { exit, ended: status.leftovers, ..AttemptEnd::of(relay) }
    }

    fn event_source(&self) -> Option<BorrowedFd<'_>> {
        Some(self.notifier.as_fd())
    }

    fn poll(&mut self, wake: Wake, state: &mut WorkloadState) -> News {
        if !wake.by_source {
            return News::NONE;
        }
        notes::take_notices(&self.notifier);
        let Some(status) = self.container_status() else { return News::NONE };
        let relay_is_running = state.live.record.attempts.last().is_some_and(|attempt| attempt.ended.is_none());
        if status.running.is_none() || !relay_is_running {
            return News::NONE;
        }
        let has_started = record_container(&status, &mut state.live);
        if has_started {
            state.save();
        }
        let may_be_tested = !status.is_in_post_start && !std::mem::replace(&mut self.is_tested, true);
        let is_winding_up = !has_started && status.exit.is_some();
        News { has_started, may_be_tested, is_winding_up, grace: status.grace, ..News::NONE }
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        subreaper::members(skip)
    }

    fn children(&self) -> Vec<Pid> {
        subreaper::children()
    }

    /// The container ends with the relay. [`Self::release`] proves that.
    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        subreaper::is_empty(skip)
    }

    fn shortage(&self) -> Shortage {
        Shortage { memory: self.container_status().is_some_and(|status| status.out_of_memory), pids: false }
    }

    fn usage(&self) -> Usage {
        self.notes.read().unwrap_or_default().usage
    }

    fn release(&mut self, remaining: Remaining, _: &mut Cleanup) -> Result<()> {
        if remaining == Remaining::Survivors {
            return Err(Error::unknown("the relay could not be ended, so its container is left for `tenure sweep`"));
        }
        removal::release(&self.notes).cannot("remove the container")
    }
}
