//! Judging the live processes of a machine, from a snapshot of them.
//!
//! A child inherits its cgroup, so a process outside the slices is agent work only on evidence: an
//! ancestor inside, the mark of a workload inside, or the name of an agent.

use std::collections::HashMap;

use tenure_core::model::names::Id;
use tenure_core::model::process::Pid;
use tenure_core::model::text::base_name;

use super::rules::{Finding, Kind, Rules, Verdict, program};
use super::snapshot::{Machine, Process, Transient, Workload};

/// Programs that give a person a terminal. An agent that wants one makes its own, or uses tmux.
const TERMINALS: &[&str] = &[
    "sshd",
    "sshd-session",
    "login",
    "mosh-server",
    "gnome-terminal-",
    "ptyxis-agent",
    "konsole",
    "xterm",
    "alacritty",
    "kitty",
    "foot",
    "wezterm-gui",
    "ghostty",
];
const MAX_ANCESTORS: usize = 4096;

struct Judge<'a> {
    machine: &'a Machine,
    rules: &'a Rules,
    guarded: HashMap<Pid, &'a Workload>,
    by_id: HashMap<&'a Id, &'a Workload>,
}

/// Why a process outside the slices is taken for agent work.
enum Origin {
    /// It was started from inside a slice. The text says how that is known.
    Inside(String),
    Agent,
}

pub(super) fn judge(machine: &Machine, rules: &Rules) -> Vec<Finding> {
    let guarded = machine.workloads.iter().flat_map(|it| it.guards.iter().map(move |guard| (*guard, it))).collect();
    let judge = Judge { machine, rules, guarded, by_id: machine.workloads.iter().map(|it| (&it.id, it)).collect() };
    let mut findings = Vec::new();
    for process in machine.processes.values() {
        findings.extend(if judge.is_inside(process) { judge.misplaced(process) } else { judge.escaped(process) });
    }
    let of_processes = findings.len();
    for service in &machine.transient {
        if !findings[..of_processes].iter().any(|finding| finding.subject.starts_with(&service.unit)) {
            findings.extend(judge.transient(service));
        }
    }
    for workload in machine.workloads.iter().filter(|it| it.degraded && it.ended.is_none()) {
        let subject = format!("workload {}", workload.title);
        let reason = "its slice was not to be had, so it stays in its caller's, as its record says";
        findings.push(Verdict::ByDesign.of(Kind::Degraded, subject, reason, "see `tenure doctor`"));
    }
    findings
}

impl<'a> Judge<'a> {
    fn is_inside(&self, process: &Process) -> bool {
        process.slice().is_some_and(|slice| slice.is_killable(&self.rules.killable))
    }

    fn is_sliced(&self, workload: &Workload) -> bool {
        workload.slice.as_ref().is_some_and(|slice| slice.is_killable(&self.rules.killable))
    }

