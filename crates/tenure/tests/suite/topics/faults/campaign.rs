//! Runs each scenario once to list its cases, and then once for each case that is chosen.

use std::env;
use std::sync::Mutex;

use super::case::{Case, Fault, Part, Point, Report};
use super::dice::Dice;
use super::judge::CGROUP_VARIABLE;
use super::scenarios::{BROKEN, Control, SCENARIOS, WITHOUT_PIDFDS};
use super::{guest, network, projects};
use crate::support::*;

/// `all`, a number of cases for each test, or words that the name of a case must have.
const CHOICE_VARIABLE: &str = "TENURE_TEST_FAULTS";
const BACKENDS: &[Backend] = &[Backend::SUBREAPER, Backend::CGROUP];

struct Kind {
    name: &'static str,
    includes: fn(&Case) -> bool,
    /// How many cases a test takes by default.
    sample: usize,
    user: fn() -> User,
}

const KINDS: [Kind; 3] = [
    Kind {
        name: "kills",
        includes: |case| matches!(case.fault, Fault::Kill | Fault::KillPartner | Fault::KillBoth),
        sample: 6,
        user: User::current,
    },
    Kind {
        name: "errors",
        includes: |case| matches!(case.fault, Fault::Fail(_) | Fault::KeepFailing(_)),
        sample: 6,
        user: User::current,
    },
    // Choosing a PID takes a capability.
    Kind { name: "reuse", includes: |case| case.fault == Fault::Reuse, sample: 2, user: || User::Root },
];

/// A case with a network costs more, so kills and errors share one census and one small sample. Root sets the stage.
const NETWORK: Kind =
    Kind { name: "network", includes: |case| case.fault != Fault::Reuse, sample: 2, user: || User::Root };

/// These are long too, and have every kind of fault in one sample.
const PROJECT: Kind = Kind {
    name: "project",
    includes: |case| case.fault != Fault::Reuse || User::current() == User::Root,
    sample: 1,
    user: User::current,
};

/// PIDs can't be chosen there, since a stage has no namespace.
const GUEST: Kind = Kind { name: "guest", includes: |case| case.fault != Fault::Reuse, sample: 2, user: User::current };

pub fn register(suite: &mut Suite) {
    let staged = |tests: Tests| tests.needs(Need::Namespaces).needs(Need::Seccomp);
    for kind in &KINDS {
        for (scenario, _) in SCENARIOS {
            let name = format!("faults::campaign::{}::{scenario}", kind.name);
            let test = Tests::default().with(name, move |world| campaign(world, scenario, kind));
            suite.add(staged(test).by((kind.user)()).on(BACKENDS));
        }
    }
    let networked = |tests: Tests| {
        let tests = staged(tests).by((NETWORK.user)()).needs(Need::PrivatePorts);
        tests.needs(Need::Program("pasta")).needs(Need::Program("ip"))
    };
    for (scenario, _) in network::SCENARIOS {
        let name = format!("faults::campaign::{}", scenario.replacen('_', "::", 1));
        let test = Tests::default().with(name, move |world| campaign(world, scenario, &NETWORK));
        suite.add(networked(test).on(BACKENDS));
    }
    for (scenario, _) in projects::SCENARIOS {
        let name = format!("faults::campaign::{}", scenario.replacen('_', "::", 1));
        let test = Tests::default().with(name, move |world| campaign(world, scenario, &PROJECT));
        suite.add(staged(test).needs(Need::Program("git")).on(BACKENDS));
    }
    if guest::is_here() {
        register_for_guest(suite);
    }
    suite.add(staged(tests![the_judge_catches_each_wrong_of_a_project]).needs(Need::Program("git")).on(&BACKENDS[..1]));
    suite.add(networked(tests![the_judge_catches_each_wrong_of_a_network]).on(&[Backend::CGROUP]));
    suite.add(networked(tests![a_network_survives_its_narrowest_cases]).on(&[Backend::SUBREAPER]));
    suite.add(staged(tests![the_judge_catches_each_wrong]).on(&[Backend::CGROUP]));
    suite.add(staged(tests![no_stranger_is_signalled_after_a_crash]).by(User::Root).on(BACKENDS));
    let signals = tests![no_stranger_is_signalled_between_look_up_and_signal, a_signal_by_number_hits_a_stranger];
    suite.add(staged(signals).by(User::Root).on(&[Backend::SUBREAPER]));
}

