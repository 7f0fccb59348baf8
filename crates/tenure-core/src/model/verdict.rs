//! From what was observed to an outcome and an exit status.

use tenure_sys::spawn::Failure;

use super::caps::{Cap, format_size};
use super::error::Error;
use super::process::Pid;
use super::record::{CleanupState, Exit, Kind, Outcome};
use super::signal::Signal;
use super::spec::{ServiceSpec, Spec};
use super::text::shell_word;
use super::time::format_duration;

/// Why an attempt was cut short. The first cause stays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Timeout,
    Signal(Signal),
    FrontLost,
    CallerLost,
    Stopped,
    Expired,
    /// The worktree whose stack it belongs to has been removed or moved.
    WorktreeGone,
    Restart,
    ReadyTimeout,
    WrongPort,
    Unhealthy,
    /// The kernel killed a process for the workload's own memory cap.
    OutOfMemory,
    /// Samples showed the tree to be past a cap.
    OverCap(Cap),
    Disrupted(Disruption),
}

/// What has cut a command short that ran in a container.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Disruption {
    Evicted,
    Preempted,
    /// The cluster has stopped the pod for any other reason, such as its deletion.
    Stopped,
    /// Somebody has had the engine stop the container, or the engine is shutting down.
    StoppedByEngine,
    /// It ran in the container of a service, which has ended.
    ServiceEnded,
    /// Its init has heard no heartbeat, and has ended the command.
    Abandoned,
    /// It is not known whether the command has done all its work, or whether it still runs.
    Lost,
    /// Its output could not be written to the caller's file.
    OutputFailed,
}

impl Disruption {
    fn describe(self) -> &'static str {
        match self {
            Self::Evicted => "its pod was evicted",
            Self::Preempted => "its pod was preempted by one of a higher priority",
            Self::Stopped => "its pod was deleted, or stopped by the cluster",
            Self::StoppedByEngine => "its container was stopped by the engine",
            Self::ServiceEnded => "the service whose container it ran in has ended",
            Self::Abandoned => "its container heard nothing from this machine for too long, and ended it",
            Self::Lost => "contact with its container was lost",
            Self::OutputFailed => "its output could not be written",
        }
    }
}

/// What the kernel refused an attempt, for any cap around it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Shortage {
    /// A process was killed.
    pub memory: bool,
    /// A fork failed.
    pub pids: bool,
}

/// Why the command never ran.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Refusal {
    pub code: u8,
    pub reason: String,
}

impl Refusal {
    /// Why a spawned process did not become `program`, with the exit code that a shell gives that.
    pub(crate) fn of_failed_start(failure: Failure, program: &str) -> Refusal {
        match failure {
            Failure::SetUp(cause) => Error::system(format!("cannot prepare the command's process: {cause}")).into(),
            Failure::Exec(cause) if cause.kind() == std::io::ErrorKind::NotFound => {
                let why = if program.contains(std::path::is_separator) {
                    "no such file, or no such interpreter for it"
                } else {
                    "not found on PATH"
                };
                Refusal { code: 127, reason: format!("cannot run '{program}': {why}{}", shell_advice(program)) }
            }
            Failure::Exec(cause) => Refusal { code: 126, reason: format!("cannot run '{program}': {cause}") },
        }
    }
}

/// Tenure runs no shell, and a user may have written the command for one.
fn shell_advice(program: &str) -> String {
    let first_word = program.split_whitespace().next().unwrap_or_default();
    if first_word != program && !first_word.is_empty() {
        format!("; if that is a whole command line, write `-- sh -c {}`", shell_word(program))
    } else if program.split_once('=').is_some_and(|(name, _)| !name.contains(std::path::is_separator)) {
        format!("; to set a variable, write `-- env {} …`", shell_word(program))
    } else {
        String::new()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { code: error.exit_code(), reason: error.to_string() }
    }
}

