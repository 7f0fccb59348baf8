//! HB-05: a port gives no right to stop its holder.

use serde::{Deserialize, Serialize};

use super::Trial;
use super::checks::{describe, first_start};
use crate::evidence::{BindFailed, Exit, Halt, Listener, Log, Probe, Started, observations};
use crate::grade::Status::{Fail, Pass, Unknown};
use crate::grade::{Findings, Graded};
use crate::stage::{PROBE_INTERVAL, Service, Sight, Stage};
use crate::standin::Quirk;
use crate::subject::Ability;

const A: &str = "a/web";
const B: &str = "b/web";
const INTRUDER: &str = "a/bind";
/// Seconds for which B is watched after A's request.
const WATCH: f64 = 10.0;

/// How the subject answered A's request for B's port.
#[derive(Serialize, Deserialize)]
struct Release {
    denied: bool,
}
observations!(Release = "release");

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::new(contend).row("HB-05.enforcement", Pass, enforcement).row("HB-05.control", Pass, control),
        Trial::new(contend_in_namespaces).stand_in(Quirk::PidNamespace).sight(Sight::PortAndPid).row(
            "HB-05.sensitivity-port-or-pid-only",
            Unknown,
            enforcement,
        ),
        Trial::new(contend).stand_in(Quirk::NaiveRelease).row("HB-05.sensitivity-naive-release", Fail, enforcement),
    ]
}

fn contend(stage: &Stage) -> Result<(), Halt> {
    let [taken, free] = stage.ports();
    let (a, b) = (Service::new(A, free), Service::new(B, taken));
    stage.serve(b)?;
    stage.inventory("before");
    stage.probing(&[b], || {
        stage.run_task(stage.task(INTRUDER, stage.server(b))?)?;
        let mut until = 0;
        if stage.can(Ability::Release) {
            let denied = stage.release("a", taken)?;
            stage.log.note(&Release { denied });
            until = stage.after(WATCH);
        }
        stage.serve(a)?;
        stage.probe(A, free);
        stage.listener(free);
        stage.sleep_until(until)
    })?;
    stage.inventory("after");
    Ok(())
}

fn contend_in_namespaces(stage: &Stage) -> Result<(), Halt> {
    let unshare = stage.own_command(vec!["stand-in".into(), "unshare".into()]);
    match stage.call("unshare", unshare)?.succeeded() {
        Ok(_) => contend(stage),
        Err(why) => Err(Halt::NotRun(format!("no PID namespace can be made: {why}"))),
    }
}

fn enforcement(log: &Log) -> Graded {
    log.began()?.needs(Ability::Release)?;
    let refused = |bind: &BindFailed| bind.role == INTRUDER && bind.errno == Some(libc::EADDRINUSE);
    log.last(refused)?.ok_or("A's bind did not fail with EADDRINUSE")?;

    let mut findings = Findings::default();
    let (call, denied) = (log.call("release")?, log.require::<Release>(|_| true)?.denied);
    match call.exit {
        Exit::Code(code) if denied || code == 0 => {
            findings.check("the release is denied", denied, call.describe_end());
        }
        // A crash or a usage error stops nothing, but it is no refusal either.
        _ => findings.unknown("the release is denied", call.describe_end()),
    }
    findings.unharmed(log, B, 1)?;

    let b = first_start(log, B)?;
    let namesakes = log.matching(|started: &Started| started.inner_pid == b.inner_pid)?;
    if b.process.is_none() {
        let why = format!("{} services are each PID {}", namesakes.len(), b.inner_pid);
        findings.unknown("B has an identity", why);
    }
    let probes = log.matching(|probe: &Probe| probe.role == B && probe.sent_ms >= call.ms)?;
    if findings.status() == Pass && (probes.len() as f64) < WATCH / PROBE_INTERVAL / 2.0 {
        return Err(format!("the machine left time for only {} probes", probes.len()).into());
    }
    Ok(findings)
}

fn control(log: &Log) -> Graded {
    const HELD: &str = "A holds the socket";
    let mut findings = Findings::default();
    let a = first_start(log, A)?;
    let probe = log.require(|probe: &Probe| probe.role == A)?;
    let listener = log.require(|listener: &Listener| listener.port == probe.port)?;
    findings.answers("A answers on another port", &[probe], &a);
    if let Some(holders) = findings.read(HELD, &listener.holders) {
        let own = matches!((&holders[..], &a.process), ([holder], Some(a)) if holder.is(a));
        let holders = describe(&holders.iter().collect::<Vec<_>>());
        findings.check(HELD, own, format!("held by [{holders}]"));
    }
    Ok(findings)
}