fn register_for_guest(suite: &mut Suite) {
    let of_workloads: Vec<&str> = SCENARIOS.iter().map(|(name, _)| *name).collect();
    let in_containers =
        guest::IN_CONTAINERS.into_iter().chain(guest::SCENARIOS.iter().map(|(name, _)| *name)).collect();
    for (backend, scenarios, controls) in
        [(Backend::SYSTEMD, of_workloads, guest::BROKEN_SYSTEMD), (guest::DOCKER, in_containers, guest::BROKEN_DOCKER)]
    {
        let prefix = format!("faults::campaign::on_{}", backend.name);
        let mut tests = Tests::default();
        for scenario in scenarios {
            tests = tests.with(format!("{prefix}::{scenario}"), move |world| campaign(world, scenario, &GUEST));
        }
        tests = tests.with(format!("{prefix}::controls"), move |world| expect_caught(world, controls));
        suite.add(tests.on(&[backend]));
    }
}

fn play(world: &World, scenario: &str, case: Option<&Case>) -> Report {
    static WHOLE_MACHINE: Mutex<()> = Mutex::new(());
    let has_namespace = BACKENDS.contains(&world.backend());
    let _turn = (!has_namespace).then(|| WHOLE_MACHINE.lock());
    let launcher = if has_namespace { "fixture with pid-namespace --" } else { "" };
    let mut stage = world.command(format!("{launcher} fixture faults stage {scenario}"));
    if let Some(case) = case {
        stage = stage.arg(serde_json::to_string(case).unwrap());
    }
    if let Some(cgroup) = world.own_cgroup() {
        stage = stage.env(CGROUP_VARIABLE, cgroup);
    }
    let finished = stage.run();
    let broken = |_| Report { complaints: vec![format!("the stage broke: {}", finished.stderr)], ..Report::default() };
    serde_json::from_str(&finished.stdout).unwrap_or_else(broken)
}

fn census(world: &World, scenario: &str, wanted: impl Fn(&Case) -> bool) -> Vec<Case> {
    let Report { mut census, complaints, transcript, .. } = play(world, scenario, None);
    if env::var_os(CHOICE_VARIABLE).is_some() && !complaints.is_empty() {
        eprintln!("{scenario} with no fault: {complaints:?}");
    }
    assert!(complaints.is_empty(), "with no fault: {complaints:?}\n{transcript}");
    assert!(!census.is_empty(), "the scenario offers no case");
    census.retain(wanted);
    // The processes take turns differently each time.
    census.sort();
    census
}

/// Fails after the last case, with every one that had a complaint.
fn play_all(world: &World, scenario: &str, cases: &[Case]) -> Vec<Report> {
    let (is_by_hand, backend) = (env::var_os(CHOICE_VARIABLE).is_some(), world.backend().name);
    let play_one = |case| {
        let report = play(world, scenario, Some(case));
        if is_by_hand && !report.complaints.is_empty() {
            eprintln!("{scenario} on {backend}: {case}: {}", report.complaints.join("; "));
        }
        report
    };
    let reports: Vec<Report> = cases.iter().map(play_one).collect();
    let failed: Vec<_> = cases.iter().zip(&reports).filter(|(_, report)| !report.complaints.is_empty()).collect();
    if is_by_hand {
        let struck = reports.iter().filter(|report| report.struck).count();
        eprintln!("{scenario} on {backend}: {} cases, {struck} reached, {} failed", cases.len(), failed.len());
    }
    let lines: String = failed.iter().map(|(case, it)| format!("{case}: {}\n", it.complaints.join("; "))).collect();
    assert!(failed.is_empty(), "\n{lines}\nThe first of them:\n{}", failed[0].1.transcript);
    reports
}

