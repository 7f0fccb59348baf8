//! Freeing a port, when all that listens there is the caller's.

use std::io;

use tenure_sys::{process, procfs};

use super::{Attributed, Owner, PortState, background, inspect};
use crate::api::caller::Caller;
use crate::api::{places, sharing, stop};
use crate::backend::walk::{self, Member};
use crate::backend::{self, terminate};
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Identity;
use crate::model::signal::Signal;
use crate::net::owner;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::{ANSWER_TIMEOUT, Reply, Request, TARGETS_PER_REQUEST};

/// A server's workers may each hold its socket, and turn up one after another.
const MAX_ROUNDS: usize = 64;

/// Frees the port, or stops nothing and says why. Also returns the port as it was last seen.
pub fn release(caller: &Caller, port: u16) -> (PortState, Result<()>) {
    for _ in 0..MAX_ROUNDS {
        let state = inspect(caller, port);
        if state.listeners.is_empty() {
            return (state, Ok(()));
        }
        if let Err(error) = check_all_mine(caller, &state).and_then(|()| end_holders(caller, &state)) {
            return (state, Err(error));
        }
    }
    let why = format!("port {port} is still in use: something in this session keeps listening on it again");
    (inspect(caller, port), Err(Error::failed(why)))
}

fn check_all_mine(caller: &Caller, state: &PortState) -> Result<()> {
    let port = state.port;
    let first = |owner| state.listeners.iter().find(|listener| listener.owner == owner);
    if let Some(Live { record, .. }) = first(Owner::Other).and_then(|other| other.live.as_ref()) {
        // This fails, and says why the caller has no authority there.
        caller.authorise(format_args!("release port {port} from {}", record.title()), &record.session)?;
    }
    for live in state.listeners.iter().filter_map(|listener| listener.live.as_ref()) {
        if !caller.runs_in(&live.record) && places::is_another_worktrees(caller, live) {
            let (title, id) = (live.record.title(), &live.record.id);
            return Err(Error::denied(format!(
                "cannot release port {port}: it is held by {title} of another worktree ({}). Leave it running and \
                 use another port, or if you mean to end it, use `tenure stop {id}`",
                live.record.cwd.as_deref().unwrap_or_default()
            )));
        }
    }
    if let Some(stranger) = first(Owner::Unmanaged) {
        let holder = stranger.holder(true);
        return Err(Error::denied(format!(
            "cannot release port {port}: it is held by {holder}. Leave it running and use another port (`tenure serve` picks a free one)"
        )));
    }
    if let Some(unknown) = first(Owner::Unknown) {
        return Err(Error::unknown(format!("cannot release port {port}: it is held by {}", unknown.holder(false))));
    }
    Ok(())
}

fn end_holders(caller: &Caller, state: &PortState) -> Result<()> {
    let mut workloads: Vec<Live> = Vec::new();
    for listener in &state.listeners {
        if let Some(holder) = listener.background {
            background::end(caller, holder)?;
        }
        let Some(live) = &listener.live else { continue };
        // Stopping the workload would end the caller itself, or a whole agent, for one stray server.
        if caller.runs_in(&live.record) || (live.owns_session && !backend::runs_in_container(live)) {
            sharing::authorise_stop(caller, format_args!("release port {}", state.port), live)?;
            end_process(caller, live, listener)?;
        } else if workloads.iter().all(|known| known.record.id != live.record.id) {
            workloads.push(live.clone());
        }
    }
    stop::stop_all(caller, &workloads)?;
    Ok(())
}

/// Ends the member of `live` that holds the socket, with its descendants.
fn end_process(caller: &Caller, live: &Live, held: &Attributed) -> Result<()> {
    let store = caller.store()?;
    let entries = store.entries()?;
    let Some(entry) = entries.iter().find(|entry| entry.live.record.id == live.record.id) else { return Ok(()) };
    let out_of_sight = || Error::unknown("cannot release the port: the listener's process can't be seen from here");
    let members = owner::members_of(live, &entries).ok_or_else(out_of_sight)?;
    let members: Vec<Identity> = members.into_iter().filter_map(Member::identity).collect();
    // The holder is looked up again, because the PID in `held` may belong to another process by now.
    let inodes = Vec::from_iter(held.listener.as_ref().map(|listener| listener.inode));
    let holdings = owner::holdings_of(store, entry, &entries, &inodes);
    let Some(&root) = members.iter().find(|member| holdings.found.iter().any(|(_, pid)| *pid == member.pid)) else {
        return if holdings.hidden { Err(out_of_sight()) } else { Ok(()) };
    };
    if live.leader == Some(root) && !caller.runs_in(&live.record) {
        stop::stop_all(caller, std::slice::from_ref(live))?;
        return Ok(());
    }
    if procfs::ancestors().iter().any(|ancestor| ancestor.identity == root) {
        return Err(Error::failed(format!(
            "cannot release the port: it is held by pid {}, which this command runs under",
            root.pid
        )));
    }
    let tree = walk::from_root(root, &mut |pid| members.iter().all(|member| member.pid != pid));
    let tree: Vec<Identity> = tree.into_iter().filter_map(Member::identity).collect();
    let mut targets = terminate::Known::new(tree, |members, signals| signal_members(store, live, members, signals));
    if terminate::end_all(&mut targets, live.grace).cannot(format_args!("signal pid {}", root.pid))? {
        Ok(())
    } else {
        Err(Error::failed(format!("pid {} holds the port and could not be ended", root.pid)))
    }
}

/// Where a fence refuses the signal, the workload's keeper sends it.
fn signal_members(store: &Store, live: &Live, members: &[Identity], signals: &[Signal]) -> io::Result<()> {
    let mut refused = Vec::new();
    for member in members {
        if process::signal(*member, signals).is_err() {
            refused.push(*member);
        }
    }
    for targets in refused.chunks(TARGETS_PER_REQUEST) {
        let request = Request::Signal { targets: targets.to_vec(), signals: signals.to_vec() };
        if let Some(Reply::Refused(why)) = store.ask(&live.address(), request, Some(ANSWER_TIMEOUT))? {
            return Err(io::Error::other(why));
        }
    }
    Ok(())
}