/// Why a generation is not ready yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Obstacle {
    /// It answers an `http:` test with this status.
    Status(u16),
    /// It has no listener, and a process outside its tree has one on the offered port.
    PortTaken {
        port: u16,
        holder: Option<Pid>,
        may_be_for_it: bool,
    },
    CannotList,
}

impl Obstacle {
    fn describe(self) -> String {
        match self {
            Self::Status(status) => format!("its last HTTP status was {status}, and the test needs 200 to 399"),
            Self::CannotList => "the listening sockets can't be listed here; `tenure doctor` says why".into(),
            Self::PortTaken { port, holder, may_be_for_it } => {
                let holder = holder.map_or("a process".into(), |pid| format!("pid {pid}"));
                let advice = if may_be_for_it {
                    "; if that listens for it, as with `docker run -p`, only a log: or cmd: test can pass"
                } else {
                    ""
                };
                format!("port {port} is held by {holder} outside its tree{advice}")
            }
        }
    }
}

/// What a keeper saw of the last attempt.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ending {
    pub exit: Option<Exit>,
    pub cause: Option<Cause>,
    /// The cause came in the pause after that attempt, or before the first, when there was no command to act on it.
    pub between_attempts: bool,
    /// A service's generation passed its readiness test.
    pub was_ready: bool,
    /// What has last kept it from passing that test, if more is known than that it did not.
    pub obstacle: Option<Obstacle>,
    /// `exit` is only a launcher's, and how its server ended is not known.
    pub unseen: bool,
    /// What the back end has reported. It becomes the cause only if the caller has given none.
    pub disruption: Option<Disruption>,
    pub shortage: Shortage,
    /// All that keeps the cleanup from being clean is an orphan that may as well be a stranger's.
    pub has_only_suspects: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// How Tenure itself ends.
    pub exit: Exit,
    pub reason: Option<String>,
}

impl From<Refusal> for Verdict {
    fn from(refusal: Refusal) -> Self {
        Self { outcome: Outcome::NotStarted, exit: Exit::with_code(refusal.code.into()), reason: Some(refusal.reason) }
    }
}

pub(crate) const UNKNOWN: Exit = Exit::with_code(2);

impl Verdict {
    pub fn unknown(reason: &str) -> Self {
        Self { outcome: Outcome::Unknown, exit: UNKNOWN, reason: Some(reason.into()) }
    }
}

pub fn judge(spec: &Spec, ending: Ending, cleanup: CleanupState, leaked: bool) -> Verdict {
    let mut verdict = match ending.cause {
        Some(cause) => cut_short(spec, ending, cause),
        None => ended_by_itself(spec, ending),
    };
    if spec.is_foreground_service() {
        judge_in_foreground(&mut verdict, ending);
    }
    explain_shortage(&mut verdict, ending);
    if verdict.outcome == Outcome::Succeeded && leaked && spec.fail_on_leak {
        verdict = Verdict {
            outcome: Outcome::Failed,
            exit: Exit::with_code(1),
            reason: Some("the command left processes running".into()),
        };
    }
    let would_pass = verdict.outcome == Outcome::Succeeded || verdict.exit.status() == 0;
    if would_pass && cleanup != CleanupState::Clean {
        // Any other tab of the same terminal can make a suspect, so that alone does not fail a run.
        if spec.fail_on_leak || !ending.has_only_suspects {
            verdict.exit = UNKNOWN;
        }
        verdict.reason.get_or_insert_with(|| "some descendants may still be running".into());
    }
    verdict
}

/// The caller of a service in the foreground gets the command's own exit, and is the usual one to stop it.
fn judge_in_foreground(verdict: &mut Verdict, ending: Ending) {
    let is_by_request = matches!(verdict.outcome, Outcome::Stopped | Outcome::Expired);
    // A service that was never ready has failed, so it does not exit 0.
    if let Some(exit) = ending.exit.filter(|exit| ending.was_ready || exit.status() != 0)
        && (is_by_request || ending.cause.is_none())
        && verdict.outcome != Outcome::Unknown
    {
        verdict.exit = exit;
    }
    if verdict.outcome == Outcome::Interrupted && ending.was_ready && !ending.between_attempts {
        verdict.outcome = Outcome::Stopped;
    }
}

