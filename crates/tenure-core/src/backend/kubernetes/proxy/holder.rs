//! The command of a service that runs one `kubectl proxy` for many workloads, and exits once none is using it.
//!
//! It has the kubeconfig and the variables of the caller that started it. A client says which cluster it wants.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tenure_sys::log::LogFailure;
use tenure_sys::signals::{Inheritance, Signals};
use tenure_sys::{clock, fd, process};

use super::process::ProxyProcess;
use crate::backend::container::exec_socket::is_from_sandbox;
use crate::backend::container::{descriptors, notes};
use crate::backend::kubernetes::kubectl::{self, Cluster};
use crate::model::error::{Cannot, Error, Result};
use crate::model::signal::Signal;
use crate::role::Role;
use crate::stderr::say;
use crate::{store, wire};

pub(super) const READY_LINE: &str = "the proxy is on offer";
pub(super) const SOCKET: &str = "socket";
/// A workload has no share for a moment between its plan and its relay, and between two attempts.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

struct Held {
    context: String,
    process: ProxyProcess,
    handle: OwnedFd,
}

/// `argument` is the folder to listen in.
pub(in crate::backend) fn run(argument: &str) -> ! {
    Role::ProxyHolder.assume(&["kubectl"]);
    // Each client takes a descriptor.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).log_failure();
    let served = serve(argument.as_ref());
    store::log_unless_missing(fs::remove_dir_all(argument));
    if let Err(cause) = &served {
        say(format_args!("cannot share a `kubectl proxy`: {cause}"));
    }
    process::exit_now(served.is_err().into())
}

fn serve(folder: &Path) -> io::Result<()> {
    Inheritance::take_over();
    let signals = Signals::open()?;
    store::create_folder(folder)?;
    let listener = notes::listen(folder, SOCKET)?;
    listener.set_nonblocking(true)?;
    writeln!(io::stdout(), "{READY_LINE}")?;
    let (mut held, mut clients, mut idle_since) = (None, Vec::<UnixStream>::new(), clock::awake());
    loop {
        let mut sources = vec![listener.as_fd(), signals.as_fd()];
        sources.extend(clients.iter().map(AsFd::as_fd));
        let time_left = (idle_since + IDLE_TIMEOUT).saturating_sub(clock::awake());
        fd::wait_many(&sources, clients.is_empty().then_some(time_left))?;
        if signals.take().iter().any(|received| received.signal == Signal::TERM) {
            return Ok(());
        }
        if !clients.is_empty() {
            idle_since = clock::awake();
        }
        // A client sends nothing after its request, so anything but a read that would block is its end.
        clients.retain(|client| rustix::io::read(client, &mut [0]) == Err(rustix::io::Errno::AGAIN));
        match listener.accept() {
            Ok((client, _)) => clients.extend(admit(client, &mut held, folder).log_failure()),
            Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause),
            Err(_) if clients.is_empty() && clock::awake() >= idle_since + IDLE_TIMEOUT => return Ok(()),
            Err(_) => {}
        }
    }
}

/// A client that is refused starts a proxy of its own, and reports any failure of that.
fn admit(client: UnixStream, held: &mut Option<Held>, folder: &Path) -> Result<UnixStream> {
    if is_from_sandbox(&client) {
        return Err(Error::system("a client in a sandbox gets no proxy"));
    }
    client.set_read_timeout(Some(REQUEST_TIMEOUT)).cannot("hear a client")?;
    let cluster: Cluster = wire::read(&mut BufReader::new(&client)).cannot("hear a client")?;
    let has_other_context = held.as_ref().is_some_and(|held| held.context != cluster.context);
    if has_other_context || cluster.kubeconfig != kubectl::kubeconfig()? {
        return Err(Error::system("a client wants another cluster"));
    }
    let held = match held {
        Some(held) => held,
        None => {
            let handle = File::open(folder).cannot("open the proxy's folder")?.into();
            held.insert(Held { process: ProxyProcess::new(&cluster, folder), context: cluster.context, handle })
        }
    };
    if !held.process.is_running() {
        held.process.start(&mut held.handle)?;
    }
    let answer = wire::encode(&held.process.log).cannot("answer a client")?;
    descriptors::send_with_descriptor(&client, &answer, held.handle.as_fd()).cannot("answer a client")?;
    client.set_nonblocking(true).cannot("answer a client")?;
    Ok(client)
}
