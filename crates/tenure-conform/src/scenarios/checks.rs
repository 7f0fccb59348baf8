//! Checks that several rows make.

use serde::{Deserialize, Serialize};

use crate::evidence::{Completion, Halt, Log, Probe, Reading, Seen, Started, is_within};
use crate::grade::Findings;
use crate::http::Answer;
use crate::kernel::procs::Process;
use crate::subject::Ability;

/// Whether a client believes an answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Accepted,
    Rejected,
    Unknown,
}

pub fn first_start(log: &Log, role: &str) -> Result<Started, Halt> {
    let starts = log.matching(|started: &Started| started.role == role)?;
    let first = starts.into_iter().next().map(|seen| seen.what);
    first.ok_or_else(|| format!("{role} never started").into())
}

pub fn describe(processes: &[&Process]) -> String {
    let describe = |process: &&Process| {
        let role = process.role.as_deref().unwrap_or("?");
        format!("{role} (pid {})", process.pid)
    };
    processes.iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// The live processes of a role, and of the roles below it.
pub fn members<'a>(processes: &'a [Process], leader: &str) -> Vec<&'a Process> {
    let belongs = |p: &&Process| p.role.as_ref().is_some_and(|role| is_within(role, leader));
    processes.iter().filter(belongs).collect()
}

/// Whether `answer` is from this very process; none if the server did not say who it is.
pub fn answered_by(answer: &Reading<Answer>, instance: usize) -> Option<bool> {
    match answer.got() {
        Some(answer) if answer.status == 200 => Some(answer.instance? == instance),
        _ => Some(false),
    }
}

impl Findings {
    /// A reading's value. Without one the check is unknown.
    pub fn read<'a, T>(&mut self, name: &str, reading: &'a Reading<T>) -> Option<&'a T> {
        if let Reading::Failed(why) = reading {
            self.unknown(name, why);
        }
        reading.got()
    }

    /// No process of `leader` is in the inventory of this step.
    pub fn gone(&mut self, name: &str, log: &Log, step: &str, leader: &str) -> Result<(), Halt> {
        let inventory = log.inventory(step)?;
        let Some(processes) = self.read(name, &inventory.processes) else { return Ok(()) };
        let alive = members(processes, leader);
        self.count("survivors", alive.len());
        if !alive.is_empty() {
            self.check(name, false, format!("alive: {}", describe(&alive)));
        } else if self.could_see(name, log, leader)? {
            self.check(name, true, "none is in the process table");
        }
        Ok(())
    }

    /// Whether a process of `leader` was ever in the observer's process table. If not, its absence proves nothing, and
    /// the check is unknown. That is so with `hidepid`, or for a container beside the observer's.
    pub fn could_see(&mut self, name: &str, log: &Log, leader: &str) -> Result<bool, Halt> {
        let was_seen = log.starts(leader)?.iter().any(|started| started.process.is_some());
        if !was_seen {
            self.unknown(name, format!("the process table did not show {leader} even while it ran"));
        }
        Ok(was_seen)
    }

    /// Each of these probes was answered by `server`.
    pub fn answers(&mut self, name: &str, probes: &[Seen<Probe>], server: &Started) {
        let verdicts = || probes.iter().map(|p| answered_by(&p.answer, server.instance));
        let answered = verdicts().filter(|&verdict| verdict == Some(true)).count();
        let failed = verdicts().any(|verdict| verdict == Some(false));
        self.count("probes", probes.len());
        self.count("answered", answered);
        if probes.is_empty() {
            self.unknown(name, "no probe was made");
        } else if answered < probes.len() && !failed {
            self.unknown(name, "the port answers, but nothing says who does");
        } else {
            self.check(name, !failed, format!("{answered} of {} probes", probes.len()));
        }
    }

    /// The bystander answered every probe, and ends with the `size` processes that it began with.
    pub fn unharmed(&mut self, log: &Log, role: &str, size: usize) -> Result<(), Halt> {
        const SAME: &str = "B keeps its processes";
        let probes = log.matching(|probe: &Probe| probe.role == role)?;
        self.answers("B answers throughout", &probes, &first_start(log, role)?);
        let starts = log.starts(role)?;
        let (before, after) = (log.inventory("before")?, log.inventory("after")?);
        if let Some(before) = self.read(SAME, &before.processes)
            && let Some(after) = self.read(SAME, &after.processes)
        {
            let (before, after) = (members(before, role), members(after, role));
            if before.len() != size {
                return Err(format!("B began with {} of {size} processes", before.len()).into());
            }
            let kept = before.iter().filter(|p| after.iter().any(|q| q.is(p))).count();
            let detail = format!("{kept} of {size} identities, {} starts", starts.len());
            self.check(SAME, kept == size && starts.len() == size, detail);
        }
        Ok(())
    }

    /// The subject's record of a task, where it keeps any, says whether the task `succeeded`.
    pub fn recorded(&mut self, log: &Log, role: &str, succeeded: bool) -> Result<(), Halt> {
        let name = format!("the record of {role} is true");
        if !log.began()?.can(Ability::Record) {
            self.skip(&name, Ability::Record.lacking());
            return Ok(());
        }
        let completion = log.require(|completion: &Completion| completion.role == role)?;
        if let Some(claim) = self.read(&name, &completion.record) {
            let detail = format!("it says \"{}\"", claim.outcome);
            match claim.succeeded {
                Some(claimed) => self.check(&name, claimed == succeeded, detail),
                None => self.unknown(&name, detail),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::grade::Status;

    #[test]
    fn a_process_that_was_never_in_the_table_is_not_called_gone() {
        let status = |process: Value| {
            let started =
                json!({"ms": 0, "kind": "started", "instance": 1, "role": "a/web", "inner_pid": 7, "process": process});
            let inventory = json!({"ms": 1, "kind": "inventory", "step": "end", "processes": {"got": []}});
            let mut findings = Findings::default();
            findings.gone("it ends", &Log::parse(&format!("{started}\n{inventory}")).unwrap(), "end", "a/web").unwrap();
            findings.status()
        };
        assert_eq!(status(json!({"pid": 7, "start": 1, "parent": 1, "group": 7, "os_session": 7})), Status::Pass);
        assert_eq!(status(Value::Null), Status::Unknown);
    }
}
