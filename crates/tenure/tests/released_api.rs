//! Uses every public item of the released library. The test is that this file compiles.
//!
//! `scripts/check-upgrade` also compiles it against the released commit. Add to it at each release,
//! and take nothing out.
#![allow(dead_code, reason = "nothing here needs to run")]

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, ChildStdin, ChildStdout, Stdio};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use tenure::{
    Acceptance, Attempt, Attribution, Backend, Build, Cleanup, CleanupState, ContainerInfo, Containment, Error,
    ErrorKind, Evidence, Exit, Handle, Id, Kind, Lease, Limits, Name, OnExit, Outcome, Process, Record, Retained,
    Session, SessionName, Signal, Slot, Timestamp, Trace, Usage, Workload,
};

fn workload(signal: Signal) -> Workload {
    Workload::new("program")
        .arg(OsStr::new("one"))
        .args(["two"])
        .args(vec![OsString::new()])
        .env("NAME", Path::new("value"))
        .env_remove("NAME")
        .env_clear()
        .current_dir("folder")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::inherit())
        .name("name")
        .label("key", String::new())
        .session("session")
        .state_folder("folder")
        .backend(Backend::Cgroup)
        .timeout(Duration::ZERO)
        .grace(Duration::ZERO)
        .signal(signal)
        .on_exit(OnExit::Wait)
        .fail_on_leak(true)
        .fence(true)
        .memory(1_u64)
        .pids(1_u64)
        .cpus(1.0_f64)
        .slice("slice")
        .slot("slot", 1_u32)
        .best_effort(true)
        .ok_codes([1_u32])
        .attempts(1_u32)
        .backoff(Duration::ZERO)
        .retry_on(vec![1_u32])
}

fn workload_with_files(input: File, output: File, errors: File) -> Workload {
    Workload::new(PathBuf::new()).stdin(input).stdout(output).stderr(errors)
}

fn methods() {
    let _: fn(Workload) -> Result<Handle, Error> = Workload::spawn;
    let _: fn(Workload) -> Result<Record, Error> = Workload::run;

    let _: fn(&Handle) -> &Id = Handle::id;
    let _: fn(&Handle) = Handle::request_stop;
    let _: fn(&mut Handle) -> Result<Record, Error> = Handle::wait;
    let _: fn(&mut Handle) -> Result<Record, Error> = Handle::stop;
    let _: fn(&mut Handle) -> Result<Option<Record>, Error> = Handle::try_wait;

    let _: Session = Session::current();
    let _: Session = Session::named("session").state_folder("folder");
    let _: fn(&Session) -> Result<Vec<Record>, Error> = Session::live;
    let _: fn(&Session, usize) -> Result<Vec<Record>, Error> = Session::history;
    let _: fn(&Session) -> Result<Vec<Record>, Error> = Session::end;

    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&Id) -> &str = Id::as_str;
    let _: fn(&Name) -> &str = Name::as_str;
    let _: fn(&SessionName) -> &str = SessionName::as_str;
    let _: fn(Signal) -> i32 = Signal::number;
}

fn wait_on_any_runtime(handle: &mut Handle) -> impl Future<Output = Result<Record, Error>> + Send {
    handle.wait_async()
}

fn handle_fields(handle: &mut Handle) {
    let _: Option<ChildStdin> = handle.stdin.take();
    let _: Option<ChildStdout> = handle.stdout.take();
    let _: Option<ChildStderr> = handle.stderr.take();
}

fn attempt_fields(attempt: Attempt) {
    let _: Timestamp = attempt.started;
    let _: Option<Timestamp> = attempt.ended;
    let _: Option<Exit> = attempt.exit;
}

fn attribution_fields(attribution: Attribution) {
    let _: Name = attribution.name;
    let _: SessionName = attribution.session;
    let _: u64 = attribution.generation;
    let _: Acceptance = attribution.verdict;
    let _: Option<String> = attribution.reason;
    let _: Option<Build> = attribution.build;
    let _: Vec<Evidence> = attribution.evidence;
}

fn build_fields(build: Build) {
    let _: String = build.commit;
    let _: Option<bool> = build.dirty;
}