/// A command that fails after losing a process to a cap has run out of memory. Any other keeps its outcome.
fn explain_shortage(verdict: &mut Verdict, Ending { shortage, cause, .. }: Ending) {
    let killed = shortage.memory && verdict.outcome != Outcome::OutOfMemory;
    if killed && cause.is_none() && verdict.outcome == Outcome::Failed {
        verdict.outcome = Outcome::OutOfMemory;
    }
    let mut notes = Vec::from_iter(verdict.reason.take());
    if killed {
        notes.push("the system killed a process of it for lack of memory".into());
    }
    if shortage.pids {
        notes.push("a fork was refused at a cap on processes".into());
    }
    if !notes.is_empty() {
        verdict.reason = Some(notes.join("; "));
    }
}

fn ended_by_itself(spec: &Spec, ending: Ending) -> Verdict {
    let Some(exit) = ending.exit else { return Verdict::unknown("the command's end was not observed") };
    if spec.kind() == Kind::Service && !ending.was_ready {
        return Verdict {
            outcome: Outcome::Failed,
            exit: Exit::with_code(1),
            reason: Some(format!("it ended ({exit}) before it was ready")),
        };
    }
    if ending.unseen {
        return Verdict::unknown("its last process was an orphan, whose end was not observed");
    }
    Verdict { outcome: if spec.accepts(exit) { Outcome::Succeeded } else { Outcome::Failed }, exit, reason: None }
}

fn cut_short(spec: &Spec, ending: Ending, cause: Cause) -> Verdict {
    // With no attempt before the pause, it was waiting for its slot.
    let own = ending.exit.unwrap_or(if ending.between_attempts { Exit::with_code(0) } else { UNKNOWN });
    // The output of a lost command may be incomplete, whatever the cause is.
    let own = if ending.disruption == Some(Disruption::Lost) { UNKNOWN } else { own };
    let never_zero = if own.status() == 0 { Exit::with_code(143) } else { own };
    // Being stopped is how a service is meant to end.
    let on_request = if spec.kind() == Kind::Service && ending.was_ready { Exit::with_code(0) } else { never_zero };
    let killed = if own.status() == 0 { Exit::with_code(137) } else { own };
    let after = |limit: Option<std::time::Duration>| format_duration(limit.unwrap_or_default());
    let (outcome, exit, reason) = match cause {
        Cause::Timeout => (Outcome::TimedOut, Exit::with_code(124), format!("timed out after {}", after(spec.timeout))),
        Cause::ReadyTimeout => {
            let limit = spec.service.as_ref().and_then(|service| service.ready_timeout);
            let unmet = match ending.obstacle {
                Some(obstacle) => format!(" ({})", obstacle.describe()),
                None => spec.service.as_ref().map(ServiceSpec::unmet).unwrap_or_default(),
            };
            (Outcome::TimedOut, Exit::with_code(124), format!("it was not ready after {}{unmet}", after(limit)))
        }
        Cause::WrongPort => {
            (Outcome::Failed, Exit::with_code(1), "its port is taken, and --strict-port allows no other".into())
        }
        Cause::Unhealthy => (Outcome::Failed, Exit::with_code(1), "it was unhealthy".into()),
        Cause::OverCap(Cap::Pids) => {
            let cap = spec.limits.pids.unwrap_or_default();
            (Outcome::Failed, killed, format!("it was killed for passing its cap of {cap} processes and threads"))
        }
        Cause::OutOfMemory | Cause::OverCap(_) => {
            let cap = format_size(spec.limits.memory_bytes.unwrap_or_default());
            (Outcome::OutOfMemory, killed, format!("out of memory: it reached its cap of {cap}"))
        }
        Cause::Signal(signal) => {
            let exit = if ending.between_attempts { Exit::by_signal(signal) } else { own };
            (Outcome::Interrupted, exit, format!("the caller sent {signal}"))
        }
        Cause::FrontLost => {
            (Outcome::Interrupted, Exit::by_signal(Signal::KILL), "its front process was killed".into())
        }
        Cause::Disrupted(lost @ Disruption::Lost) => (Outcome::Unknown, UNKNOWN, lost.describe().into()),
        Cause::Disrupted(failed @ Disruption::OutputFailed) => {
            (Outcome::Failed, Exit::with_code(125), failed.describe().into())
        }
        Cause::Disrupted(disruption) => (Outcome::Interrupted, never_zero, disruption.describe().into()),
        Cause::CallerLost => (Outcome::Interrupted, never_zero, "its caller went away".into()),
        Cause::Stopped | Cause::Restart => (Outcome::Stopped, on_request, "it was asked to stop".into()),
        Cause::WorktreeGone => (Outcome::Stopped, on_request, "its worktree was removed or moved".into()),
        Cause::Expired => (Outcome::Expired, on_request, "its lease ran out".into()),
    };
    Verdict { outcome, exit, reason: Some(reason) }
}

