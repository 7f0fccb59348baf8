use std::time::{Duration, SystemTime};

use tenure_core::model::slice::SliceName;
use tenure_core::model::time::Timestamp;

use super::Kind::*;
use super::Verdict::*;
use super::*;

const TERMINAL: &str = "user.slice/session-1.scope";
const AGENT: &str = "agent.slice/tenure-0.scope/command";

fn at(seconds: u64) -> Timestamp {
    Timestamp::at(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}

impl Machine {
    fn add(&mut self, pid: Pid, parent: Pid, cgroup: &str, line: &str) -> &mut Process {
        let arguments: Vec<String> = line.split(' ').map(String::from).collect();
        let (name, cgroup, start) = (arguments[0].clone(), format!("/{cgroup}"), pid as u64);
        self.processes.entry(pid).or_insert(Process {
            pid,
            parent,
            start,
            name,
            arguments,
            cgroup,
            ..Process::default()
        })
    }

    /// A person's shell, in which Tenure runs an agent in its slice.
    fn clean() -> Self {
        let mut machine = Self::default();
        machine.add(10, 1, TERMINAL, "-bash").has_terminal = true;
        machine.add(11, 10, TERMINAL, "tenure");
        machine.add(12, 11, TERMINAL, "tenure-keeper");
        machine.add(13, 12, AGENT, "claude");
        machine.add(14, 13, AGENT, "bash").has_terminal = true;
        machine.workloads.push(Workload {
            id: Id::from_random(0),
            title: "w".into(),
            slice: Some(SliceName::agent()),
            degraded: false,
            guards: vec![11, 12],
            nested: false,
            command: "claude".into(),
            started: at(100),
            ended: None,
        });
        machine
    }
}

fn found(plant: impl FnOnce(&mut Machine)) -> Vec<(Kind, Verdict)> {
    let mut machine = Machine::clean();
    plant(&mut machine);
    let rules = Rules { killable: vec![SliceName::agent(), SliceName::build()], ..Rules::default() };
    judge(&machine, &rules).iter().map(|finding| (finding.kind, finding.verdict)).collect()
}

#[test]
fn ordinary_life_has_no_findings() {
    let findings = found(|it| {
        it.add(20, 10, "app.slice/run-1.scope", "make");
        it.add(21, 14, "build.slice/tenure-1.scope", "cargo");
        it.add(22, 1, "app.slice/oom.service", "earlyoom");
        it.add(23, 14, AGENT, "tenure");
        it.workloads.push(Workload {
            id: Id::from_random(1),
            guards: vec![23],
            nested: true,
            ..it.workloads[0].clone()
        });
        it.add(5, 1, "app.slice/run-2.service", "backup");
        it.transient.push(Transient { unit: "run-2.service".into(), description: String::new(), started: at(50) });
    });
    assert_eq!(findings, []);
}

#[test]
fn a_new_scope_is_found_by_ancestry_by_its_keeper_or_by_its_mark() {
    for (parent, mark) in [(14, None), (12, None), (1, Some(Id::from_random(0)))] {
        let findings = found(|it| {
            it.add(20, parent, "app.slice/run-1.scope", "make").mark = mark.clone();
            it.add(21, 20, "app.slice/run-1.scope", "cc").mark = mark.clone();
        });
        assert_eq!(findings, [(ScopeWithoutSlice, Escape)]);
    }
    assert_eq!(found(|it| _ = it.add(20, 14, "human.slice/run-1.scope", "make")), [(RouteToHuman, Escape)]);
}

#[test]
fn a_unit_with_no_slice_is_an_escape_only_on_evidence() {
    let plant = |it: &mut Machine| {
        it.add(20, 1, "app.slice/run-1.service", "job");
        it.transient.push(Transient { unit: "run-1.service".into(), description: "/bin/go".into(), started: at(200) });
    };
    assert_eq!(found(plant), [(UnitWithoutSlice, Unknown)]);
    let asked = |it: &mut Machine| {
        plant(it);
        it.workloads[0].command = "systemd-run --user go".into();
    };
    assert_eq!(found(asked), [(UnitWithoutSlice, Escape)]);
    assert_eq!(found(|it| _ = it.add(20, 1, "app.slice/bot.service", "codex exec")), [(UnitWithoutSlice, Escape)]);
}

#[test]
fn an_agent_outside_is_an_escape_unless_a_person_typed_it_or_it_is_degraded() {
    let launched = |it: &mut Machine| {
        it.add(20, 1, "system.slice/cron.service", "cron");
        it.add(21, 20, "system.slice/cron.service", "claude -p x");
    };
    assert_eq!(found(launched), [(AncestorOutside, Escape)]);
    assert_eq!(found(|it| it.add(20, 10, TERMINAL, "claude").has_terminal = true), [(AncestorOutside, ByDesign)]);
    let degraded = |it: &mut Machine| {
        it.processes.retain(|pid, _| *pid < 13);
        it.add(13, 12, TERMINAL, "claude");
        (it.workloads[0].slice, it.workloads[0].degraded) = (None, true);
    };
    assert_eq!(found(degraded), [(Degraded, ByDesign)]);
}

#[test]
fn guards_and_people_inside_are_found() {
    assert_eq!(found(|it| _ = it.add(20, 14, AGENT, "earlyoom")), [(GuardInSlice, Escape)]);
    assert_eq!(found(|it| it.processes.get_mut(&11).unwrap().cgroup = AGENT.into()), [(GuardInSlice, Escape)]);
    assert_eq!(found(|it| it.add(20, 10, AGENT, "zsh -l").has_terminal = true), [(ShellInSlice, Escape)]);
    assert_eq!(found(|it| it.add(20, 10, AGENT, "zsh -c make").has_terminal = true), []);
}
