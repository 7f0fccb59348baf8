//! How a relay is launched and ends, which ports it publishes, and what it does with a signal.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tenure_sys::signals::{self, Received};
use tenure_sys::spawn::Program;
use tenure_sys::{process, startup};

use super::exec_socket::ExecListener;
use super::notes::{Notes, Status};
use super::protocol::{InitEvent, InitRequest};
use super::timing::Timing;
use crate::backend::Command;
use crate::model::caps::Limits;
use crate::model::container::Image;
use crate::model::error::{Cannot, Result};
use crate::model::names::{Name, SessionName};
use crate::model::place::Place;
use crate::model::process::Pid;
use crate::model::record::ContainerInfo;
use crate::model::signal::Signal;
use crate::model::spec::{OnExit, Spec};
use crate::model::verdict::UNKNOWN;
use crate::net::private::Host;
use crate::plan::Plan;
use crate::role::{self, Role};
use crate::stderr::say;
use crate::store::live::Published;
use crate::wire;

/// What the keeper tells the relay. The two are always the same program.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct RelayConfig<S> {
    pub keeper: Pid,
    pub notes: Notes<S>,
    pub session: SessionName,
    pub spec: Spec,
    /// Where a service that `--network` names is looked for. `None` is the current folder's place.
    pub place: Option<Place>,
    /// What its entry in a `tenure.toml` needs, directly or not.
    pub needs: Vec<Name>,
    /// The way to the host's ports, if the workload is in a private network.
    pub host: Option<Host>,
    /// The folder of the [`SharedHelper`](crate::backend::SharedHelper) that was started for it.
    pub shared_helper: Option<PathBuf>,
    /// The services whose addresses `tenure with` has given it.
    pub bound_to: Vec<Name>,
    /// A container is outside the cgroups of the workloads around it, so it gets their caps.
    pub outer_limits: Limits,
    pub timing: Timing,
}

impl<S: Status> RelayConfig<S> {
    pub fn save(&self, status: &S) -> Result<()> {
        self.notes.write(status).cannot("note the container's state")
    }

    /// Only a service takes the connections of `tenure exec`.
    pub fn listen_for_exec(&self, container: &ContainerInfo) -> Result<Option<ExecListener>> {
        if self.spec.service.is_none() {
            return Ok(None);
        }
        ExecListener::bind(&self.notes.folder, container).map(Some).cannot("listen for `tenure exec`")
    }

    /// Whether only the cleanup comes after this event. The keeper is then told, so that the time which that takes does
    /// not count towards the command's timeout.
    pub fn ends_the_command(&self, event: &InitEvent) -> bool {
        matches!(event, InitEvent::Exited { .. }) && self.spec.on_exit == OnExit::Kill
    }

    /// The port of a service's lease.
    pub fn offered_port(&self) -> Option<u16> {
        self.spec.service.as_ref()?.port
    }
}

/// The relay runs in the command's place. It gets the command as its arguments, which have more room than a variable.
pub(crate) fn program(role: Role, config: &impl Serialize, plan: &Plan, mut command: Command) -> Result<Program> {
    let config = wire::encode(config).cannot("describe the container")?;
    command.environment.set(role::VARIABLE, role.prefix() + &String::from_utf8_lossy(&config));
    // The two words before the command are only room for the relay's title.
    command.words = vec![startup::own_program().into(), "container-relay".into(), plan.id.as_str().into()];
    command.words.extend(plan.spec.command.iter().cloned());
    command.into_program()
}

/// A relay's entry point. `encoded` is its configuration, from the role's variable. `work` runs the attempt.
///
/// Until the command is sent, a signal acts on the relay as it would on a command. The keeper removes what was made.
pub(crate) fn run<S: Status>(
    encoded: &str,
    work: impl FnOnce(&RelayConfig<S>, &mut S, Vec<OsString>) -> Result<()>,
) -> ! {
    let (Ok(config), Ok(arguments)) = (wire::decode::<RelayConfig<S>>(encoded.as_bytes()), startup::own_arguments())
    else {
        say("the container's relay can't read what it is to run");
        process::exit_now(125)
    };
    let Ok(mut status) = config.notes.read() else { process::exit_now(125) };
    if !process::die_with(config.keeper) {
        process::exit_now(125)
    }
    S::RELAY.assume(&["relay", config.notes.workload.as_str()]);
    status.latest().begin(std::env::var("TENURE_ATTEMPT").ok().and_then(|it| it.parse().ok()).unwrap_or(1));
    match work(&config, &mut status, arguments.into_iter().skip(3).collect()) {
        Ok(()) => status.latest().is_complete = true,
        Err(error) if status.latest().container.is_some() => say(error),
        Err(error) => status.latest().refusal = Some(error.into()),
    }
    // On a full disk the keeper still has this process's own exit, which it believes for a container on this kernel.
    if let Err(error) = config.save(&status)
        && (status.latest().local.is_none() || status.latest().disruption.is_some())
    {
        say(error);
        process::exit_now(125)
    }
    signals::exit_as(status.latest().exit.unwrap_or(UNKNOWN))
}

/// The addresses that lead to a container on another machine. Without `--publish`, a service has its lease's port on both
/// sides.
pub(crate) fn tunnelled_ports(image: &Image, offered: Option<u16>) -> Vec<Published> {
    match offered {
        Some(port) if image.ports.is_empty() => {
            vec![Published { host: (Ipv4Addr::LOCALHOST, port).into(), inside: port }]
        }
        _ => wanted_ports(image, offered),
    }
}

/// The addresses that `--publish` asks for.
pub(crate) fn wanted_ports(image: &Image, offered: Option<u16>) -> Vec<Published> {
    let mut wanted = Vec::new();
    for port in &image.ports {
        if let [Some(outside), Some(inside)] = [port.host, port.inside].map(|port| port.or(offered)) {
            wanted.push(Published { host: SocketAddr::new(port.address, outside), inside });
        }
    }
    wanted
}

pub(crate) enum Reaction {
    Ignore,
    /// Stop the container's processes and then the relay, and let them go on together.
    Suspend,
    /// The keeper asks the command to stop.
    Stop,
    Send(Vec<InitRequest>),
}

pub(crate) fn reaction(Received { signal, sender, by_kernel, .. }: Received, keeper: Pid, spec: &Spec) -> Reaction {
    let by_keeper = if signals::NAMES_SENDER { sender == keeper } else { signal == spec.signal };
    match signal {
        Signal::CHLD => Reaction::Ignore,
        _ if !by_keeper && signals::was_ignored(signal) => Reaction::Ignore,
        // Inside the container the process group is orphaned, so the kernel would discard this signal.
        Signal::TSTP | Signal::TTIN | Signal::TTOU => Reaction::Suspend,
        _ if by_keeper && signal == spec.signal => Reaction::Stop,
        _ if spec.stop_on.contains(&signal) => {
            Reaction::Send(vec![InitRequest::SignalCommand(signal), InitRequest::WindDown])
        }
        // A terminal signals a whole job.
        _ if by_kernel => Reaction::Send(vec![InitRequest::SignalAll(signal)]),
        _ => Reaction::Send(vec![InitRequest::SignalCommand(signal)]),
    }
}
