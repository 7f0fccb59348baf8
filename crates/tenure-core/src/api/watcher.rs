//! Ending a conversation's session when its client goes.
//!
//! A client gives its last hook about a second, and when it is killed it runs none. So the first
//! hook leaves a process behind that waits on the client.

use std::io::{self, Write};

use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::process::{self, Alone};
use tenure_sys::{procfs, startup};

use super::caller::Caller;
use crate::guard::closing;
use crate::model::error::{Cannot, Result};
use crate::model::names::SessionName;
use crate::model::process::Identity;
use crate::store::Store;
use crate::store::clients::Post;

/// Makes sure that `client` is watched. With `is_over`, the watcher waits for it no longer.
pub fn watch(caller: &Caller, client: Identity, is_over: bool) -> Result<()> {
    start_or_tell(caller.store()?, caller.scope(), client, is_over).cannot("watch the client")
}

fn start_or_tell(store: &Store, session: &SessionName, client: Identity, is_over: bool) -> io::Result<()> {
    let mut line = match store.watcher(session, client)? {
        Some(line) => line,
        None => start(store, session, client)?,
    };
    if is_over { line.write_all(b".") } else { Ok(()) }
}

fn prepare(store: &Store, session: &SessionName, client: Identity) -> io::Result<(process::Handle, Post)> {
    let handle = process::open_handle(client.pid)?;
    // Checked after the open: if the number is still the client's, so is the handle.
    if !procfs::exists(client) {
        return Err(io::Error::other("the client has ended"));
    }
    let post = store.take_post(session, client)?;
    store.bind_client(client, session).map(|()| (handle, post))
}

/// Holds the state folder, the session and the client, for a watcher that can't be forked.
#[cfg(windows)]
const VARIABLE: &str = "TENURE_WATCHER";

#[cfg(windows)]
fn start(store: &Store, session: &SessionName, client: Identity) -> io::Result<Pipe> {
    use tenure_sys::handover;
    let mut command = handover::own_command();
    command.env(VARIABLE, serde_json::to_string(&(store.home().as_os_str(), session, client))?).current_dir("/");
    let watcher = handover::detach(&command, crate::model::process::Berth::Detached)?;
    loop {
        let has_ended = fd::is_ready(&watcher, std::time::Duration::from_millis(2));
        match store.watcher(session, client)? {
            Some(line) => return Ok(line),
            None if has_ended => return Err(io::Error::other("the watcher has ended")),
            None => {}
        }
    }
}

/// Runs before `main`. Returns at once unless [`start`] started this process.
#[cfg(windows)]
pub(crate) fn take_over_if_launched() {
    let orders = std::env::var(VARIABLE).ok().and_then(|orders| serde_json::from_str(&orders).ok());
    let Some((home, session, client)): Option<(std::ffi::OsString, _, _)> = orders else { return };
    if let Ok(store) = Store::open_at(home.as_ref())
        && let Ok((handle, post)) = prepare(&store, &session, client)
    {
        keep_watch(&store, &session, client, &handle, post);
    }
    process::exit_now(0)
}

#[cfg(unix)]
fn start(store: &Store, session: &SessionName, client: Identity) -> io::Result<Pipe> {
    let own = procfs::own_stat()?;
    let alone = Alone::check(&own)?;
    let (handle, post) = prepare(store, session, client)?;
    if alone.fork()?.is_some() {
        return Ok(post.fifo);
    }
    let _ = process::start_os_session();
    // A client waits until the pipes of its hook have closed.
    fd::close_inherited();
    fd::silence(&[2]);
    let _ = std::env::set_current_dir("/");
    process::set_name(c"tenure-watcher");
    startup::set_title(alone, &own, &["tenure", "watcher"]);
    keep_watch(store, session, client, &handle, post);
    process::exit_now(0)
}

fn keep_watch(store: &Store, session: &SessionName, client: Identity, handle: &process::Handle, post: Post) {
    let is_over = loop {
        match fd::wait([Some(handle.as_fd()), Some(post.fifo.as_fd())], None) {
            Ok([false, false]) => {}
            result => break result.is_ok(),
        }
    };
    // Before the look at the others: of two watchers that leave together, one sees that it is the last.
    post.leave();
    // The client may have gone on to another conversation.
    if store.bound_session(client).as_ref() == Some(session) {
        store.unbind_client(client);
    }
    // The same conversation can be open in a second client.
    if is_over && !store.is_watched(session) {
        let _ = closing::end_session(store, session, &|_| false, None);
    }
}
