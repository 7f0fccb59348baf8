//! The programs that `doctor` runs under Tenure. Each is this executable with a hidden verb, since no other program is
//! on every machine.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;
use std::time::Duration;
use std::{env, thread};

use tenure_core::model::error::{Cannot, Error, Result};
use tenure_sys::log::LogFailure;
use tenure_sys::{handover, process, procfs};

pub(crate) const ROLE: &str = "__doctor";
/// The status of `fail`. Tenure has no meaning of its own for it.
pub(super) const STATUS: u8 = 7;
/// On a machine where Tenure does not work, nothing else would end these programs.
const LIFETIME: Duration = Duration::from_secs(60);

pub(crate) fn main(part: &OsStr) -> Result<u8> {
    match part.to_str() {
        Some("fail") => return Ok(STATUS),
        Some("leave") => leave_a_daemon().cannot("start a daemon")?,
        Some("idle") => {
            process::start_os_session().log_failure();
            thread::sleep(LIFETIME);
        }
        Some("listen") => listen().cannot("listen")?,
        _ => return Err(Error::usage(format!("{ROLE} is only for `tenure doctor` to call"))),
    }
    Ok(0)
}

/// Prints the daemon's identity.
fn leave_a_daemon() -> io::Result<()> {
    let mut command = handover::own_command();
    command.args([ROLE, "idle"]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let pid = command.spawn()?.id().cast_signed();
    let daemon = procfs::identity(pid).ok_or_else(|| io::Error::other("it can't be seen"))?;
    Ok(serde_json::to_writer(io::stdout(), &daemon)?)
}

/// Gives each client the marker of its generation.
fn listen() -> io::Result<()> {
    let variable = |name| env::var(name).map_err(io::Error::other);
    let (port, marker) = (variable("PORT")?.parse().map_err(io::Error::other)?, variable("TENURE_MARKER")?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    thread::Builder::new().spawn(move || {
        for mut client in listener.incoming().map_while(io::Result::ok) {
            client.write_all(marker.as_bytes()).log_failure();
        }
    })?;
    thread::sleep(LIFETIME);
    Ok(())
}
