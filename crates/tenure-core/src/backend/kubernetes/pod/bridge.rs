//! Joins the streams of one `exec` to init's socket. It holds no state, so a new one can take its place at any time.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{clock, process};

use super::{SOCKET, UID_VARIABLE};
use crate::backend::container::copy::{copy_without_splice, duplicate};
use crate::backend::container::link::Greeting;

/// The first bridge may be started before init listens.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn run() -> io::Result<()> {
    let mut from_init = connect()?;
    let mut to_init = from_init.try_clone()?;
    let mut output = duplicate(io::stdout())?;
    let pod_uid = std::env::var(UID_VARIABLE).unwrap_or_default();
    output.write_all(&Greeting::line(pod_uid)?)?;
    thread::Builder::new().spawn(move || {
        copy_without_splice(&mut io::stdin(), &mut to_init).log_failure();
        process::exit_now(0)
    })?;
    copy_without_splice(&mut from_init, &mut output)
}

fn connect() -> io::Result<UnixStream> {
    let until = clock::awake() + LISTEN_TIMEOUT;
    loop {
        match UnixStream::connect(SOCKET) {
            Err(_) if clock::awake() < until => thread::sleep(Duration::from_millis(20)),
            result => return result,
        }
    }
}