fn campaign(world: &World, scenario: &str, kind: &Kind) {
    let mut cases = census(world, scenario, kind.includes);
    if env::var_os(CHOICE_VARIABLE).is_some() {
        eprintln!("{scenario} on {}: it offers {} cases", world.backend().name, cases.len());
    }
    let mut dice = Dice::for_test((scenario, kind.name, world.backend().name));
    let choice = env::var(CHOICE_VARIABLE).unwrap_or(kind.sample.to_string());
    match choice.parse() {
        Ok(count) => cases = dice.sample(cases, count),
        Err(_) => cases.retain(|case| choice == "all" || choice.split(' ').all(|word| case.to_string().contains(word))),
    }
    play_all(world, scenario, &cases);
}

fn the_judge_catches_each_wrong(world: &World) {
    expect_caught(world, BROKEN);
}

fn the_judge_catches_each_wrong_of_a_network(world: &World) {
    expect_caught(world, network::BROKEN);
}

fn the_judge_catches_each_wrong_of_a_project(world: &World) {
    expect_caught(world, projects::BROKEN);
}

fn expect_caught(world: &World, controls: &[Control]) {
    for (scenario, _, wrongs) in controls {
        let complaints = play(world, scenario, None).complaints;
        for words in *wrongs {
            assert!(complaints.iter().any(|complaint| complaint.contains(words)), "{scenario}: {complaints:?}");
        }
    }
}

/// A sample would seldom have any of these.
fn a_network_survives_its_narrowest_cases(world: &World) {
    for (scenario, actor, call, object, repeat, fault) in [
        // The caller is inside, and has no workload yet that the next holder could find.
        ("network_start", "tenure.0", "rename", "/state/live/N", 0, Fault::KillPart(Part::Holder)),
        // The holder waits for an answer that its helper can't send.
        ("network_start", "inside.0", "sendmsg", "", 1, Fault::Fail(libc::EPERM)),
        // The next holder can't share the port at once.
        ("network_recovery", "inside.1", "open", "/proc/self/fd", 0, Fault::KeepFailing(libc::EMFILE)),
        // The holder finds its own service abandoned.
        ("network_end", "tenure.0", "exit", "", 0, Fault::KillPart(Part::Guards)),
    ] {
        let point = Point { actor: actor.into(), call: call.into(), object: object.into(), repeat };
        let reports = play_all(world, scenario, &[Case { point, fault }]);
        assert!(reports[0].struck, "{scenario} never came to {actor}'s {call}");
    }
}

/// Both guards and the whole tree are dead, and strangers have their PIDs when the sweep begins.
fn no_stranger_is_signalled_after_a_crash(world: &World) {
    let at_the_start = |case: &Case| case.fault == Fault::Reuse && case.point.object == "/state/live";
    let reports = play_all(world, "sweep", &census(world, "sweep", at_the_start));
    assert!(reports.iter().any(|report| report.reused >= 5), "{reports:?}");
}

fn is_at_a_signal(case: &Case) -> bool {
    case.fault == Fault::Reuse && ["kill", "pidfd_open", "pidfd_send_signal"].contains(&&*case.point.call)
}

fn no_stranger_is_signalled_between_look_up_and_signal(world: &World) {
    for scenario in ["task", "sweep"] {
        let reports = play_all(world, scenario, &census(world, scenario, is_at_a_signal));
        assert!(reports.iter().any(|report| report.reused > 0), "{reports:?}");
    }
}

/// The control of the test above.
fn a_signal_by_number_hits_a_stranger(world: &World) {
    let hits = |case: &Case| play(world, WITHOUT_PIDFDS, Some(case)).complaints == ["a stranger was signalled"];
    assert!(census(world, WITHOUT_PIDFDS, is_at_a_signal).iter().any(hits));
}
