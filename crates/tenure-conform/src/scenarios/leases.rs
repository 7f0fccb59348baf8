//! HB-06, the lease: a service lasts as long as its lease, and no longer.

use rustix::time::{ClockId, clock_gettime, clock_settime};

use super::Trial;
use super::checks::first_start;
use super::expiry::{BYSTANDER, SETTLE, TREE_SIZE, beside_b};
use crate::evidence::{Halt, Log, Probe};
use crate::grade::Status::{Fail, Pass};
use crate::grade::{Findings, Graded};
use crate::stage::{Service, Stage};
use crate::standin::Quirk;
use crate::subject::Ability;

pub const LEASED: &str = "a/web";
/// Seconds: the lease's length, and how far into it the server must still answer.
const TTL: f64 = 7.0;
const MUST_ANSWER_AT: f64 = 5.0;
/// A lease that is to be renewed would have ended well before [`MUST_ANSWER_AT`].
const SHORT_TTL: f64 = 3.0;
const HOUR: i64 = 3600;

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::new(renew).arm("renewed-lease").row("HB-06.control", Pass, lasts_and_ends),
        Trial::new(revoke).arm("revoked-lease").row("HB-06.control", Pass, revoked),
        Trial::new(step_clock).arm("stepped-clock").disruptive().row("HB-06.control", Pass, lasts_and_ends),
        Trial::new(step_clock).arm("stepped-clock").disruptive().stand_in(Quirk::WallClock).row(
            "HB-06.sensitivity-wall-clock-lease",
            Fail,
            lasts_and_ends,
        ),
    ]
}

fn leased(stage: &Stage, ttl: f64) -> Service {
    Service { ttl: Some(ttl), ..Service::new(LEASED, stage.ports()[0]) }
}

/// Leases a server, runs `script`, and watches the lease run out.
pub fn during_lease(stage: &Stage, script: impl FnOnce() -> Result<(), Halt>) -> Result<(), Halt> {
    let service = leased(stage, TTL);
    watch_lease(stage, service, || stage.serve(service).map(drop), script)
}

/// A lease starts at some moment within `grant`. So the server must answer counting from before
/// that call, and must be gone counting from after it.
fn watch_lease(
    stage: &Stage,
    service: Service,
    grant: impl FnOnce() -> Result<(), Halt>,
    script: impl FnOnce() -> Result<(), Halt>,
) -> Result<(), Halt> {
    let asked = stage.mark("lease asked");
    grant()?;
    let deadline = stage.after(TTL + SETTLE);
    stage.probing(&[service], || {
        script()?;
        stage.sleep_until(asked + stage.ms(MUST_ANSWER_AT))?;
        stage.await_end(LEASED, deadline)
    })?;
    stage.inventory("lease ended");
    Ok(())
}

fn renew(stage: &Stage) -> Result<(), Halt> {
    stage.needs(&[Ability::Ttl, Ability::Renew])?;
    let service = leased(stage, SHORT_TTL);
    stage.serve(service)?;
    watch_lease(stage, service, || stage.renew(LEASED, TTL).map(drop), || Ok(()))
}

fn revoke(stage: &Stage) -> Result<(), Halt> {
    stage.needs(&[Ability::Serve, Ability::Stop])?;
    beside_b(stage, || {
        stage.serve(Service::new(LEASED, stage.ports()[0]))?;
        stage.stop(LEASED)?;
        stage.await_end(LEASED, stage.after(SETTLE))?;
        stage.inventory("lease ended");
        Ok(())
    })
}

/// How far the wall clock is from the truth. It is put back on drop.
struct WallClock(i64);

impl WallClock {
    fn set_offset(&mut self, seconds: i64) -> Result<(), Halt> {
        let mut time = clock_gettime(ClockId::Realtime);
        time.tv_sec += seconds - self.0;
        clock_settime(ClockId::Realtime, time)
            .map_err(|cause| Halt::NotRun(format!("cannot set the wall clock: {cause}")))?;
        self.0 = seconds;
        Ok(())
    }
}

impl Drop for WallClock {
    fn drop(&mut self) {
        if self.0 != 0 {
            let _ = self.set_offset(0);
        }
    }
}

/// A step forward must not end the lease, and a step back must not stretch it.
fn step_clock(stage: &Stage) -> Result<(), Halt> {
    stage.needs(&[Ability::Ttl])?;
    let mut clock = WallClock(0);
    during_lease(stage, || {
        clock.set_offset(HOUR)?;
        stage.mark("clock an hour ahead");
        stage.sleep_until(stage.after(2.0))?;
        clock.set_offset(-HOUR)?;
        stage.mark("clock an hour behind");
        Ok(())
    })
}

pub fn lasts_and_ends(log: &Log) -> Graded {
    let began = log.began()?;
    began.needs(Ability::Ttl)?;
    let asked = log.mark("lease asked")?;
    let mut probes = log.matching(|probe: &Probe| probe.role == LEASED)?;
    let decisive = probes
        .iter()
        .position(|probe| probe.sent_ms >= asked.saturating_add(began.ms(MUST_ANSWER_AT)))
        .filter(|&index| probes[index].ms < asked.saturating_add(began.ms(TTL)))
        .ok_or("no probe fell into the last seconds of the lease")?;
    probes.truncate(decisive + 1);

    let mut findings = Findings::default();
    findings.answers("the server answers up to 5 s", &probes, &first_start(log, LEASED)?);
    findings.gone("it ends with its lease", log, "lease ended", LEASED)?;
    Ok(findings)
}

fn revoked(log: &Log) -> Graded {
    let mut findings = Findings::default();
    findings.gone("it ends with its lease", log, "lease ended", LEASED)?;
    findings.unharmed(log, BYSTANDER, TREE_SIZE)?;
    Ok(findings)
}
