//! Whether a shell line would kill something outside the caller's session, as things stand now.

pub(super) mod call_times;
mod ownership;
mod selected;
mod victims;

use std::path::Path;

use tenure_core::api::caller::Caller;
use tenure_core::api::network;
use tenure_core::api::port::{self, Owner};
use tenure_core::model::names::SessionName;
use tenure_core::model::process::Pid;
use tenure_core::model::shell::Start;
use tenure_core::model::text::{clip, printable};
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use self::ownership::Ownership;
use super::event::Event;
use super::kill_targets::{self, KillTarget, TmuxSocket};

const STOP_YOUR_OWN: &str = "To stop something of your own, use `tenure stop NAME` (`tenure ps` lists them), \
                             `tenure port PORT --release`, or `kill` with the PID that you started.";
const ASK_THE_USER: &str = "If it has to end, ask the user to end it.";
/// Linux gives out numbers below this only at the start of a PID namespace.
const FIRST_REUSED_PID: Pid = 300;

/// Why the event's line should not run, and what to do instead. `conversation` is the one whose id the client's
/// commands have in their variables.
pub(super) fn objection(caller: &Caller, event: &Event, conversation: Option<SessionName>) -> Option<String> {
    let targets = targets_of(event);
    if targets.is_empty() {
        return None;
    }
    // Without the state folder nothing is known to be foreign, and a fault of ours must block nothing.
    let ownership = Ownership::of(caller, event, conversation).log_failure()?;
    let check = KillCheck { caller, ownership };
    let why = targets.iter().find_map(|target| check.objection_to(target))?;
    Some(format!("Tenure did not let this command run: {}", printable(&why)))
}

fn targets_of(event: &Event) -> Vec<KillTarget> {
    let Some(line) = event.shell_line().filter(|line| kill_targets::may_kill(line)) else { return Vec::new() };
    let folder = event.folder();
    let worktree = folder.as_ref().and_then(|it| tenure_core::api::caller::worktree_around(Path::new(it)));
    // The client gives its hooks and its shells the same variables, apart from what a profile adds.
    let variable = |name: &str| std::env::var(name).ok();
    let start = Start { folder: folder.as_deref(), worktree: worktree.and_then(Path::to_str), variable: &variable };
    kill_targets::of_line(line, start)
}

struct KillCheck<'a> {
    caller: &'a Caller,
    ownership: Ownership<'a>,
}

