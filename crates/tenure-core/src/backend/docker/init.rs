//! The first process in a Docker container. When it exits the kernel kills all the others, so its exit is
//! the container's lifetime: no keeper, engine or program in the image is needed for that.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use tenure_sys::log::LogFailure;
use tenure_sys::signals::{Inheritance, Signals};
use tenure_sys::{clock, process, procfs};

use super::channel::{self, Channel};
use crate::backend::container::copy::duplicate;
use crate::backend::container::inside;
use crate::backend::container::inside::exec::Launcher;
use crate::backend::container::inside::init::Transport;
use crate::backend::container::link::Greeting;
use crate::backend::container::protocol::{InitConfig, InitEvent, InitRequest};
use crate::backend::container::supervisor::{self, InitKind, Supervisor};
use crate::backend::container::timing::Timing;
use crate::model::signal::Signal;
use crate::role::Role;
use crate::stderr::say;

/// The role's argument for an init whose relay is on another machine.
pub(super) const ATTACHED: &str = "attached";

pub(in crate::backend) fn run(argument: &str) -> ! {
    let inheritance = Inheritance::start_afresh();
    let launcher = Launcher::of_this_process();
    Role::ContainerInit.assume(&["init"]);
    let status =
        if argument == ATTACHED { run_attached(inheritance, launcher) } else { run_command(inheritance, &launcher) };
    process::exit_now(status.unwrap_or_else(|cause| {
        say(format_args!("cannot start the command in its container: {cause}"));
        125
    }))
}

/// It never exits with the command's status, so that 137 can only mean that it was killed itself.
fn run_attached(inheritance: Inheritance, launcher: Launcher) -> io::Result<u8> {
    duplicate(io::stdout())?.write_all(&Greeting::line(String::new())?)?;
    inside::init::run(inheritance, Timing::DEFAULT, Transport::Attached(launcher)).map(|_| 0)
}

/// Returns the status to exit with. That exit is the step of teardown that kills.
fn run_command(inheritance: Inheritance, launcher: &Launcher) -> io::Result<u8> {
    let signals = Signals::open()?;
    let mut channel = Channel::new(UnixStream::connect(channel::SOCKET)?);
    channel.send(&InitEvent::Here { net_namespace: procfs::realm().net_namespace });
    let config = channel.receive::<InitConfig>().filter(|config| !config.command.is_empty());
    // Without a command the relay has given up, and it reports the reason itself.
    let Some(config) = config else { return Ok(125) };
    let mut supervisor = Supervisor::start(config, inheritance, InitKind::Local)?;
    while process::has_children() {
        let now = clock::awake();
        supervisor.advance(now);
        report(&mut supervisor, &channel);
        if supervisor.is_time_to_kill(now) {
            break;
        }
        let timeout = supervisor.deadline().map(|at| at.saturating_sub(clock::awake()));
        let [has_request, ..] = channel.wait([Some(signals.as_fd()), None, None], timeout)?;
        if has_request {
            match channel.receive() {
                Some(InitRequest::Exec) => {
                    if let Some(connection) = channel.take_descriptor()
                        && !supervisor.is_stopping()
                    {
                        launcher.start(connection, &supervisor.config).log_failure();
                    }
                }
                Some(request) => supervisor.handle(&request),
                None => break,
            }
        }
        // Sender 0 is outside the container, as with `docker stop`.
        for received in signals.take().into_iter().filter(|it| it.sender == 0 && it.signal != Signal::CHLD) {
            supervisor.handle(&InitRequest::SignalCommand(received.signal));
        }
        supervisor.reap();
        report(&mut supervisor, &channel);
    }
    channel.send(&InitEvent::Used(supervisor::usage(true)));
    Ok(supervisor.exit.map_or(137, |exit| exit.status() as u8))
}

fn report(supervisor: &mut Supervisor, channel: &Channel) {
    for event in supervisor.events.drain(..) {
        channel.send(&event);
    }
}