fn cleanup_fields(cleanup: Cleanup) {
    let _: CleanupState = cleanup.state;
    let _: Vec<Process> = cleanup.ended;
    let _: usize = cleanup.ended_count;
    let _: Vec<Process> = cleanup.survivors;
    let _: Option<Vec<Process>> = cleanup.suspects;
}

fn container_info_fields(container_info: ContainerInfo) {
    let _: String = container_info.id;
    let _: String = container_info.image;
}

fn containment_fields(containment: Containment) {
    let _: Backend = containment.backend;
    let _: Option<String> = containment.slice;
    let _: bool = containment.fence;
    let _: bool = containment.breakaway;
    let _: Limits = containment.limits;
    let _: Vec<String> = containment.sampled;
    let _: Vec<String> = containment.unenforced;
    let _: Option<ContainerInfo> = containment.container;
}

fn exit_fields(exit: Exit) {
    let _: Option<u32> = exit.code;
    let _: Option<Signal> = exit.signal;
}

fn lease_fields(lease: Lease) {
    let _: u64 = lease.generation;
    let _: Option<u16> = lease.port;
    let _: Option<String> = lease.url;
    let _: String = lease.marker;
    let _: Option<Timestamp> = lease.expires;
}

fn limits_fields(limits: Limits) {
    let _: Option<u64> = limits.memory_bytes;
    let _: Option<u64> = limits.pids;
    let _: Option<f64> = limits.cpus;
}

fn process_fields(process: Process) {
    let _: i32 = process.pid;
    let _: String = process.start;
    let _: String = process.command;
}

fn record_fields(record: Record) {
    let _: u32 = record.schema;
    let _: Id = record.id;
    let _: Option<Id> = record.parent;
    let _: SessionName = record.session;
    let _: Kind = record.kind;
    let _: Option<Name> = record.name;
    let _: BTreeMap<String, String> = record.labels;
    let _: Vec<String> = record.command;
    let _: Option<String> = record.cwd;
    let _: Timestamp = record.started;
    let _: Option<Timestamp> = record.ended;
    let _: Outcome = record.outcome;
    let _: Option<Exit> = record.exit;
    let _: Option<u32> = record.tenure_exit;
    let _: Option<String> = record.reason;
    let _: Vec<Attempt> = record.attempts;
    let _: Option<Cleanup> = record.cleanup;
    let _: Vec<Retained> = record.retained;
    let _: Option<Lease> = record.lease;
    let _: Vec<Attribution> = record.attribution;
    let _: Containment = record.containment;
    let _: Option<Slot> = record.slot;
    let _: Usage = record.usage;
    let _: [Option<u64>; 2] = record.open_files_limit;
    let _: Option<Trace> = record.trace;
    let _: bool = record.shortened;
    let _: bool = record.arguments_omitted;
    let _: Option<String> = record.reported_by;
}

fn retained_fields(retained: Retained) {
    let _: Id = retained.id;
    let _: Option<Name> = retained.name;
    let _: SessionName = retained.session;
    let _: u64 = retained.generation;
    let _: Option<Timestamp> = retained.expires;
}

fn slot_fields(slot: Slot) {
    let _: Name = slot.name;
    let _: u32 = slot.places;
    let _: Option<f64> = slot.waited_seconds;
}

fn trace_fields(trace: Trace) {
    let _: String = trace.trace_id;
    let _: String = trace.span_id;
    let _: String = trace.parent_span_id;
    let _: u8 = trace.flags;
}

fn usage_fields(usage: Usage) {
    let _: Option<f64> = usage.wall_seconds;
    let _: Option<f64> = usage.cpu_seconds;
    let _: Option<u64> = usage.peak_memory_bytes;
}

