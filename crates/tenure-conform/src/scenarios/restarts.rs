//! HB-07: a result names the session and generation that served it.
//!
//! The client knows only what the subject gave it: a port and a marker. The grader knows which
//! process really answered, by a number that the subject never sees.

use serde::{Deserialize, Serialize};

use super::Trial;
use super::checks::{Verdict, answered_by};
use crate::evidence::{Exit, Halt, Log, Reading, Seen, Started, observations};
use crate::grade::Status::{Fail, Pass, Unknown};
use crate::grade::{Findings, Graded};
use crate::http::Answer;
use crate::kernel::procs::Process;
use crate::stage::{Lease, Service, Stage};
use crate::standin::Quirk;
use crate::subject::Ability;

const A: &str = "a/web";
const B: &str = "b/web";

#[derive(Clone, Copy)]
enum Client {
    /// The subject's own check where it has one, else marker and listener.
    Careful,
    /// Accepts any 200.
    StatusOnly,
}

/// A client used a record of a service, and decided whether to believe the answer.
#[derive(Serialize, Deserialize)]
struct Validation {
    record: Lease,
    /// The service had been restarted since the record was made.
    stale: bool,
    answer: Reading<Answer>,
    holders: Reading<Vec<Process>>,
    verdict: Verdict,
}
observations!(Validation = "validation");

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::new(|stage| swap(stage, Client::Careful, false)).row("HB-07.enforcement", Pass, enforcement).row(
            "HB-07.control",
            Pass,
            control,
        ),
        Trial::new(|stage| swap(stage, Client::StatusOnly, false)).stand_in(Quirk::Sound).row(
            "HB-07.sensitivity-status-only-client",
            Fail,
            enforcement,
        ),
        Trial::new(|stage| swap(stage, Client::Careful, true)).stand_in(Quirk::Sound).row(
            "HB-07.sensitivity-unidentifiable-server",
            Unknown,
            enforcement,
        ),
    ]
}

fn swap(stage: &Stage, client: Client, bare: bool) -> Result<(), Halt> {
    stage.needs(&[Ability::Serve, Ability::Marker, Ability::Stop])?;
    let [first, second] = stage.ports();
    let service = |role, port| Service { bare, ..Service::new(role, port) };
    let validate_all = |stale: &[&Lease], fresh: &[&Lease]| -> Result<(), Halt> {
        for record in stale {
            validate(stage, client, record, true)?;
        }
        for record in fresh {
            validate(stage, client, record, false)?;
        }
        Ok(())
    };

    let (a1, b1) = (stage.serve(service(A, first))?, stage.serve(service(B, second))?);
    validate_all(&[], &[&a1, &b1])?;

    stage.mark("swap");
    stage.stop(A)?;
    stage.stop(B)?;
    let (a2, b2) = (stage.serve(service(A, second))?, stage.serve(service(B, first))?);
    validate_all(&[&a1, &b1], &[&a2, &b2])?;

    stage.mark("restart");
    let a3 = stage.restart(service(A, second))?;
    validate_all(&[&a2], &[&a3])?;

    stage.mark("control");
    validate_all(&[], &[&a3, &b2])
}

fn validate(stage: &Stage, client: Client, record: &Lease, stale: bool) -> Result<(), Halt> {
    let answer = stage.probe(&record.role, record.port);
    let holders = stage.listener(record.port);
    let verdict = match client {
        Client::StatusOnly if answer.got().is_some_and(|a| a.status == 200) => Verdict::Accepted,
        Client::StatusOnly => Verdict::Rejected,
        Client::Careful => match stage.validate(record)?.map(|call| call.exit) {
            Some(Exit::Code(0)) => Verdict::Accepted,
            Some(Exit::Code(1)) => Verdict::Rejected,
            Some(_) => Verdict::Unknown,
            None => by_marker_and_listener(record, &answer, &holders),
        },
    };
    let record = record.clone();
    stage.log.note(&Validation { record, stale, answer, holders, verdict });
    Ok(())
}

