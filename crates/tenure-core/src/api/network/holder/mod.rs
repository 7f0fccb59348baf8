//! The process that holds a private network. It is the command of a service, and itself stays outside.
//!
//! It hands out the namespaces, relays the shared ports and DNS, keeps pasta running, and exits with the network's last
//! workload. If it is killed, its next generation takes the namespaces back from one of those workloads, or
//! from a caller that is about to start one.

mod clients;
mod dns;
mod members;
mod pasta;
pub(in crate::api) mod ssh;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io, thread};

use tenure_sys::log::LogFailure;
use tenure_sys::network::{self, Namespaces, Server};
use tenure_sys::{fd, process};

use self::clients::Clients;
use self::members::{members, take_over_or_create, wait_for_exit};
use self::pasta::Pasta;
pub(super) use self::pasta::try_once as try_pasta;
use super::{entrants, tmux};
use crate::api::caller::Caller;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Name;
use crate::model::network as rules;
use crate::net::private::{Host, relay};
use crate::role::Role;
use crate::stderr::say;
use crate::store::live::Live;
use crate::store::mailbox::Request;
use crate::store::services::{Note, ServiceFolder};
use crate::store::{Store, create_folder};

pub(super) const READY_LINE: &str = "the network is ready";
pub(super) const ALLOW_NAMESPACES: &str = "allow user namespaces: on Ubuntu with an AppArmor profile for tenure that has \
    `userns,`, elsewhere with the sysctl user.max_user_namespaces, and in a container with its seccomp profile";
/// How long a new network waits for the caller that has started it.
const FIRST_CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it waits before it asks again about workloads that it could not read or reach.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const LONG_WAIT: Duration = Duration::from_secs(86_400);

struct Holder {
    caller: Caller,
    store: Store,
    name: Name,
    /// This generation has made the network, and has not taken it over.
    is_new: bool,
    host: Host,
    namespaces: Namespaces,
    pasta: Pasta,
    clients: Clients,
    shared_ports: Mutex<BTreeSet<u16>>,
    name_servers: dns::Relays,
}

/// The command of a network's service. It returns only with an error.
pub fn run() -> Result<u8> {
    process::set_name(Role::NetworkHolder.process_name());
    let caller = Caller::identify(None)?;
    let Some(name) = caller.workload().and_then(rules::held_by).cloned() else {
        return give_up(&caller);
    };
    let store = caller.store()?.clone();
    let folder = store.network_folder(&name);
    create_folder(&folder).cannot("make a folder for the private network")?;

    // A caller publishes its workload before it exits, so this order can't miss both.
    let entrants = entrants::prune(&folder);
    let members = members(&store, &name)?;
    let is_new = members.is_empty() && entrants.is_empty();
    let namespaces = match take_over_or_create(&members, &entrants, &folder) {
        Ok(namespaces) => namespaces,
        Err(error) => {
            if is_new {
                fs::remove_dir_all(&folder).log_failure();
                say(format_args!("no network namespace can be made ({error}); {ALLOW_NAMESPACES}"));
            } else {
                say(format_args!("the network can't be taken over: {error}"));
            }
            // Another generation would fare no better. The next caller starts the service anew, with its own rights.
            if let Some(own) = caller.enclosing.first()
                && let Some(Some(keeper)) = store.connect(&own.address()).log_failure()
            {
                keeper.tell(Request::Stop { within: None }).log_failure();
            }
            process::exit_now(0)
        }
    };
    let host = super::current(&caller).map_or(Host::Here, |outer| Host::Beyond(store.network_folder(&outer)));
    let holder = Arc::new(Holder {
        caller,
        store,
        name,
        is_new,
        host,
        namespaces,
        pasta: Pasta::default(),
        clients: Clients::default(),
        shared_ports: Mutex::default(),
        name_servers: dns::Relays::default(),
    });
    holder.start().cannot("start the private network")?;
    writeln!(io::stdout(), "{READY_LINE}").log_failure();
    // These were clients of an earlier generation, and keep the network in being as its own do.
    entrants.into_iter().for_each(wait_for_exit);
    holder.wait_until_unused();
    tmux::remove_substitute(&folder);
    fs::remove_dir_all(&folder).log_failure();
    holder.exit(0)
}

/// For a process that does not find itself to be the command of a network's service.
fn give_up(caller: &Caller) -> Result<u8> {
    if !std::env::var("TENURE_GENERATION").is_ok_and(|generation| generation != "1") {
        return Err(Error::usage("a private network starts by itself: pass --private-ports to a command"));
    }
    // A read that has failed looks the same at first, and must get another generation.
    let own = std::env::var("TENURE_WORKLOAD").unwrap_or_default();
    if caller.store()?.entries()?.iter().any(|entry| entry.live.record.id.to_string() == own) {
        return Err(Error::system("the private network's holder can't read the state of its own service"));
    }
    // The state folder has been removed. The keeper gives up only a command that was ready and has succeeded.
    writeln!(io::stdout(), "{READY_LINE}").log_failure();
    thread::sleep(RETRY_INTERVAL);
    process::exit_now(0)
}

