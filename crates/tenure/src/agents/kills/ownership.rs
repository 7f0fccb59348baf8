//! Which processes an agent may end.

use std::collections::HashSet;

use tenure_core::api::caller::Caller;
use tenure_core::api::processes::{self, Mark, Owners};
use tenure_core::model::authority::Standing;
use tenure_core::model::error::Result;
use tenure_core::model::names::SessionName;
use tenure_core::model::process::{Identity, Pid};
use tenure_sys::procfs;

use crate::agents::client::Client;
use crate::agents::client_process;

pub(super) struct Ownership {
    owners: Owners,
    /// The client and what is above it. They may belong to the session, but the agent must not end them.
    ancestors: HashSet<Pid>,
    /// `None` if it runs in a workload, which then holds all that it starts.
    client: Option<Identity>,
    conversation: Option<SessionName>,
}

impl Ownership {
    pub fn of(caller: &Caller, client: Client, conversation: Option<SessionName>) -> Result<Self> {
        let is_held = caller.actor.standing == Standing::Workload;
        let client = if is_held { None } else { client_process::find_client(client) };
        let ancestors = procfs::ancestors().iter().map(|stat| stat.identity.pid).collect();
        Ok(Self { owners: processes::owners(caller, client)?, ancestors, client, conversation })
    }

    pub fn other_session(&self, pid: Pid) -> Option<&SessionName> {
        self.owners.others.get(&pid)
    }

    pub fn is_other_session(&self, session: &SessionName) -> bool {
        self.owners.others.values().any(|other| other == session)
    }

    pub fn is_own(&self, pid: Pid) -> bool {
        !self.is_protected(pid) && (self.owners.own.contains(&pid) || self.mark(pid) == Mark::Command)
    }

    /// [`Self::is_own`], or nothing tells whose it is and it is younger than the client. That is enough for a kill that
    /// names the one process: otherwise an agent could not end a server that has written over its variables.
    pub fn may_be_own(&self, pid: Pid) -> bool {
        let is_younger = |client: Identity| procfs::identity(pid).is_some_and(|it| it.start >= client.start);
        // After `tenure run … &`, the PID that the agent has is that of the task's front.
        let is_own_front = self.owners.own_fronts.contains(&pid) && !self.ancestors.contains(&pid);
        self.is_own(pid)
            || is_own_front
            || (!self.is_protected(pid) && self.client.is_some_and(is_younger) && self.mark(pid) == Mark::Missing)
    }

    fn is_protected(&self, pid: Pid) -> bool {
        let is_tenures = || procfs::stat(pid).is_some_and(|stat| processes::is_tenures(&stat));
        self.ancestors.contains(&pid)
            || self.other_session(pid).is_some()
            || self.owners.guards.contains(&pid)
            || is_tenures()
    }

    fn mark(&self, pid: Pid) -> Mark {
        match &self.conversation {
            Some(conversation) => processes::mark(pid, conversation, &self.ancestors),
            None => Mark::Foreign,
        }
    }
}
