//! Whether a kill would reach outside the caller's session, as things stand now.

use std::collections::HashSet;

use tenure_core::api::caller::Caller;
use tenure_core::api::port::{self, Owner};
use tenure_core::api::processes::{self, Owners};
use tenure_core::model::conversation;
use tenure_core::model::names::SessionName;
use tenure_core::model::process::{Identity, Pid};
use tenure_core::model::text::{clip, printable};
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use super::kill_targets::KillTarget;

const STOP_YOUR_OWN: &str = "To stop something of your own, use `tenure stop NAME` (`tenure ps` lists them), \
                             `tenure port PORT --release`, or `kill` with the PID that you started.";

/// Why the kill should not run, and what to do instead. `client` is given where the client runs
/// outside any workload, so that only ancestry and environment tell what its commands started.
pub(super) fn objection(caller: &Caller, client: Option<Identity>, targets: &[KillTarget]) -> Option<String> {
    // Without the state folder nothing is known to be foreign, and a fault of ours must block nothing.
    let owners = processes::owners(caller, client).log_failure()?;
    let mut protected = owners.guards.clone();
    protected.extend(procfs::ancestors().iter().map(|stat| stat.identity.pid));
    let check = KillCheck { caller, owners, protected };
    let why = targets.iter().find_map(|target| match target {
        KillTarget::Port(port) => check.on_port(*port),
        KillTarget::Matching { pattern, whole_line } => check.matching(pattern, *whole_line),
        // The user may have supplied a bare PID, so it is refused only if it belongs to another session.
        KillTarget::Pid(pid) if check.other_session(*pid).is_some() => Some(check.objection_to(*pid)),
        KillTarget::Pid(_) => None,
        KillTarget::AnyProcess => {
            Some(format!("it picks what to kill from all processes on this machine. {STOP_YOUR_OWN}"))
        }
    })?;
    Some(format!("Tenure did not let this command run: {}", printable(&why)))
}

struct KillCheck<'a> {
    caller: &'a Caller,
    owners: Owners,
    /// The hook, the client, their ancestors and their guards. They belong to the session, but the agent must not end
    /// them.
    protected: HashSet<Pid>,
}

impl KillCheck<'_> {
    fn other_session(&self, pid: Pid) -> Option<&SessionName> {
        self.owners.others.get(&pid)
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
        !self.protected.contains(&pid)
            && self.other_session(pid).is_none()
            && (self.owners.own.contains(&pid) || carries_id())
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
            if arguments.is_empty() {
                procfs::stat(pid).filter(is_live).is_some_and(|stat| pattern.is_match(&stat.name))
            } else {
                pattern.is_match(&arguments)
            }
        };
        // The hook and its shell will have exited before the kill runs.
        let is_hook = |pid: Pid| super::client_process::runs_hook(&procfs::arguments(pid));
        let foreign =
            procfs::all_pids().into_iter().find(|pid| matches(*pid) && !self.is_own(*pid) && !is_hook(*pid))?;
        Some(self.objection_to(foreign))
    }

    fn objection_to(&self, pid: Pid) -> String {
        let whose = match self.other_session(pid) {
            Some(session) => format!("belongs to session {session}"),
            None => "you did not start".into(),
        };
        // Only the name is shown, because another's arguments may hold secrets and this text goes to a model.
        let name = procfs::stat(pid).map(|stat| stat.name).unwrap_or_default();
        format!("it would kill `{}` (pid {pid}), which {whose}. {STOP_YOUR_OWN}", clip(&name, 40))
    }
}
