//! Which workload holds a listening socket.

use std::collections::HashSet;
use std::time::Duration;

use tenure_sys::sockets::{self, Listener};
use tenure_sys::{clock, procfs};

use crate::backend;
use crate::backend::walk::Member;
use crate::model::names::Name;
use crate::model::network::held_by;
use crate::model::process::Pid;
use crate::store::Store;
use crate::store::live::{Entry, Live};
use crate::store::mailbox::{INODES_PER_REQUEST, Reply, Request};

/// A keeper answers from its loop at once, unless it is stopped.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(1);
/// A keeper is not asked about more sockets than this, since each request has it read its whole tree.
const MAX_INODES: usize = 100;
/// A process gives its memory back before it closes its sockets, which can take a large one seconds.
const DYING_TIMEOUT: Duration = Duration::from_secs(5);
const DYING_POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Holder<'a> {
    Workload {
        live: &'a Live,
        pid: Option<Pid>,
    },
    /// Every workload was examined, and none has it.
    Nobody,
    Unknown,
}

/// Which of some sockets a set of processes has open.
#[derive(Default)]
pub(crate) struct Holdings {
    pub found: Vec<(u64, Pid)>,
    /// Some process's descriptors could not be read.
    pub hidden: bool,
}

pub(crate) fn search(members: &[Member], inodes: &[u64]) -> Holdings {
    let mut holdings = Holdings::default();
    let mut wanted = inodes.to_vec();
    for pid in members.iter().map(|member| member.pid()) {
        if wanted.is_empty() {
            break;
        }
        match procfs::socket_inodes(pid) {
            Ok(open) => {
                holdings.found.extend(wanted.extract_if(.., |inode| open.contains(inode)).map(|inode| (inode, pid)))
            }
            Err(_) => holdings.hidden |= procfs::stat(pid).is_some_and(|stat| !stat.dying),
        }
    }
    holdings
}

/// A workload's own processes, without the workloads nested in it. `None` if they can't be seen from here.
pub(crate) fn members_of(live: &Live, all: &[Entry]) -> Option<Vec<Member>> {
    let observer = backend::observe(live)?;
    let guards: HashSet<Pid> =
        all.iter().filter(|entry| entry.guarded).flat_map(|entry| entry.live.guards()).map(|guard| guard.pid).collect();
    observer(&mut |pid| guards.contains(&pid))
}

pub(crate) fn holdings_of(store: &Store, entry: &Entry, all: &[Entry], inodes: &[u64]) -> Holdings {
    let live = &entry.live;
    if live.keeper.is_none() && !entry.damaged {
        // Its command has not started.
        return Holdings::default();
    }
    let seen =
        members_of(live, all).map_or(Holdings { found: Vec::new(), hidden: true }, |members| search(&members, inodes));
    if !seen.hidden || seen.found.len() == inodes.len() || inodes.len() > MAX_INODES {
        return seen;
    }
    // Through a fence or from another PID namespace, only the keeper can look.
    let mut told = Holdings::default();
    for inodes in inodes.chunks(INODES_PER_REQUEST) {
        match store.ask(&live.address(), Request::Holders { inodes: inodes.to_vec() }, Some(KEEPER_TIMEOUT)) {
            Ok(Some(Reply::Holders { found, hidden })) => {
                told.found.extend(found);
                told.hidden |= hidden;
            }
            Ok(None) if matches!(store.entry(&live.record.id), Ok(None)) => return Holdings::default(),
            _ => return seen,
        }
    }
    told
}

/// Whether the socket was made in the workload's cgroup.
fn made_in(live: &Live, listener: &Listener) -> bool {
    live.realm.same_boot(procfs::realm())
        && listener.cgroup.is_some()
        && live.cgroup.as_ref().is_some_and(|cgroup| cgroup.of_sockets() == listener.cgroup)
}

/// Whether the cgroups show that the socket is not the workload's.
fn made_elsewhere(live: &Live, listener: &Listener) -> bool {
    listener.cgroup.is_some() && live.cgroup.is_some() && !made_in(live, listener)
}

/// The private network that this process is in.
fn own_network(entries: &[Entry]) -> Option<&Name> {
    let here = procfs::realm().net_namespace;
    entries
        .iter()
        .filter(|it| it.guarded && it.live.realm.net_namespace == here)
        .find_map(|it| it.live.network.as_ref())
}

/// The holder of each listener of this process's network, in order.
pub(crate) fn attribute<'a>(store: &Store, entries: &'a [Entry], listeners: &[Listener]) -> Vec<Holder<'a>> {
    attribute_in(own_network(entries), store, entries, listeners)
}