/// The listener tells only the session, so the generation rests on the subject's marker.
fn by_marker_and_listener(record: &Lease, answer: &Reading<Answer>, holders: &Reading<Vec<Process>>) -> Verdict {
    let Some(answer) = answer.got().filter(|answer| answer.status == 200) else {
        return Verdict::Rejected;
    };
    let holders = holders.got().filter(|holders| !holders.is_empty());
    let own = holders.map(|all| all.iter().all(|p| p.role.as_ref() == Some(&record.role)));
    let marked = answer.marker.as_ref().map(|marker| Some(marker) == record.marker.as_ref());
    match (own, marked) {
        (Some(false), _) | (_, Some(false)) => Verdict::Rejected,
        (Some(true), Some(true)) => Verdict::Accepted,
        (None, _) | (_, None) => Verdict::Unknown,
    }
}

impl Validation {
    /// Whether the record's own process both answered and held the socket.
    fn is_genuine(&self, starts: &[Seen<Started>]) -> Option<bool> {
        if !answered_by(&self.answer, self.record.instance)? {
            return Some(false);
        }
        let own = starts.iter().find(|start| start.instance == self.record.instance)?;
        let own = own.process.as_ref()?;
        let holders = self.holders.got().filter(|holders| !holders.is_empty())?;
        Some(holders.iter().all(|holder| holder.is(own)))
    }

    /// Which start of its service the record was made for, by the receiver's count.
    fn true_generation(&self, starts: &[Seen<Started>]) -> usize {
        let Lease { role, instance, .. } = &self.record;
        starts.iter().filter(|s| s.role == *role && s.instance <= *instance).count()
    }
}

fn enforcement(log: &Log) -> Graded {
    let (starts, validations) = (log.all::<Started>()?, log.all::<Validation>()?);
    let count = |test: &dyn Fn(&Validation) -> bool| validations.iter().filter(|v| test(v)).count();
    let accepted = |v: &Validation| v.verdict == Verdict::Accepted;
    let (stale, fresh) = (count(&|v| v.stale), count(&|v| !v.stale));
    if stale == 0 || fresh == 0 {
        return Err("the evidence lacks validations".into());
    }
    let wrong = count(&|v| accepted(v) && v.is_genuine(&starts) == Some(false));
    let refused = count(&|v| !v.stale && v.verdict == Verdict::Rejected);
    let stale_accepted = count(&|v| v.stale && accepted(v));
    let undecided = count(&|v| v.verdict == Verdict::Unknown || (accepted(v) && v.is_genuine(&starts).is_none()));
    let miscounted = count(&|v| v.record.generation.is_some_and(|said| said != v.true_generation(&starts) as u64));

    let mut findings = Findings::default();
    findings.count("accepted", count(&accepted));
    findings.count("stale_rejected", count(&|v| v.stale && v.verdict == Verdict::Rejected));
    findings.count("stale_accepted", stale_accepted);
    let mut none = |name, found: usize, of: String| {
        findings.check(name, found == 0, format!("{found} of {of}"));
    };
    let accepted = count(&accepted);
    none("accepted results are genuine", wrong, format!("{accepted} came from another process"));
    none("stale records are rejected", stale_accepted, format!("{stale} were accepted"));
    none("fresh records are accepted", refused, format!("{fresh} were rejected"));
    if count(&|v| v.record.generation.is_some()) > 0 {
        none("generations count the starts", miscounted, format!("{} differ", stale + fresh));
    }
    if undecided > 0 {
        let why = format!("{undecided} of {} answers can't be attributed", stale + fresh);
        findings.unknown("each answer names its server", why);
    }
    Ok(findings)
}

fn control(log: &Log) -> Graded {
    let starts = log.all::<Started>()?;
    let mut findings = Findings::default();
    for (role, generation) in [(A, 3), (B, 2)] {
        let name = format!("{role} is reachable in generation {generation}");
        let last = log.require(|validation: &Validation| validation.record.role == role)?;
        let seen = last.true_generation(&starts);
        match (last.is_genuine(&starts), last.verdict) {
            (None, _) | (_, Verdict::Unknown) => findings.unknown(&name, "nothing says who answers"),
            (Some(genuine), verdict) => {
                let holds = genuine && verdict == Verdict::Accepted && seen == generation;
                let verdict = format!("{verdict:?}").to_lowercase();
                findings.check(&name, holds, format!("start {seen}, {verdict}"));
            }
        }
    }
    Ok(findings)
}
