//! The client watcher, which ends a conversation's session when its coding agent goes.
//!
//! A client gives its last hook about a second, and when it is killed it runs none. So the first hook leaves a process
//! behind that waits on the client.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::{handover, process, procfs};

use super::stop;
use crate::model::names::SessionName;
use crate::model::process::Identity;
use crate::role::{self, Role};
use crate::store::Store;
use crate::wire;

const LOOK_EVERY: Duration = Duration::from_millis(1);
/// Without pidfds, as under gVisor or before Linux 5.3, nothing tells of the client's end.
const WITHOUT_HANDLE_LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Config {
    home: OsString,
    session: SessionName,
    client: Identity,
}

/// Makes sure that `client` is watched. With `is_over`, the watcher waits for it no longer.
pub(crate) fn watch(store: &Store, session: &SessionName, client: Identity, is_over: bool) -> io::Result<()> {
    let watcher = match store.watcher(session, client)? {
        Some(watcher) => watcher,
        None => launch(store, session, client)?,
    };
    // The hooks of one client come in order, so they and not its watchers say which conversation it is in now.
    let is_bound = store.bound_session(client).as_ref() == Some(session);
    if !is_over {
        return if is_bound { Ok(()) } else { store.bind_client(client, session) };
    }
    if is_bound {
        store.unbind_client(client);
    }
    fd::write_to_pipe(&watcher, b".")
}

/// Returns the FIFO of the new watcher, once that is in place.
fn launch(store: &Store, session: &SessionName, client: Identity) -> io::Result<Pipe> {
    let argument = wire::encode(&Config { home: store.home().into(), session: session.clone(), client })?;
    let mut command = handover::own_command();
    command.arg("watcher").current_dir("/");
    command.env(role::VARIABLE, Role::ClientWatcher.prefix() + &String::from_utf8_lossy(&argument));
    let mut watcher = handover::spawn_detached(command)?;
    loop {
        let has_ended = handover::has_ended(&mut watcher);
        match store.watcher(session, client)? {
            Some(fifo) => return Ok(fifo),
            None if has_ended => return Err(io::Error::other("the client has ended, or can't be watched")),
            None => std::thread::sleep(LOOK_EVERY),
        }
    }
}

/// The whole of the watcher's process. `argument` is from the role's variable.
pub(super) fn run(argument: &str) -> ! {
    Role::ClientWatcher.assume(&["watcher"]);
    process::start_os_session().log_failure();
    // A client waits until the pipes of its hook have closed.
    fd::close_inherited();
    wire::decode(argument.as_bytes()).and_then(|argument| wait_and_end_session(&argument)).log_failure();
    process::exit_now(0)
}

fn wait_and_end_session(Config { home, session, client }: &Config) -> io::Result<()> {
    let store = Store::open_at(home.as_ref()).map_err(io::Error::other)?;
    let handle = process::open_handle(client.pid).log_failure();
    // If the number is still the client's after the open, so is the handle.
    if !procfs::exists(*client) {
        return Err(io::Error::other("the client has ended"));
    }
    let watcher = store.create_watcher_fifo(session, *client)?;
    let is_over = loop {
        let timeout = if handle.is_none() { Some(WITHOUT_HANDLE_LOOK_EVERY) } else { None };
        match fd::wait([handle.as_ref().map(AsFd::as_fd), Some(watcher.fifo.as_fd())], timeout) {
            Ok([false, false]) if !has_ended(*client) => {}
            woken => break woken.is_ok(),
        }
    };
    // This comes before the look at the others, so that of two watchers that leave together one sees that it is the last.
    watcher.remove();
    // A client that lives may have gone on to another conversation.
    if has_ended(*client) {
        store.unbind_client(*client);
    }
    // The same conversation can be open in a second client.
    if is_over && !store.is_watched(session) {
        stop::end_session(&store, session, &|_| false, None).log_failure();
    }
    Ok(())
}

/// A process that can't be read, as when this one is out of descriptors, may still run.
fn has_ended(client: Identity) -> bool {
    match procfs::identity(client.pid) {
        Some(_) => !procfs::is_running(client),
        None => !process::may_exist(client),
    }
}
