//! How a relay is launched, which ports it publishes, and what it does with a signal.

use std::ffi::OsString;
use std::net::SocketAddr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_sys::signals::{self, Received};
use tenure_sys::spawn::Program;
use tenure_sys::{process, startup};

use super::protocol::InitRequest;
use crate::backend::Command;
use crate::model::container::Image;
use crate::model::error::{Cannot, Result};
use crate::model::process::Pid;
use crate::model::signal::Signal;
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::role::{self, Role};
use crate::stderr::say;
use crate::store::live::Published;
use crate::wire;

/// The relay runs in the command's place. It gets the command as its arguments, which have more room than a variable.
pub(crate) fn program(role: Role, config: &impl Serialize, plan: &Plan, mut command: Command) -> Result<Program> {
    let config = wire::encode(config).cannot("describe the container")?;
    command.environment.set(role::VARIABLE, role.prefix() + &String::from_utf8_lossy(&config));
    // The two words before the command are only room for the relay's title.
    command.words = vec![startup::own_program().into(), "container-relay".into(), plan.id.as_str().into()];
    command.words.extend(plan.spec.command.iter().cloned());
    command.into_program()
}

/// The configuration and the command that [`program`] has given this process. It exits if they can't be read.
pub(crate) fn read_launch<Config: DeserializeOwned>(encoded: &str) -> (Config, Vec<OsString>) {
    let (Ok(config), Ok(arguments)) = (wire::decode(encoded.as_bytes()), startup::own_arguments()) else {
        say("the container's relay can't read what it is to run");
        process::exit_now(125)
    };
    (config, arguments.into_iter().skip(3).collect())
}

/// The number of the attempt that this relay is for.
pub(crate) fn attempt() -> u32 {
    std::env::var("TENURE_ATTEMPT").ok().and_then(|attempt| attempt.parse().ok()).unwrap_or(1)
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
    let by_keeper = sender == keeper;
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
