//! Pinned and stable URLs, and starting the proxy that answers them.

use std::time::Duration;

use tenure_sys::startup;

use super::caller::Caller;
use super::run;
use super::serve::{self, Prepared};
use crate::guard;
use crate::guard::launch;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::SessionName;
use crate::model::record::Record;
use crate::model::route::Route;
use crate::model::spec::{Restart, ServiceSpec, Spec};
use crate::model::time::parse_duration;
use crate::net::sighting::{self, Side};
use crate::plan::Plan;

/// The argument that makes the `tenure` executable run as the proxy. It is internal, and may change in any release.
pub const ROLE: &str = "__proxy";
/// The proxy's name as a service of the shared session.
const NAME: &str = "proxy";
const IDLE_VARIABLE: &str = "TENURE_PROXY_IDLE";
const DEFAULT_IDLE: Duration = Duration::from_secs(600);
const MIN_IDLE: Duration = Duration::from_millis(100);

pub(crate) fn is_proxy(record: &Record) -> bool {
    record.lease.is_some() && record.title() == NAME && record.session == SessionName::shared()
}

/// The URL of a route. It works once this returns.
pub(super) fn url(caller: &Caller, route: &Route) -> Result<String> {
    let store = caller.store()?;
    if route.session == SessionName::shared() && route.name.as_str() == NAME {
        return Err(Error::usage("the proxy has no route to itself: leave out --pinned and --stable"));
    }
    store.publish_route(route).cannot("write down the route")?;
    let proxy = start(caller)?;
    let port = proxy.port().unwrap_or_default();
    let sightings = sighting::look(store, &proxy.id, Some(port), &[])?;
    if sightings.is_empty() || sightings.iter().any(|seen| matches!(seen.side, Side::Foreign(_))) {
        return Err(Error::unknown(format!(
            "port {port} is not the proxy's here: it may have been started in another network namespace. \
             Stop it with `tenure stop proxy --session @shared`, or use the direct URL"
        )));
    }
    Ok(route.url(port))
}

/// Returns the record of the proxy once it is ready, whoever started it.
fn start(caller: &Caller) -> Result<Record> {
    idle_time()?;
    let session = SessionName::shared();
    caller.store()?.register_session(&session, None).cannot("start the proxy")?;
    let spec = Spec {
        name: Some(NAME.parse()?),
        backoff: Duration::from_millis(50),
        service: Some(ServiceSpec { ttl: None, restart: Restart::OnFailure, ..ServiceSpec::default() }),
        ..Spec::new(vec![startup::own_program().into(), ROLE.into()])
    };
    let plan = Plan { origin: run::origin(caller, &spec), ..run::plan_in(session, caller, spec) };
    let mut prepared = serve::prepare(caller, plan.clone())?;
    // The first release's proxy knows no places, and would send a route to any service of its name.
    if let Prepared::Existing(served) = &prepared
        && let Some(old) = caller.store()?.entry(&served.record.id)?.filter(|entry| entry.live.origin.is_none())
    {
        guard::stop::stop_all(caller.store()?, &[old.live], None)?;
        prepared = serve::prepare(caller, plan)?;
    }
    let served = match prepared {
        Prepared::Existing(served) => *served,
        Prepared::New(start) => {
            let mut command = launch::own_command();
            // The proxy may outlive the caller's folder, so it does not run there.
            command.current_dir("/");
            start.launch(command, &mut |_, _| {})?
        }
    };
    if served.is_up() {
        return Ok(served.record);
    }
    let last_line = served.log_tail.lines().next_back().map(|line| line.trim_start_matches("tenure: ").to_owned());
    let why = last_line.or(served.retry_reason).or(served.record.reason).unwrap_or_default();
    Err(Error::system(format!("the proxy did not start: {why}; the direct URL needs no proxy")))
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