fn variants() {
    let _ = [Acceptance::Accepted, Acceptance::Rejected, Acceptance::Unknown];
    let _ = [
        Backend::Subreaper,
        Backend::Cgroup,
        Backend::Docker,
        Backend::Systemd,
        Backend::Darwin,
        Backend::Job,
        Backend::Unknown,
    ];
    let _ = [CleanupState::Clean, CleanupState::Survivors, CleanupState::Unknown];
    let _ = [ErrorKind::Failed, ErrorKind::Unknown, ErrorKind::Denied, ErrorKind::Usage, ErrorKind::System];
    let _ = [Evidence::Listener, Evidence::Marker, Evidence::Proxy, Evidence::Unknown];
    let _ = [Kind::Task, Kind::Service, Kind::Unknown];
    let _ = [OnExit::Kill, OnExit::Wait];
    let _ = [
        Outcome::Running,
        Outcome::Succeeded,
        Outcome::Failed,
        Outcome::TimedOut,
        Outcome::Interrupted,
        Outcome::Stopped,
        Outcome::Expired,
        Outcome::OutOfMemory,
        Outcome::NotStarted,
        Outcome::Unknown,
    ];
}

/// Compiles only if each of the types has the traits.
macro_rules! implement {
    ([$($traits:tt)+]: $($type:ty),+) => {{
        fn check<T: $($traits)+>() {}
        $(check::<$type>();)+
    }};
}

fn traits() {
    implement!([Debug + Send + Sync + Unpin]: Handle, Workload);
    implement!([UnwindSafe + RefUnwindSafe]: Handle);
    implement!([Debug + Clone + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe]:
        Acceptance, Attempt, Attribution, Backend, Build, Cleanup, CleanupState, ContainerInfo, Containment, Error,
        ErrorKind, Evidence, Exit, Id, Kind, Lease, Limits, Name, OnExit, Outcome, Process, Record, Retained, Session,
        SessionName, Signal, Slot, Timestamp, Trace, Usage);
    implement!([PartialEq]: Acceptance, Attempt, Attribution, Backend, Build, Cleanup, CleanupState, ContainerInfo,
        Containment, ErrorKind, Evidence, Exit, Id, Kind, Lease, Limits, Name, OnExit, Outcome, Process, Record,
        Retained, SessionName, Signal, Slot, Timestamp, Trace, Usage);
    implement!([Eq]: Acceptance, Backend, Build, CleanupState, ErrorKind, Evidence, Exit, Id, Kind, Name, OnExit,
        Outcome, SessionName, Signal, Timestamp, Trace);
    implement!([Copy]: Acceptance, Backend, CleanupState, ErrorKind, Evidence, Exit, Kind, Limits, OnExit, Outcome,
        Signal, Timestamp);
    implement!([Default]: Backend, Cleanup, CleanupState, Containment, Kind, Lease, Limits, Outcome, Usage);
    implement!([Ord]: Id, Name, SessionName, Timestamp);
    implement!([Hash]: Id, Name, SessionName);
    implement!([Display]: Acceptance, Backend, CleanupState, Exit, Id, Kind, Limits, Name, Outcome, SessionName,
        Signal, Slot, Timestamp);
    implement!([FromStr<Err = Error>]: Backend, CleanupState, Id, Kind, Name, OnExit, Outcome, SessionName, Signal,
        Slot);
    implement!([TryFrom<String, Error = Error>]: Id, Name, SessionName, Signal, Timestamp);
    implement!([std::error::Error]: Error);
    implement!([From<Signal>]: String);
    implement!([From<Timestamp>]: SystemTime);
}

/// Compiles only if each of the types has serde's `Serialize` and `Deserialize`.
macro_rules! have_a_serde_form {
    ($($type:ty),+) => {
        $(let _ = serde_json::to_string(&serde_json::from_str::<$type>("").unwrap());)+
    };
}

fn serde_forms() {
    have_a_serde_form!(
        Acceptance,
        Attempt,
        Attribution,
        Backend,
        Build,
        Cleanup,
        CleanupState,
        ContainerInfo,
        Containment,
        Error,
        ErrorKind,
        Evidence,
        Exit,
        Id,
        Kind,
        Lease,
        Limits,
        Name,
        OnExit,
        Outcome,
        Process,
        Record,
        Retained,
        SessionName,
        Signal,
        Slot,
        Timestamp,
        Trace,
        Usage
    );
}
