//! Which processes an agent may end.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::RangeInclusive;

use tenure_core::api::caller::Caller;
use tenure_core::api::processes::{self, Origin, Owners};
use tenure_core::model::authority::Standing;
use tenure_core::model::error::Result;
use tenure_core::model::names::SessionName;
use tenure_core::model::process::Pid;
use tenure_sys::procfs;

use super::call_times;
use crate::agents::client_process;
use crate::agents::event::Event;

pub(super) struct Ownership<'a> {
    caller: &'a Caller,
    event: &'a Event,
    owners: Owners,
    /// The client and what is above it. They may belong to the session, but the agent must not end them.
    ancestors: HashSet<Pid>,
    /// The client runs in a workload, which then holds all that it starts.
    is_held: bool,
    conversation: Option<SessionName>,
    calls: OnceCell<Vec<RangeInclusive<u64>>>,
}

impl<'a> Ownership<'a> {
    pub fn of(caller: &'a Caller, event: &'a Event, conversation: Option<SessionName>) -> Result<Self> {
        let is_held = caller.actor.standing == Standing::Workload;
        let client = if is_held { None } else { client_process::find_client(event.client) };
        let ancestors = procfs::ancestors().iter().map(|stat| stat.identity.pid).collect();
        let owners = processes::owners(caller, client)?;
        Ok(Self { caller, event, owners, ancestors, is_held, conversation, calls: OnceCell::new() })
    }

    pub fn other_session(&self, pid: Pid) -> Option<&SessionName> {
        self.owners.others.get(&pid)
    }

    pub fn is_other_session(&self, session: &SessionName) -> bool {
        self.owners.others.values().any(|other| other == session)
    }

    pub fn is_own(&self, pid: Pid) -> bool {
        self.origin(pid) == Origin::Own
    }

    pub fn is_in_doubt(&self, pid: Pid) -> bool {
        matches!(self.origin(pid), Origin::Unsure(_))
    }

    /// [`Self::is_own`], or it is in doubt and began during one of the conversation's calls. That is enough for a kill
    /// that names the one process: otherwise an agent could not end a server that has written over its variables.
    pub fn may_be_own(&self, pid: Pid) -> bool {
        match self.origin(pid) {
            Origin::Own => true,
            Origin::Unsure(processes) => {
                let calls = self.calls.get_or_init(|| call_times::read(self.caller, self.event));
                // A person's server may fork during a call, as Redis does to save its data.
                let oldest = processes.iter().map(|process| process.start).min();
                oldest.is_some_and(|start| calls.iter().any(|call| call.contains(&start)))
            }
            // After `tenure run … &`, the PID that the agent has is that of the task's front.
            Origin::Foreign => self.owners.own_fronts.contains(&pid) && !self.ancestors.contains(&pid),
        }
    }

    fn is_protected(&self, pid: Pid) -> bool {
        let is_tenures = || procfs::stat(pid).is_some_and(|stat| processes::is_tenures(&stat));
        self.ancestors.contains(&pid)
            || self.other_session(pid).is_some()
            || self.owners.guards.contains(&pid)
            || is_tenures()
    }

    fn origin(&self, pid: Pid) -> Origin {
        if self.is_protected(pid) {
            return Origin::Foreign;
        }
        if self.owners.own.contains(&pid) {
            return Origin::Own;
        }
        let Some(conversation) = &self.conversation else { return Origin::Foreign };
        match processes::origin(pid, conversation, &self.ancestors) {
            Origin::Unsure(_) if self.is_held => Origin::Foreign,
            origin => origin,
        }
    }
}
