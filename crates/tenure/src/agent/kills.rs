//! Whether a kill would reach outside the caller's session, as things stand now.

use std::collections::HashSet;

use super::aim::Aim;
use crate::contain::walk;
use crate::model::conversation;
use crate::model::names::SessionName;
use crate::model::process::{Identity, Pid};
use crate::model::text::{clip, printable};
use crate::net::owner;
use crate::ops::caller::Caller;
use crate::ops::port::{self, Owner};
use crate::store::live::Entry;
use crate::sys::procfs;

const STOP_YOUR_OWN: &str = "To stop something of your own, use `tenure stop NAME` (`tenure ps` lists them), \
                             `tenure port PORT --release`, or `kill` with the PID that you started.";

/// Why the kill should not run, and what to do instead. `client` is given where the client runs
/// outside any workload, so that only ancestry and environment tell what its commands started.
pub(super) fn objection(caller: &Caller, client: Option<Identity>, aims: &[Aim]) -> Option<String> {
    // Without the state folder nothing is known to be foreign, and a fault of ours must block nothing.
    let entries = caller.store().and_then(|store| store.entries()).ok()?;
    let census = Census::take(caller, client, &entries);
    let why = aims.iter().find_map(|aim| match aim {
        Aim::Port(port) => census.on_port(*port),
        Aim::Matching { pattern, whole_line } => census.matching(pattern, *whole_line),
        // A bare number may be one that the user gave. Only another session's is surely a mistake.
        Aim::Pid(pid) => census.other_session(*pid).map(|_| census.objection_to(*pid)),
        Aim::Anyone => Some(format!("it picks what to kill from all processes on this machine. {STOP_YOUR_OWN}")),
    })?;
    Some(format!("Tenure did not let this command run: {}", printable(&why)))
}

struct Census<'a> {
    caller: &'a Caller,
    own: HashSet<Pid>,
    others: Vec<(Pid, &'a SessionName)>,
    /// The hook, the client and what they run under. They are of the session, and not for the agent to end.
    above: HashSet<Pid>,
}

impl<'a> Census<'a> {
    fn take(caller: &'a Caller, client: Option<Identity>, entries: &'a [Entry]) -> Self {
        let guards: HashSet<Pid> =
            entries.iter().flat_map(|entry| entry.live.guards()).map(|guard| guard.pid).collect();
        let below_client = client.iter().flat_map(|client| walk::from_root(*client, &mut |pid| guards.contains(&pid)));
        let mut census = Self {
            caller,
            own: below_client.map(|member| member.pid()).collect(),
            others: Vec::new(),
            above: procfs::ancestors().iter().map(|stat| stat.identity.pid).chain(guards.iter().copied()).collect(),
        };
        for live in entries.iter().map(|entry| &entry.live) {
            let members = owner::members_of(live, entries).into_iter().flatten().map(|member| member.pid());
            match caller.authorise("", &live.record.session) {
                Ok(()) => census.own.extend(members),
                Err(_) => census.others.extend(members.map(|pid| (pid, &live.record.session))),
            }
        }
        census
    }

    fn other_session(&self, pid: Pid) -> Option<&SessionName> {
        self.others.iter().find(|(member, _)| *member == pid).map(|(_, session)| *session)
    }

    fn is_own(&self, pid: Pid) -> bool {
        // An orphan of the conversation has left the client's tree, but still has its id.
        let carries_id = || {
            let environment = procfs::environment(pid);
            let read = |_: &str, variable: &str| {
                environment.iter().find_map(|pair| pair.strip_prefix(variable)?.strip_prefix('=').map(String::from))
            };
            conversation::session(read).as_ref() == Some(self.caller.scope())
        };
        !self.above.contains(&pid) && self.other_session(pid).is_none() && (self.own.contains(&pid) || carries_id())
    }

    fn on_port(&self, port: u16) -> Option<String> {
        let state = port::inspect(self.caller, port);
        let foreign = state.listeners.iter().find(|listener| match listener.owner {
            Owner::Mine => false,
            Owner::Unmanaged => !listener.stranger().is_some_and(|pid| self.is_own(pid)),
            Owner::Other | Owner::Unknown => true,
        })?;
        Some(format!(
            "port {port} is held by {}, and is not yours. Leave it running, and start your server on a free port: \
             `tenure serve NAME -- COMMAND`. `tenure port {port} --release` frees a port only if it is yours.",
            foreign.holder(true)
        ))
    }

    fn matching(&self, pattern: &str, whole_line: bool) -> Option<String> {
        let pattern = regex_lite::Regex::new(pattern).ok()?;
        let matches = |pid: Pid| {
            let arguments = if whole_line { procfs::arguments(pid).join(" ") } else { String::new() };
            let is_live = |stat: &procfs::Stat| !stat.dying;
            match arguments.is_empty() {
                true => procfs::stat(pid).filter(is_live).is_some_and(|stat| pattern.is_match(&stat.name)),
                false => pattern.is_match(&arguments),
            }
        };
        // The hook and its shell will be gone by then.
        let is_hook = |pid: Pid| super::watcher::runs_hook(&procfs::arguments(pid));
        let foreign =
            procfs::all_pids().into_iter().find(|pid| matches(*pid) && !self.is_own(*pid) && !is_hook(*pid))?;
        Some(self.objection_to(foreign))
    }

    fn objection_to(&self, pid: Pid) -> String {
        let whose = match self.other_session(pid) {
            Some(session) => format!("belongs to session {session}"),
            None => "you did not start".into(),
        };
        // Only the name: another's arguments may hold secrets, and this text goes to a model.
        let name = procfs::stat(pid).map(|stat| stat.name).unwrap_or_default();
        format!("it would kill `{}` (pid {pid}), which {whose}. {STOP_YOUR_OWN}", clip(&name, 40))
    }
}
