//! The relay of an `exec`. Its connection goes to the service's relay, which mends any break beyond that.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use super::ExecStatus;
use crate::backend::container::attempt::Attempt;
use crate::backend::container::exec_socket;
use crate::backend::container::protocol::InitConfig;
use crate::backend::container::relay::{self, RelayConfig};
use crate::backend::container::remote::exchange::{self, Remote, Start};
use crate::backend::container::remote::socket::Socket;
use crate::backend::container::timing::Timing;
use crate::model::container::ContainerSpec;
use crate::model::error::{Cannot, Error, Result};
use crate::model::teardown::Time;
use crate::model::verdict::Disruption;

pub(in crate::backend) fn run(encoded: &str) -> ! {
    relay::run(encoded, run_attempt)
}

fn run_attempt(config: &RelayConfig<ExecStatus>, status: &mut ExecStatus, command: Vec<OsString>) -> Result<()> {
    let spec = &config.spec;
    let Some(ContainerSpec::Exec(exec)) = &spec.container else { return Err(Error::usage("exec needs a service")) };
    let (stream, container, received) =
        exec_socket::connect(&exec.relay_folder, config.timing.timeout).map_err(explain)?;
    let connection = Socket::new(stream).cannot("reach the service's container")?;
    let start = Start {
        config: InitConfig::new(spec, command, spec.grace),
        folder: exec.folder.clone(),
        container,
        limits: exec.limits,
        published: Vec::new(),
    };
    exchange::run(config, &mut Container { config, status }, (connection, received), start)
}

fn explain(cause: io::Error) -> Error {
    let why = match cause.kind() {
        io::ErrorKind::NotFound => {
            "has not started yet, or was started by an older release; then stop it and start it anew"
        }
        io::ErrorKind::Unsupported => "was started by another release; stop it and start it anew",
        io::ErrorKind::WouldBlock => "does not answer; its connection may be broken",
        _ => "takes no task now; it may be stopping, or at its cap on processes",
    };
    Error::system(format!("cannot exec in the service: it runs in a container that {why}")).caused_by(cause)
}

struct Container<'a> {
    config: &'a RelayConfig<ExecStatus>,
    status: &'a mut ExecStatus,
}

impl Remote for Container<'_> {
    type Connection = Socket;

    fn attempt(&mut self) -> &mut Attempt {
        &mut self.status.0
    }

    fn save(&mut self) -> Result<()> {
        self.config.save(self.status)
    }

    fn longest_silence(&self, timing: Timing) -> Duration {
        timing.lost_after()
    }

    fn reason_for_stop(&mut self) -> Disruption {
        Disruption::ServiceEnded
    }

    fn reconnect(&mut self, _: Time) -> Option<(Socket, Vec<u8>)> {
        self.status.0.disruption = Some(Disruption::Lost);
        None
    }
}
