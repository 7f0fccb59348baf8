//! A workload in a container. Two more runs of this program carry the command there:
//!
//! ```text
//! front ── keeper ── pilot ┄┄ socket ┄┄ init ── command ── descendants …
//!                          (the engine starts init as the container's first process)
//! ```
//!
//! The keeper treats the pilot as the command. Each of the two ends when the one before it does.

mod fittings;
mod init;
mod launch;
mod pilot;
mod streams;
mod wire;

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::process::{self, Alone};
use tenure_sys::{fd, startup};

use super::Plan;
use super::ledger::recordable;
use super::machine::Event;
use super::watch::Keeper;
use crate::backend::docker::notes::{Account, Notes};
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Result};
use crate::model::names::SessionName;
use crate::model::place::Place;
use crate::model::process::Pid;
use crate::model::record::{ContainerInfo, Exit};
use crate::model::spec::Spec;
use crate::model::verdict::Refusal;

/// Holds the pilot's [`Brief`], or in a container the word [`INIT`].
const VARIABLE: &str = "TENURE_CONTAINER";
const INIT: &str = "init";
const PILOT: &str = "container-pilot";

/// What the keeper tells the pilot. The command comes as arguments, which have more room.
#[derive(Serialize, Deserialize)]
struct Brief {
    keeper: Pid,
    notes: Notes,
    session: SessionName,
    /// Where a service that `--network` names is looked for. `None` is the current folder's place.
    place: Option<Place>,
    spec: Spec,
    /// The engine puts a container outside the cgroups of the workloads around it, so it gets their caps.
    outer_limits: Limits,
}

/// The command line of the pilot, which the keeper runs in the command's place.
pub(super) fn pilot_command(plan: &Plan, notes: &Notes, alone: Alone) -> Result<Vec<OsString>> {
    let spec = Spec { command: Vec::new(), ..plan.spec.clone() };
    let outer_limits =
        plan.enclosing.iter().map(|it| it.record.containment.limits).fold(Limits::default(), Limits::tightest);
    let brief = Brief {
        keeper: process::own_pid(),
        notes: notes.clone(),
        session: plan.session.clone(),
        place: plan.place.clone(),
        spec,
        outer_limits,
    };
    alone.set_variable(VARIABLE, Some(serde_json::to_string(&brief).cannot("describe the container")?.as_ref()));
    // The id is only room for the title.
    let head = [startup::own_program().into(), PILOT.into(), plan.id.as_str().into()];
    Ok(head.into_iter().chain(plan.spec.command.iter().cloned()).collect())
}

/// Runs before `main`. Returns at once unless this process is to be a pilot or an init.
pub(super) fn take_over_if_launched() {
    let Some(value) = std::env::var_os(VARIABLE).filter(|_| !startup::is_privileged_exec()) else { return };
    // A readiness test, or what `docker exec` starts, has the variable too.
    if value == INIT && process::own_pid() == 1 {
        init::run()
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == PILOT) {
        match serde_json::from_slice(value.as_encoded_bytes()) {
            Ok(brief) => pilot::run(brief, std::env::args_os().skip(3).collect()),
            Err(_) => process::exit_now(125),
        }
    }
}

impl Keeper<'_, '_> {
    /// What the pilot has noted of this attempt.
    fn account(&self) -> Option<Account> {
        let (notes, _) = self.tree.container.pilot()?;
        notes.read().ok().filter(|account| account.attempt == self.machine.attempt())
    }

    /// The pilot rings when the command has started, and when it has ended.
    pub(super) fn answer_pilot(&mut self) {
        while let Some((_, bell)) = self.tree.container.pilot().filter(|(_, bell)| fd::is_ready(bell, Duration::ZERO))
            && rustix::io::read(bell, &mut [0; 16]).is_ok()
        {}
        let Some(account) = self.account().filter(|account| account.running.is_some() && self.tree.leader.is_some())
        else {
            return;
        };
        self.feed(Event::ClockStarts);
        if self.adopt(&account) {
            self.ledger.save();
            if self.machine.is_running() {
                self.await_readiness();
            }
        }
    }

    /// Puts the container on record. Returns whether it is new there.
    fn adopt(&mut self, account: &Account) -> bool {
        let live = &mut self.ledger.live;
        let Some(running) = account.running.as_ref().filter(|_| account.running != live.container) else {
            return false;
        };
        let containment = &mut live.record.containment;
        containment.container = Some(ContainerInfo { id: running.id.clone(), image: account.image.clone() });
        containment.limits = account.limits;
        let known = containment.unenforced.clone();
        containment.unenforced.extend(account.unenforced.iter().filter(|cap| !known.contains(cap)).cloned());
        if self.plan.spec.command.is_empty() {
            live.record.command = recordable(account.own_command.clone(), self.plan.spec.omit_arguments);
        }
        live.container = Some(running.clone());
        true
    }

    pub(super) fn container_lacked_memory(&self) -> bool {
        self.account().is_some_and(|account| account.out_of_memory)
    }

    /// How the command ended, given how the keeper's child did. They differ only for a pilot.
    pub(super) fn command_exit(&mut self, child: Exit) -> Result<Exit, Refusal> {
        let Some(account) = self.account() else { return Ok(child) };
        self.adopt(&account);
        self.ledger.live.container = None;
        self.tree.count_ended(account.leftovers);
        account.refusal.map_or(Ok(account.exit.unwrap_or(child)), Err)
    }
}
