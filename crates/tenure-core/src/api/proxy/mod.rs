//! Pinned and stable URLs, and starting the proxy that answers them.

pub mod stable;

use std::time::Duration;

use tenure_sys::handover::Child;
use tenure_sys::log::LogFailure;
use tenure_sys::sockets;

use super::caller::Caller;
use super::config::UserConfig;
use super::serve::{self, Prepared};
use super::{listening, network, run};
use crate::guard;
use crate::host;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::SessionName;
use crate::model::record::Record;
use crate::model::route::{self, Route};
use crate::model::sandbox::Maker;
use crate::model::spec::{Restart, ServiceSpec, Spec};
use crate::model::time::parse_duration;
use crate::net::sighting::{self, Side};
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Entry;

/// The argument that makes the `tenure` executable run as the proxy. It is internal, and may change in any release.
pub const ROLE: &str = "__proxy";
/// The proxy's name as a service of the shared session.
pub(super) const NAME: &str = "proxy";
const STOP_COMMAND: &str = "`tenure stop proxy --session @shared`";
const PORT_VARIABLE: &str = "TENURE_PROXY_PORT";
const IDLE_VARIABLE: &str = "TENURE_PROXY_IDLE";
const DEFAULT_IDLE: Duration = Duration::from_secs(600);
const MIN_IDLE: Duration = Duration::from_millis(100);

pub(crate) fn is_proxy(record: &Record) -> bool {
    record.lease.is_some() && record.title() == NAME && record.session == SessionName::shared()
}

/// The URL of a route, which works once this returns. With `is_in_stack`, a stable route gets its name in the
/// worktree's stack.
pub(super) fn url(caller: &Caller, route: &Route, is_in_stack: bool) -> Result<String> {
    if route.session == SessionName::shared() && route.name.as_str() == NAME {
        return Err(Error::usage("the proxy has no route to itself: leave out --pinned and --stable"));
    }
    let host = stable::publish(caller.store()?, route, is_in_stack)?;
    Ok(route::url(&host, port_for_thread(caller)?))
}

/// [`port`] for a caller that may have threads.
pub(super) fn port_for_thread(caller: &Caller) -> Result<u16> {
    let (port, front) = find_or_start(caller, &caller.store()?.entries()?)?;
    serve::reap_in_background(front);
    Ok(port)
}

/// The port of the proxy, which is started if need be. This leaves no thread behind, so the caller may go on to become
/// a front. `entries` are all the live workloads.
pub(super) fn port(caller: &Caller, entries: &[Entry]) -> Result<u16> {
    Ok(find_or_start(caller, entries)?.0)
}

/// Returns the proxy's port, and its front if that is now the caller's child.
fn find_or_start(caller: &Caller, entries: &[Entry]) -> Result<(u16, Option<Child>)> {
    // A proxy that was started inside could not be reached by a person.
    if let Some(network) = network::current(caller) {
        return Ok((network::proxy_port(caller, &network)?, None));
    }
    if crate::sandbox::current().is_some_and(|sandbox| sandbox.has_own_network && sandbox.maker != Maker::Other) {
        return Err(Error::usage("the proxy can't be used in a sandbox that has a localhost of its own"));
    }
    // A mistake in this setting would otherwise show only in the proxy's log.
    idle_time()?;
    let (store, chosen) = (caller.store()?, ChosenPort::read()?);
    // One of the first release has no origin.
    let is_ready = |Entry { live, guarded, .. }: &&Entry| {
        *guarded && live.ready && live.origin.is_some() && is_proxy(&live.record)
    };
    let (proxy, front) = match entries.iter().find(is_ready).map(|entry| &entry.live.record) {
        Some(running) if holds_its_port(store, running, entries) => (running.clone(), None),
        _ => start(caller, chosen.as_ref())?,
    };
    let port = proxy.port().unwrap_or_default();
    match chosen {
        Some(chosen) if chosen.port != port => Err(Error::failed(format!(
            "the proxy is running on port {port}, but {} asks for {}: stop it with {STOP_COMMAND}, and ask again",
            chosen.source, chosen.port
        ))),
        _ => Ok((port, front)),
    }
}

fn holds_its_port(store: &Store, proxy: &Record, entries: &[Entry]) -> bool {
    let listeners = sockets::listeners(Some(proxy.port().unwrap_or_default())).log_failure().unwrap_or_default();
    let sightings = sighting::classify(store, &proxy.id, entries, listeners);
    !sightings.is_empty() && !sightings.iter().any(|seen| matches!(seen.side, Side::Foreign(_)))
}