impl Holder {
    fn start(self: &Arc<Self>) -> io::Result<()> {
        let holder = self.clone();
        thread::Builder::new().spawn(move || holder.pasta.keep_running(&holder.namespaces, &holder.folder()))?;
        self.name_servers.update(&self.namespaces);
        if self.is_new {
            self.notes().write(Note::SharedPorts, &[0_u16; 0]).log_failure();
        }
        self.share_again();
        let (holder, server) = (self.clone(), Server::bind_in(&self.folder())?);
        thread::Builder::new().spawn(move || clients::accept_all(&holder, &server))?;
        let (holder, helper) = (self.clone(), process::open_handle(self.namespaces.helper())?);
        thread::Builder::new().spawn(move || {
            while !fd::is_ready(&helper, LONG_WAIT) {}
            // The next generation gets a new helper.
            holder.exit(1)
        })?;
        self.pasta.wait_for_first_try();
        Ok(())
    }

    fn folder(&self) -> PathBuf {
        self.store.network_folder(&self.name)
    }

    fn notes(&self) -> ServiceFolder {
        self.store.network_notes(&self.name)
    }

    /// The ports that an earlier generation has shared are among these.
    fn noted_ports(&self) -> BTreeSet<u16> {
        if self.is_new { BTreeSet::new() } else { self.notes().read(Note::SharedPorts).unwrap_or_default() }
    }

    /// A port that fails stays noted, and is tried again when the next command enters.
    fn share_again(&self) {
        for port in self.noted_ports() {
            self.share(port).log_failure();
        }
    }

    fn share(&self, port: u16) -> io::Result<()> {
        let mut shared = locked(&self.shared_ports);
        if shared.contains(&port) {
            return Ok(());
        }
        if shared.len() >= rules::MAX_SHARED_PORTS {
            return Err(io::Error::other(format!("a network shares at most {} ports", rules::MAX_SHARED_PORTS)));
        }
        relay::share(&self.namespaces, &self.host, port)?;
        shared.insert(port);
        self.notes().write(Note::SharedPorts, &(&*shared | &self.noted_ports())).log_failure();
        Ok(())
    }

    /// Returns when the network has neither a workload nor a client, and then takes no more clients.
    fn wait_until_unused(&self) {
        if self.is_new {
            self.clients.wait_for_first(FIRST_CLIENT_TIMEOUT);
        }
        loop {
            // A client stays until its workload has been published, so the look below can't miss both.
            let arrivals = self.clients.wait_until_none();
            match members(&self.store, &self.name).log_failure().as_deref() {
                Some([]) if self.clients.close_unless_more_than(arrivals) => return,
                Some([]) => {}
                Some([oldest, ..]) => self.wait_for_end_of(oldest),
                // With the state folder gone, nobody could find this service to end it.
                None if self.folder().try_exists().is_ok_and(|exists| !exists) => return,
                None => thread::sleep(RETRY_INTERVAL),
            }
        }
    }

    fn wait_for_end_of(&self, member: &Live) {
        match self.store.connect(&member.address()).log_failure().flatten() {
            Some(guards) => while !fd::is_ready(&guards, LONG_WAIT) {},
            None => thread::sleep(RETRY_INTERVAL),
        }
    }

    fn exit(&self, code: u8) -> ! {
        // The end of the helper brings a second thread here, whose code must not count.
        static IS_EXITING: Mutex<()> = Mutex::new(());
        let _only_thread = locked(&IS_EXITING);
        self.pasta.stop();
        process::end_child(self.namespaces.helper());
        process::exit_now(code)
    }

    /// Whether a process in this network namespace may use the network. A sandbox that has its own must not get out by
    /// asking for a socket. Worktrees are kept apart against mistakes, not against each other.
    fn admits(&self, namespace: u64) -> bool {
        let (host, own) = (rules::host_of(&self.name), network::namespace_of(self.namespaces.helper()));
        if namespace == host || own.is_ok_and(|own| own == namespace) {
            return true;
        }
        let is_there = |live: &Live| {
            live.realm.net_namespace == namespace && live.network.as_ref().is_some_and(|it| rules::host_of(it) == host)
        };
        self.store.entries().is_ok_and(|entries| entries.iter().any(|entry| entry.guarded && is_there(&entry.live)))
    }
}

/// No lock here guards anything that a panic could leave half made.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