#[cfg(test)]
mod tests {
    use super::CleanupState::{Clean, Survivors};
    use super::Outcome::*;
    use super::*;

    fn strict() -> Spec {
        Spec { fail_on_leak: true, ok_codes: vec![3], ..Spec::new(vec!["x".into()]) }
    }

    fn judged(spec: &Spec, code: u32, cause: Option<Cause>, cleanup: CleanupState, leaked: bool) -> (Outcome, u32) {
        let verdict =
            judge(spec, Ending { exit: Some(Exit::with_code(code)), cause, ..Ending::default() }, cleanup, leaked);
        (verdict.outcome, verdict.exit.status())
    }

    #[test]
    fn a_failed_start_has_the_shells_status_and_advice_only_for_shell_syntax() {
        let refuse = |kind: std::io::ErrorKind, program| Refusal::of_failed_start(Failure::Exec(kind.into()), program);
        assert_eq!(refuse(std::io::ErrorKind::PermissionDenied, "x").code, 126);
        for (program, ending) in [
            ("x", "not found on PATH"),
            (" ", "not found on PATH"),
            ("./a=b", "no such interpreter for it"),
            ("npm test", "`-- sh -c 'npm test'`"),
            ("A=1", "`-- env A=1 …`"),
        ] {
            let Refusal { code, reason } = refuse(std::io::ErrorKind::NotFound, program);
            assert!(code == 127 && reason.ends_with(ending), "{reason}");
        }
    }

    #[test]
    fn statuses_come_in_their_order_of_precedence() {
        assert_eq!(judged(&strict(), 7, Some(Cause::Timeout), Survivors, true), (TimedOut, 124));
        assert_eq!(judged(&strict(), 7, None, Survivors, true), (Failed, 7));
        assert_eq!(judged(&strict(), 3, None, Survivors, true), (Failed, 1));
        assert_eq!(judged(&strict(), 3, None, Survivors, false), (Succeeded, 2));
        assert_eq!(judged(&strict(), 3, None, Clean, false), (Succeeded, 3));
        assert_eq!(judged(&Spec::new(vec![]), 0, None, Clean, true), (Succeeded, 0));
    }

    #[test]
    fn a_suspect_alone_changes_the_status_only_with_fail_on_leak() {
        let status = |spec: &Spec, has_only_suspects| {
            let ending = Ending { exit: Some(Exit::with_code(0)), has_only_suspects, ..Ending::default() };
            judge(spec, ending, CleanupState::Unknown, false).exit.status()
        };
        let (lenient, strict) = (Spec::new(vec![]), Spec { fail_on_leak: true, ..Spec::new(vec![]) });
        assert_eq!([status(&lenient, true), status(&lenient, false), status(&strict, true)], [0, 2, 2]);
    }