/// [`attribute`] for the listeners of this private network, or of none.
pub(crate) fn attribute_in<'a>(
    network: Option<&Name>,
    store: &Store,
    entries: &'a [Entry],
    listeners: &[Listener],
) -> Vec<Holder<'a>> {
    let leased = |live: &Live, listener: &Listener| live.record.port() == Some(listener.address.port());
    // A holder listens only in its network. What is in another one has no sockets here, and may hide its descriptors.
    let is_there = |live: &Live| held_by(&live.record).or(live.network.as_ref()) == network;
    // The cgroup and the lease say where to look first. Descriptors decide, because a workload
    // without a cgroup can run inside one that has.
    let mut order: Vec<&Entry> = entries.iter().filter(|entry| is_there(&entry.live)).collect();
    order.sort_by_key(|entry| {
        !listeners.iter().any(|listener| made_in(&entry.live, listener) || leased(&entry.live, listener))
    });

    let mut holders = vec![Holder::Nobody; listeners.len()];
    for live in order.iter().map(|entry| &entry.live).filter(|live| live.realm.same_pids(procfs::realm())) {
        for (listener, holder) in listeners.iter().zip(&mut holders) {
            if let Some(pid) = live.container.as_ref().and_then(|container| container.holder_of(listener)) {
                *holder = Holder::Workload { live, pid: Some(pid) };
            }
        }
    }
    let mut hidden = Vec::new();
    for entry in order {
        let open = listeners.iter().zip(&holders).filter(|(_, holder)| matches!(holder, Holder::Nobody));
        let wanted: Vec<u64> = open.map(|(listener, _)| listener.inode).collect();
        if wanted.is_empty() {
            break;
        }
        let holdings = holdings_of(store, entry, entries, &wanted);
        for (listener, holder) in listeners.iter().zip(&mut holders) {
            if let Some((_, pid)) = holdings.found.iter().find(|(inode, _)| *inode == listener.inode) {
                *holder = Holder::Workload { live: &entry.live, pid: Some(*pid) };
            }
        }
        if holdings.hidden {
            hidden.push(&entry.live);
        }
    }
    for (listener, holder) in listeners.iter().zip(&mut holders) {
        if matches!(holder, Holder::Nobody) {
            *holder = holder_among_hidden(&hidden, listener);
        }
    }
    holders
}

/// For a listener that no process was seen to hold. `hidden` are the workloads whose descriptors could not all be read.
fn holder_among_hidden<'a>(hidden: &[&'a Live], listener: &Listener) -> Holder<'a> {
    if !sockets::is_traceable(listener) {
        Holder::Unknown
    } else if let Some(live) = hidden.iter().find(|live| made_in(live, listener)) {
        Holder::Workload { live, pid: None }
    } else if hidden.iter().all(|live| made_elsewhere(live, listener)) {
        Holder::Nobody
    } else {
        Holder::Unknown
    }
}

/// Waits for the workloads' processes that are dying, and for a front that is ending the tree of a dead keeper. Their
/// sockets still listen when no descriptor shows them any more, and so look like a stranger's.
/// Returns whether all of them have gone. `listeners` are those in question, as far as they are known.
pub(crate) fn wait_for_dying(entries: &[Entry], listeners: &[Listener]) -> bool {
    let mut dying = Vec::new();
    for live in entries.iter().map(|entry| &entry.live).filter(|live| live.realm.same_pids(procfs::realm())) {
        if !listeners.is_empty() && listeners.iter().all(|listener| made_elsewhere(live, listener)) {
            continue;
        }
        for member in members_of(live, entries).unwrap_or_default() {
            dying.extend(procfs::stat(member.pid()).filter(procfs::is_dying).map(|stat| stat.identity));
        }
        if live.keeper.is_some_and(|keeper| !procfs::is_running(keeper)) {
            dying.extend(live.front);
        }
    }
    let deadline = clock::awake() + DYING_TIMEOUT;
    loop {
        dying.retain(|process| procfs::is_running(*process));
        if dying.is_empty() || clock::awake() >= deadline {
            return dying.is_empty();
        }
        std::thread::sleep(DYING_POLL_INTERVAL);
    }
}

/// Searches every process, newest first, for the holder of a socket.
pub(crate) fn find_stranger(inode: u64) -> Option<Pid> {
    procfs::all_pids().into_iter().rev().find(|pid| procfs::socket_inodes(*pid).is_ok_and(|open| open.contains(&inode)))
}

/// The lowest port that the process listens on.
pub(crate) fn listening_port(pid: Pid) -> Option<u16> {
    let inodes = procfs::socket_inodes(pid).ok()?;
    if inodes.is_empty() {
        return None;
    }
    let own = sockets::listeners(None).ok()?.into_iter().filter(|listener| inodes.contains(&listener.inode));
    own.map(|listener| listener.address.port()).min()
}
