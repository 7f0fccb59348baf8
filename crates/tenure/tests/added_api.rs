//! Uses every public item that the library has gained since the release. The test is that this file compiles.
//!
//! At a release, move all of it to `released_api.rs`.
#![allow(dead_code, reason = "nothing here needs to run")]

use std::borrow::Cow;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use tenure::{
    Attempt, Attribution, Backend, Binding, Containment, Error, Handle, Health, Id, Lease, Listener, Name, OnExit,
    Output, OwnedSession, Owner, Record, Report, Service, ServiceBuilder, Session, SessionName, Stopper, Verdict,
    Workload,
};

fn workload(workload: Workload, service: &Service) -> Workload {
    workload
        .capture(1_usize)
        .with("name")
        .with(service)
        .fresh(true)
        .pinned(true)
        .require_marker(true)
        .private_ports(true)
        .share_ports([1_u16])
}

fn service_builder(workload: Workload) -> ServiceBuilder {
    workload
        .service("name")
        .ttl(Some(Duration::ZERO))
        .port(1_u16)
        .ready("tcp")
        .ready_timeout(Duration::ZERO)
        .health(String::new())
        .sources(["glob"])
        .url("template")
}

fn sessions(owned: &OwnedSession) {
    let _: Result<OwnedSession, Error> = OwnedSession::start("title");
    let _: Result<OwnedSession, Error> = OwnedSession::start_in(Path::new("folder"), String::new());
    let session: &Session = owned;
    let _: Workload = session.workload(Path::new("program"));
    let _: Result<Service, Error> = session.service("name");
}

fn methods() {
    let _: fn(Workload) -> Result<(Record, Output), Error> = Workload::output;
    let _: fn(&mut Handle, Duration) -> Result<Option<Record>, Error> = Handle::wait_timeout;
    let _: fn(&mut Handle) -> Output = Handle::take_output;
    let _: fn(&Handle) -> Stopper = Handle::stopper;
    let _: fn(&Stopper) = Stopper::request_stop;
    let _: fn(&Output) -> Cow<'_, str> = Output::text;

    let _: fn(&OwnedSession) -> &SessionName = OwnedSession::name;
    let _: fn(OwnedSession) -> Result<Report, Error> = OwnedSession::finish;
    let _: fn(&Session, u16) -> Result<Vec<Listener>, Error> = Session::port;
    let _: fn(&Session, u16) -> Result<(), Error> = Session::release_port;
    let _: fn(&Session) -> Result<Report, Error> = Session::report;

    let _: fn(ServiceBuilder) -> Result<Service, Error> = ServiceBuilder::start;
    let _: fn(&Service) -> &Id = Service::id;
    let _: fn(&Service) -> Result<String, Error> = Service::url;
    let _: fn(&Service) -> Result<u16, Error> = Service::port;
    let _: fn(&Service) -> Result<Record, Error> = Service::record;
    let _: fn(&Service) -> Result<Vec<u8>, Error> = Service::logs;
    let _: fn(&mut Service) -> Result<Record, Error> = Service::restart;
    let _: fn(&Service) -> Result<Record, Error> = Service::stop;
    let _: fn(&Service) -> Result<Binding, Error> = Service::bind;
    let _: fn(Binding) -> Result<Record, Error> = Binding::finish;

    let _: fn(&Record) -> Verdict = Verdict::of;
    let _: fn(Verdict) -> bool = Verdict::is_pass;
    let _: fn(Verdict) -> u8 = Verdict::exit_code;
}

fn record_fields(attempt: Attempt, attribution: Attribution, containment: Containment, lease: Lease) {
    let _: Option<String> = attempt.reason;
    let _: Option<bool> = attribution.fresh;
    let _: bool = containment.private_ports;
    let _: Vec<u16> = containment.shared_ports;
    let _: Option<Health> = lease.health;
}

fn listener_fields(listener: Listener) {
    let _: Owner = listener.owner;
    let _: Option<String> = listener.address;
    let _: Option<SessionName> = listener.session;
    let _: Option<Id> = listener.workload;
    let _: Option<Name> = listener.name;
    let _: Option<u32> = listener.pid;
}

fn output_fields(output: Output) {
    let _: Vec<u8> = output.bytes;
    let _: bool = output.truncated;
}

fn report_fields(report: Report) {
    let _: SessionName = report.session;
    let _: Verdict = report.verdict;
    let _: [Vec<Record>; 6] =
        [report.passed, report.failed, report.unknown, report.running, report.retained, report.stale];
    let _: Vec<String> = report.gaps;
}

fn variants() {
    let _ = Backend::Kubernetes;
    let _ = OnExit::Session;
    let _ = [Health::Healthy, Health::Unhealthy, Health::NotListening, Health::Unknown];
    let _ = [Owner::Mine, Owner::Other, Owner::Unmanaged, Owner::Unknown];
    let _ = [Verdict::Pass, Verdict::Fail, Verdict::Unknown];
}

/// Compiles only if each of the types has the traits.
macro_rules! implement {
    ([$($traits:tt)+]: $($type:ty),+) => {{
        fn check<T: $($traits)+>() {}
        $(check::<$type>();)+
    }};
}

fn traits() {
    implement!([Debug + Send + Sync + Unpin]: Binding, Health, Listener, Output, OwnedSession, Owner, Report, Service,
        ServiceBuilder, Stopper, Verdict);
    implement!([Clone]: Health, Listener, Output, Owner, Report, Service, Stopper, Verdict);
    implement!([PartialEq]: Report);
    implement!([Eq]: Health, Listener, Output, Owner, Verdict);
    implement!([Copy]: Health, Owner, Verdict);
    implement!([Hash]: Owner, Verdict);
    implement!([Default]: Health, Output);
    implement!([Display]: Health, Verdict);
    implement!([FromStr<Err = Error>]: Health);
}

fn serde_forms() {
    let _ = serde_json::to_string(&serde_json::from_str::<Health>("").unwrap());
}