    fn parent(&self, process: &Process) -> Option<&'a Process> {
        self.machine.processes.get(&process.parent)
    }

    fn ancestors(&self, process: &Process) -> impl Iterator<Item = &'a Process> {
        std::iter::successors(self.parent(process), |child| self.parent(child)).take(MAX_ANCESTORS)
    }

    /// Tenure's own helpers all have names of this form.
    fn is_guard(&self, process: &Process) -> bool {
        self.guarded.contains_key(&process.pid)
            || process.name.starts_with("tenure-")
            || self.rules.is_guard(&process.arguments)
    }

    /// Something inside a killable slice that a kill should spare.
    fn misplaced(&self, process: &Process) -> Option<Finding> {
        // A workload has two guards, and only front is reported.
        let outermost =
            self.guarded.get(&process.pid).filter(|it| !it.nested && it.guards.first() == Some(&process.pid));
        if outermost.is_some() || process.name == "tenure-proxy" || self.rules.is_guard(&process.arguments) {
            let what =
                outermost.map_or("a guard".into(), |workload| format!("the guard of workload {}", workload.title));
            let reason = format!("{} and is {what}: the slice's caps or a kill of it take it too", process.location());
            let fix = "start it from outside the slice; an agent belongs under `tenure session run --slice agent`";
            return Some(Verdict::Escape.of(Kind::GuardInSlice, process.subject(), reason, fix));
        }
        let is_persons = |parent: &Process| !self.is_inside(parent) || TERMINALS.contains(&parent.name.as_str());
        if process.is_interactive_shell() && self.parent(process).is_none_or(is_persons) {
            let reason = format!("{} and is a person's shell: a kill of the slice takes it too", process.location());
            let fix = "leave that shell, and put only the agent in the slice";
            return Some(Verdict::Escape.of(Kind::ShellInSlice, process.subject(), reason, fix));
        }
        None
    }

    fn origin(&self, process: &Process) -> Option<Origin> {
        if self.is_inside(process) || self.is_guard(process) {
            return None;
        }
        let belongs_to = |workload: &Workload| Some(Origin::Inside(format!("belongs to workload {}", workload.title)));
        let mut is_degraded = false;
        for ancestor in self.ancestors(process) {
            if self.is_inside(ancestor) {
                return Some(Origin::Inside(format!("descends from process {} ({})", ancestor.pid, ancestor.name)));
            }
            if let Some(workload) = self.guarded.get(&ancestor.pid) {
                if self.is_sliced(workload) {
                    return belongs_to(workload);
                }
                is_degraded |= workload.degraded;
            }
        }
        if let Some(workload) = process.mark.as_ref().and_then(|id| self.by_id.get(id))
            && self.is_sliced(workload)
        {
            return belongs_to(workload);
        }
        if self.rules.is_agent(&process.arguments) && !is_degraded { Some(Origin::Agent) } else { None }
    }

    /// The topmost process of agent work that is outside the killable slices.
    fn escaped(&self, process: &Process) -> Option<Finding> {
        let origin = self.origin(process)?;
        let mut same_unit = self.ancestors(process).take_while(|it| it.unit() == process.unit()).peekable();
        let host = same_unit.peek().copied().filter(|parent| !self.is_guard(parent));
        if same_unit.any(|ancestor| self.origin(ancestor).is_some()) {
            return None;
        }
        let (subject, here) = (process.subject(), process.location());
        let launch = "start it with `tenure session run --slice agent`";
        let (what, is_from_inside) = match origin {
            Origin::Agent if process.has_terminal && self.ancestors(process).any(Process::is_interactive_shell) => {
                let reason = format!("{here}: a person started this agent by hand");
                return Some(Verdict::ByDesign.of(
                    Kind::AncestorOutside,
                    subject,
                    reason,
                    format!("to cap it, {launch}"),
                ));
            }
            Origin::Agent => ("is an agent".into(), false),
            Origin::Inside(how) => (format!("{how}, which is in a killable slice"), true),
        };
        let (kind, how, fix) = if process.slice().is_some_and(|slice| slice.is_human()) {
            (Kind::RouteToHuman, "that slice is for people's terminals", "give it --slice=agent or --slice=build")
        } else if process.unit().ends_with(".service") && host.is_none() {
            (Kind::UnitWithoutSlice, "its unit has no Slice= that is killable", "give the unit Slice=agent.slice")
        } else if is_from_inside && host.is_none() {
            (Kind::ScopeWithoutSlice, "a new scope took it out", "give systemd-run --slice=agent, or use `tenure run`")
        } else if is_from_inside {
            (
                Kind::AncestorOutside,
                "it was handed to a process that started outside",
                "start that process in the slice",
            )
        } else {
            (Kind::AncestorOutside, "what launched it started outside the slices", launch)
        };
        Some(Verdict::Escape.of(kind, subject, format!("{here} but {what}: {how}"), fix))
    }

    /// systemd does not record who asked for a service, so this goes by what ran at the time.
    fn transient(&self, service: &Transient) -> Option<Finding> {
        let (unit, started) = (service.unit.as_str(), service.started);
        let first = self.machine.processes.values().filter(|it| it.unit() == unit).min_by_key(|it| it.start)?;
        let starts_tenure = first.arguments.first().is_some_and(|word| base_name(word) == "tenure");
        if self.is_inside(first) || self.is_guard(first) || starts_tenure {
            return None;
        }
        let ran_then =
            |it: &&Workload| self.is_sliced(it) && it.started <= started && it.ended.is_none_or(|end| started <= end);
        let workloads: Vec<_> = self.machine.workloads.iter().filter(ran_then).collect();
        let older: Vec<_> =
            self.machine.processes.values().filter(|it| self.is_inside(it) && it.start <= first.start).collect();
        let described = service.description.split_whitespace().find(|word| word.starts_with('/')).unwrap_or_default();
        let names = [program(&first.arguments), base_name(described)];
        let is_named = |word: &str| !word.is_empty() && names.iter().any(|name| *name == base_name(word));
        let asks = |line: &str| line.contains("systemd-run") && line.split([' ', '\n', ';']).any(is_named);
        let by_workload = workloads.iter().find(|it| asks(&it.command)).map(|it| format!("workload {}", it.title));
        let by_process =
            || older.iter().find(|it| asks(&it.arguments.join(" "))).map(|it| format!("process {}", it.pid));
        let here = format!("{}, in a unit that was made with no slice", first.location());
        let (verdict, reason) = match by_workload.or_else(by_process) {
            Some(asker) => (Verdict::Escape, format!("{here} by {asker}, which is in a killable slice")),
            None if workloads.is_empty() && older.is_empty() => return None,
            None => (Verdict::Unknown, format!("{here} while agent work ran; systemd does not say by whom")),
        };
        Some(verdict.of(Kind::UnitWithoutSlice, first.subject(), reason, "give systemd-run a --slice, such as agent"))
    }
}

#[cfg(test)]
mod tests;