/// The port that the user has set. A project can't set one, because any workload can edit its file.
struct ChosenPort {
    port: u16,
    source: &'static str,
}

impl ChosenPort {
    fn read() -> Result<Option<Self>> {
        let Some(text) = std::env::var_os(PORT_VARIABLE).filter(|text| !text.is_empty()) else {
            return Ok(UserConfig::load()?.proxy_port.map(|port| Self { port, source: "proxy_port in your config" }));
        };
        match text.to_string_lossy().trim().parse() {
            Ok(port @ 1..) => Ok(Some(Self { port, source: PORT_VARIABLE })),
            _ => Err(Error::usage(format!("{PORT_VARIABLE}: use a number from 1 to 65535"))),
        }
    }

    fn check_free(&self) -> Result<()> {
        let Self { port, source } = self;
        if listening::is_taken(*port) {
            return Err(Error::failed(format!(
                "the proxy can't have port {port}, which {source} asks for: it is taken. \
                 See `tenure port {port}`, or set another"
            )));
        }
        Ok(())
    }
}

/// Returns the record of the proxy once it is ready, whoever started it.
fn start(caller: &Caller, chosen: Option<&ChosenPort>) -> Result<(Record, Option<Child>)> {
    let (store, session) = (caller.store()?, SessionName::shared());
    let program = host::executable().cannot("start the proxy")?;
    store.register_session(&session, None).cannot("start the proxy")?;
    let service = ServiceSpec {
        ttl: None,
        restart: Restart::OnFailure,
        port: chosen.map(|chosen| chosen.port),
        strict_port: chosen.is_some(),
        ..ServiceSpec::default()
    };
    let spec = Spec {
        name: Some(NAME.parse()?),
        backoff: Duration::from_millis(50),
        service: Some(service),
        ..Spec::new(vec![program.into(), ROLE.into()])
    };
    // The proxy serves every worktree, so it must not count as part of the caller's stack.
    let origin = run::origin(&caller.working_in(&session), &spec);
    // It is Tenure's own code and takes nothing from a project, so it stays out of the caller's sandbox.
    let plan = Plan { origin, policy: None, ..run::plan_in(session, caller, spec) };
    let mut prepared = serve::prepare(caller, plan.clone())?;
    // The first release's proxy knows neither places nor the names of a worktree's stack. The new one takes its port.
    if let Prepared::Existing(served) = &prepared
        && let Some(old) = store.entry(&served.record.id)?.filter(|entry| entry.live.origin.is_none())
    {
        guard::stop::stop_all(store, &[old.live], None)?;
        prepared = serve::prepare(caller, plan)?;
    }
    let (served, front) = match prepared {
        Prepared::Existing(served) => (*served, None),
        Prepared::New(start) => {
            if let Some(chosen) = chosen {
                chosen.check_free()?;
            }
            start.launch_helper()?
        }
    };
    if !served.is_up() {
        let why = served.why_helper_is_down();
        return Err(Error::system(format!("the proxy did not start: {why}; the direct URL needs no proxy")));
    }
    if !holds_its_port(store, &served.record, &store.entries()?) {
        return Err(Error::unknown(format!(
            "port {} is not the proxy's here: it may have been started in another network namespace. \
             Stop it with {STOP_COMMAND}, or use the direct URL",
            served.record.port().unwrap_or_default()
        )));
    }
    Ok((served.record, front))
}

/// How long the proxy stays with no live service and no request.
pub fn idle_time() -> Result<Duration> {
    let Some(text) = std::env::var_os(IDLE_VARIABLE).filter(|text| !text.is_empty()) else { return Ok(DEFAULT_IDLE) };
    let idle = parse_duration(&text.to_string_lossy())
        .map_err(|why| Error::usage(format!("{IDLE_VARIABLE}: {why}")).caused_by(why));
    Ok(idle?.max(MIN_IDLE))
}

/// The port that this process is to listen on. It fails unless this is the service that [`start`] has started.
pub fn own_port(caller: &Caller) -> Result<u16> {
    let own = caller.workload().filter(|record| is_proxy(record));
    own.and_then(Record::port)
        .ok_or_else(|| Error::usage("the proxy starts by itself: ask for `tenure url NAME --stable`"))
}

/// Ends the proxy's own service when it can't listen. A restart would be offered the same port for ever, while a new
/// start finds a free one.
pub fn give_up(caller: &Caller) -> Result<()> {
    match caller.enclosing.first() {
        Some(own) if is_proxy(&own.record) => guard::stop::ask_to_stop(caller.store()?, own, None),
        _ => Ok(()),
    }
}