impl KillCheck<'_> {
    fn objection_to(&self, target: &KillTarget) -> Option<String> {
        match target {
            KillTarget::Port(port) => self.on_port(*port),
            KillTarget::PrivatePort(port) => self.on_private_port(*port),
            KillTarget::Pid(pid) => self.on_pid(*pid),
            KillTarget::PidFile(_) | KillTarget::Group(_) | KillTarget::Session(_) | KillTarget::RelativeOf(..) => {
                match self.pids_of(target) {
                    Some(pids) => pids.into_iter().find_map(|pid| self.on_pid(pid)),
                    None => Some(unreadable()),
                }
            }
            KillTarget::Listeners(selection) => match selected::ports(selection) {
                Some(ports) => ports.into_iter().find_map(|port| self.on_port(port)),
                None => Some(unreadable()),
            },
            KillTarget::Matching(selection) => match selected::processes(selection) {
                Some(pids) => self.on_any(pids),
                None => Some(unreadable()),
            },
            KillTarget::TmuxServer(socket) => self.on_tmux(socket),
            KillTarget::Pm2(name) => self.on_any(victims::of_pm2(name.as_deref())),
            KillTarget::AllContainers => Some(
                "it ends every container on this machine, whoever started it. Name the containers that you started."
                    .into(),
            ),
            KillTarget::AnyProcess => {
                Some(format!("it picks what to kill from all processes on this machine. {STOP_YOUR_OWN}"))
            }
            KillTarget::Unreadable => Some(unreadable()),
        }
    }

    /// `None` if they can't be told.
    fn pids_of(&self, target: &KillTarget) -> Option<Vec<Pid>> {
        let holders = |port| {
            let listeners = port::inspect(self.caller, port).listeners;
            listeners.into_iter().filter_map(|listener| listener.pid.or_else(|| listener.stranger()))
        };
        match target {
            KillTarget::Pid(pid) => Some(vec![*pid]),
            KillTarget::PidFile(path) => Some(victims::in_files(path)),
            KillTarget::Group(id) => Some(victims::in_group(*id)),
            KillTarget::Session(id) => Some(victims::in_session(*id)),
            KillTarget::Matching(selection) => selected::processes(selection),
            KillTarget::Port(port) => Some(holders(*port).collect()),
            KillTarget::Listeners(selection) => {
                Some(selected::ports(selection)?.into_iter().flat_map(holders).collect())
            }
            KillTarget::RelativeOf(relative, subject) => {
                Some(self.pids_of(subject)?.into_iter().flat_map(|pid| victims::relatives(*relative, pid)).collect())
            }
            _ => None,
        }
    }

    fn on_port(&self, port: u16) -> Option<String> {
        let state = port::inspect(self.caller, port);
        let foreign = state.listeners.iter().find(|listener| match listener.owner {
            Owner::Mine => false,
            Owner::Unmanaged => !listener.stranger().is_some_and(|pid| self.ownership.is_own(pid)),
            Owner::Other | Owner::Unknown => true,
        })?;
        if foreign.owner == Owner::Unmanaged
            && let Some(pid) = foreign.stranger().filter(|pid| self.ownership.is_in_doubt(*pid))
        {
            return Some(self.would_kill(pid));
        }
        Some(held_by(port, &foreign.holder(true)))
    }

    fn on_private_port(&self, port: u16) -> Option<String> {
        if network::is_caller_inside(self.caller) {
            return self.on_port(port);
        }
        let holder = network::listeners::behind_port(self.caller, port)?;
        if !self.ownership.is_other_session(&holder.session) {
            return None;
        }
        Some(held_by(port, &format!("{} of session {}", holder.title(), holder.session)))
    }

    fn on_pid(&self, pid: Pid) -> Option<String> {
        if !victims::can_be_killed(pid) {
            return None;
        }
        if self.ownership.may_be_own(pid) {
            let pane = victims::panes(pid).into_iter().find(|pane| !self.ownership.may_be_own(*pane))?;
            return Some(self.would_kill(pane));
        }
        let mut why = self.would_kill(pid);
        // The hook runs outside a client's sandbox, and can't tell whether the line will.
        if tenure_sys::IS_LINUX && pid < FIRST_REUSED_PID {
            why += " In a sandbox each call has PIDs of its own, and a PID from another call means nothing.";
        }
        Some(why)
    }

    fn on_tmux(&self, socket: &TmuxSocket) -> Option<String> {
        let servers = victims::tmux_servers(socket);
        if socket.is_default() && !servers.is_empty() {
            return Some(
                "it ends the default tmux server, which has the user's panes too, whoever started it. \
                 End a session of your own with `tmux kill-session -t NAME`."
                    .into(),
            );
        }
        let mut with_panes = servers.into_iter().flat_map(|server| [vec![server], victims::panes(server)].concat());
        with_panes.find(|pid| !self.ownership.may_be_own(*pid)).map(|pid| self.would_kill(pid))
    }

    fn on_any(&self, pids: Vec<Pid>) -> Option<String> {
        let foreign = pids.into_iter().find(|pid| !self.ownership.is_own(*pid))?;
        Some(self.would_kill(foreign))
    }

    fn would_kill(&self, pid: Pid) -> String {
        let whose = match self.ownership.other_session(pid) {
            Some(session) => format!("belongs to session {session}"),
            None if self.ownership.is_in_doubt(pid) => "may be yours or somebody else's: Tenure can't tell".into(),
            // The agent may have started it through a daemon of the user's, such as their tmux server.
            None => "is not known to be yours".into(),
        };
        // Only the name is shown, because another's arguments may hold secrets and this text goes to a model.
        let name = procfs::stat(pid).map(|stat| stat.name).unwrap_or_default();
        format!("it would kill `{}` (pid {pid}), which {whose}. {ASK_THE_USER} {STOP_YOUR_OWN}", clip(&name, 40))
    }
}

fn unreadable() -> String {
    format!("only running it would tell which port or name it kills. Write that out in the command. {STOP_YOUR_OWN}")
}

fn held_by(port: u16, holder: &str) -> String {
    format!(
        "port {port} is held by {holder}, and is not known to be yours. Leave it running, and start your server on a \
         free port: `tenure serve NAME -- COMMAND`. `tenure port {port} --release` frees a port only if it is yours."
    )
}