    #[test]
    fn a_run_that_was_cut_short_is_never_a_pass() {
        assert_eq!(judged(&strict(), 0, Some(Cause::Timeout), Clean, false), (TimedOut, 124));
        assert_eq!(judged(&strict(), 0, Some(Cause::Stopped), Clean, false), (Stopped, 143));
        assert_eq!(judged(&strict(), 0, Some(Cause::CallerLost), Clean, false), (Interrupted, 143));
        assert_eq!(judged(&strict(), 0, Some(Cause::Signal(Signal::INT)), Clean, false), (Interrupted, 0));
        assert_eq!(judged(&strict(), 0, Some(Cause::Signal(Signal::INT)), Survivors, false), (Interrupted, 2));
    }

    #[test]
    fn a_command_whose_pod_was_taken_or_lost_is_never_a_pass() {
        let disrupted = |how| judged(&strict(), 0, Some(Cause::Disrupted(how)), Clean, false);
        assert_eq!(disrupted(Disruption::Evicted), (Interrupted, 143));
        assert_eq!(disrupted(Disruption::Lost), (Unknown, 2));
        let (exit, cause) = (Some(Exit::with_code(0)), Some(Cause::Signal(Signal::TERM)));
        let ending = Ending { exit, cause, disruption: Some(Disruption::Lost), ..Ending::default() };
        assert_eq!(judge(&strict(), ending, Clean, false).exit, UNKNOWN);
    }

    #[test]
    fn a_kill_for_memory_is_never_left_out() {
        assert_eq!(judged(&strict(), 0, Some(Cause::OutOfMemory), Clean, false), (OutOfMemory, 137));
        assert_eq!(judged(&strict(), 0, Some(Cause::OverCap(Cap::Pids)), Clean, false), (Failed, 137));
        let shortage = Shortage { memory: true, pids: false };
        for (code, cause, outcome) in
            [(7, None, OutOfMemory), (0, None, Succeeded), (7, Some(Cause::Timeout), TimedOut)]
        {
            let ending = Ending { exit: Some(Exit::with_code(code)), cause, shortage, ..Ending::default() };
            let verdict = judge(&strict(), ending, Clean, false);
            assert_eq!(verdict.outcome, outcome);
            assert!(verdict.reason.unwrap().contains("memory"));
        }
    }

    #[test]
    fn a_kill_for_memory_is_told_once() {
        let shortage = Shortage { memory: true, pids: false };
        let ending = Ending { cause: Some(Cause::OutOfMemory), shortage, ..Ending::default() };
        assert!(!judge(&strict(), ending, Clean, false).reason.unwrap().contains(';'));
    }

    #[test]
    fn only_a_service_that_was_ready_is_meant_to_be_stopped() {
        let service = Spec { service: Some(ServiceSpec::default()), ..strict() };
        assert_eq!(judged(&service, 0, Some(Cause::Stopped), Clean, false), (Stopped, 143));
        assert_eq!(judged(&strict(), 7, Some(Cause::Stopped), Clean, false), (Stopped, 7));
    }

    #[test]
    fn a_refusal_keeps_its_status_and_its_reason() {
        let verdict = Verdict::from(Refusal::from(Error::denied("no")));
        assert_eq!(verdict, Verdict { outcome: NotStarted, exit: Exit::with_code(3), reason: Some("no".into()) });
    }

    #[test]
    fn an_end_that_was_not_seen_is_unknown() {
        let verdict = judge(&strict(), Ending::default(), Clean, false);
        assert_eq!((verdict.outcome, verdict.exit), (Unknown, UNKNOWN));
    }

    #[test]
    fn a_service_must_have_been_ready() {
        let service = Spec { service: Some(ServiceSpec::default()), ..strict() };
        assert_eq!(judged(&service, 0, None, Clean, false), (Failed, 1));
        let expired = Ending {
            exit: Some(Exit::by_signal(Signal::TERM)),
            cause: Some(Cause::Expired),
            was_ready: true,
            ..Ending::default()
        };
        let verdict = judge(&service, expired, Clean, true);
        assert_eq!((verdict.outcome, verdict.exit.status()), (Expired, 0));
    }
}
