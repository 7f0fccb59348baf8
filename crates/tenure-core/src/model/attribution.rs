//! Which server produced a result. The JSON form of these types is a public interface.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::names::{Name, SessionName};
use super::record::{Exit, Outcome};
use super::verdict::Verdict;

/// Whether one generation of a service stood behind the whole of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Attribution {
    /// The service.
    pub name: Name,
    /// Its owner.
    pub session: SessionName,
    /// The generation that the run began with.
    pub generation: u64,
    /// Whether the result is that generation's.
    pub verdict: Acceptance,
    /// Why it is not accepted.
    pub reason: Option<String>,
    /// What that generation was started from. `None` outside a git worktree, or where git gave no answer.
    pub build: Option<Build>,
    /// What the verdict rests on.
    pub evidence: Vec<Evidence>,
    /// Whether that generation was started from the command, variables, folder and sources that were
    /// on disk during the run. `None` where that is not known.
    pub fresh: Option<bool>,
    /// What the caller is told at the end of a run that is accepted all the same.
    #[serde(skip)]
    pub(crate) warning: Option<String>,
}

/// Whether a result came from the expected session and generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Acceptance {
    /// It did.
    Accepted,
    /// Something else answered, or could have.
    Rejected,
    /// The evidence is missing, or this is a value from a later release.
    #[serde(other)]
    Unknown,
}

/// One kind of evidence of who answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Evidence {
    /// The kernel showed who held the listening sockets.
    Listener,
    /// The server sent a marker.
    Marker,
    /// The proxy passed requests to this generation.
    Proxy,
    /// A value from a later release.
    #[serde(other)]
    Unknown,
}

/// A git worktree as it was just before a generation started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Build {
    /// The commit that was checked out.
    pub commit: String,
    /// Whether there were changes, or untracked files that are not ignored. `None` if git took too long to say.
    pub dirty: Option<bool>,
}

/// A reason not to accept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Objection {
    pub verdict: Acceptance,
    pub reason: String,
}

impl Objection {
    pub fn rejected(reason: impl fmt::Display) -> Self {
        Self { verdict: Acceptance::Rejected, reason: reason.to_string() }
    }

    pub fn unknown(reason: impl fmt::Display) -> Self {
        Self { verdict: Acceptance::Unknown, reason: reason.to_string() }
    }

    /// The first rejection, else the first doubt.
    pub fn gravest(objections: impl IntoIterator<Item = Self>) -> Option<Self> {
        objections.into_iter().min_by_key(|objection| objection.verdict.rank())
    }
}

impl Acceptance {
    #[doc(hidden)]
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Accepted => 0,
            Self::Rejected => 1,
            Self::Unknown => 2,
        }
    }

    /// Lowest for the gravest.
    pub(crate) fn rank(self) -> u8 {
        match self {
            Self::Rejected => 0,
            Self::Unknown => 1,
            Self::Accepted => 2,
        }
    }
}

impl fmt::Display for Acceptance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Accepted => "accepted",
            Self::Rejected => "rejected",
            Self::Unknown => "unknown",
        })
    }
}

impl Attribution {
    /// A sentence for one that is not accepted.
    pub(crate) fn complaint(&self) -> Option<String> {
        let standing = match self.verdict {
            Acceptance::Accepted => return None,
            Acceptance::Rejected => "is rejected",
            Acceptance::Unknown => "is unproven",
        };
        let why = self.reason.as_deref().unwrap_or_default();
        Some(format!("the result against {} (generation {}) {standing}: {why}", self.name, self.generation))
    }
}

/// What is wrong with the markers in a response, if anything is.
pub(crate) fn check_markers(expected: &str, sent: &[String]) -> Option<Objection> {
    if sent.is_empty() {
        return Some(Objection::unknown("the server sent no Tenure-Marker header"));
    }
    let other = sent.iter().find(|marker| *marker != expected)?;
    Some(Objection::rejected(match other.split(':').collect::<Vec<_>>()[..] {
        [session, name, generation, _] if other.len() <= 256 => {
            format!("the marker is another's: it names {name}, generation {generation}, of session {session}")
        }
        _ => "the marker is none that Tenure gave out".into(),
    }))
}

/// The verdict on a run, given its attribution. The command's own failure comes first.
pub(crate) fn weigh(verdict: Verdict, attribution: &[Attribution]) -> Verdict {
    let would_pass = verdict.outcome == Outcome::Succeeded || verdict.exit.status() == 0;
    if !would_pass {
        return verdict;
    }
    let Some(service) = attribution.iter().min_by_key(|service| service.verdict.rank()) else { return verdict };
    let Some(complaint) = service.complaint() else { return verdict };
    let fails = service.verdict == Acceptance::Rejected && verdict.outcome == Outcome::Succeeded;
    Verdict {
        outcome: if fails { Outcome::Failed } else { verdict.outcome },
        exit: Exit::with_code(service.verdict.exit_code().into()),
        reason: Some(complaint),
    }
}

#[cfg(test)]
mod tests {
    use super::Acceptance::{Accepted, Rejected, Unknown};
    use super::Outcome::{Failed, Interrupted, Succeeded, TimedOut};
    use super::*;
    use crate::model::record::Record;
    use crate::model::report::Grade;

    fn service(verdict: Acceptance) -> Attribution {
        let (name, session) = ("web".parse().unwrap(), "a".parse().unwrap());
        let (reason, build, evidence, fresh, warning) = Default::default();
        Attribution { name, session, generation: 1, verdict, reason, build, evidence, fresh, warning }
    }

    fn weighed(outcome: Outcome, code: u32, verdicts: &[Acceptance]) -> (Outcome, u32) {
        let attribution: Vec<_> = verdicts.iter().copied().map(service).collect();
        let verdict = weigh(Verdict { outcome, exit: Exit::with_code(code), reason: None }, &attribution);
        (verdict.outcome, verdict.exit.status())
    }

    #[test]
    fn statuses_come_in_their_order_of_precedence() {
        assert_eq!(weighed(TimedOut, 124, &[Rejected]), (TimedOut, 124));
        assert_eq!(weighed(Failed, 7, &[Rejected]), (Failed, 7));
        assert_eq!(weighed(Succeeded, 2, &[Accepted, Unknown, Rejected]), (Failed, 1));
        assert_eq!(weighed(Succeeded, 3, &[Accepted, Unknown]), (Succeeded, 2));
        assert_eq!(weighed(Succeeded, 3, &[Accepted]), (Succeeded, 3));
        assert_eq!(weighed(Interrupted, 0, &[Rejected]), (Interrupted, 1));
    }

    #[test]
    fn only_an_accepted_result_is_a_pass() {
        let grade =
            |verdict| Grade::of(&Record { attribution: vec![service(verdict)], ..Record::sample("", Succeeded) });
        assert_eq!([Accepted, Unknown, Rejected].map(grade), [Grade::Pass, Grade::Unknown, Grade::Fail]);
    }

    #[test]
    fn every_marker_must_be_the_expected_one() {
        let verdict = |sent: &[&str]| {
            let sent: Vec<_> = sent.iter().map(ToString::to_string).collect();
            check_markers("a:web:2:0f", &sent).map_or(Accepted, |objection| objection.verdict)
        };
        assert_eq!([verdict(&["a:web:2:0f"]), verdict(&[])], [Accepted, Unknown]);
        for other in ["b:web:2:0f", "a:web:1:0f", "a:web:3:0f", "a:web:2:1f", ""] {
            assert_eq!([verdict(&[other]), verdict(&["a:web:2:0f", other])], [Rejected; 2], "{other}");
        }
    }
}
