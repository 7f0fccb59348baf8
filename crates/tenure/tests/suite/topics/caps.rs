//! Caps that the kernel holds, each really hit. These need systemd, for a cgroup with controllers.

use std::path::PathBuf;

use crate::support::*;

/// `tenure` is the start of a command line that leads to the back end under test.
type Case = fn(world: &World, tenure: &str);

const CASES: &[(&str, Case)] = &[
    ("memory_is_capped", memory_is_capped),
    ("one_kill_for_memory_ends_the_workload", one_kill_for_memory_ends_the_workload),
    ("a_fork_storm_stops_at_the_cap", a_fork_storm_stops_at_the_cap),
    ("cpu_time_is_capped", cpu_time_is_capped),
    ("nested_work_stays_under_the_outer_cap", nested_work_stays_under_the_outer_cap),
    ("a_service_takes_its_task_s_caps", a_service_takes_its_task_s_caps),
];

pub fn register(suite: &mut Suite) {
    let delegated = match rustix::process::geteuid().as_raw() {
        0 => "systemd-run".into(),
        id => format!("env XDG_RUNTIME_DIR=/run/user/{id} systemd-run --user"),
    } + " --scope --quiet --slice=agent -p Delegate=yes tenure";
    let mut cases = Tests::default();
    for &(name, case) in CASES {
        for (backend, tenure) in [("systemd", "tenure".to_owned()), ("cgroup", String::clone(&delegated))] {
            cases = cases.with(format!("caps::{name}::{backend}"), move |world| {
                case(world, &tenure);
                assert_includes(&world.last_record(), json!({"containment": {"backend": backend, "sampled": []}}));
            });
        }
    }
    suite.add(cases.needs(Need::Systemd));
    let tests = tests![
        guards_stay_outside_the_slice,
        an_inner_cap_is_the_inner_workload_s_alone,
        each_attempt_is_judged_by_itself,
        a_session_outlives_a_kill_for_memory,
        a_service_stays_within_its_session_s_caps,
        a_kept_program_keeps_its_caps,
        what_is_left_to_the_session_keeps_its_caps,
        a_cap_holds_in_a_private_network,
        a_mistyped_slice_is_an_error,
        a_tree_that_is_slow_to_die_is_waited_for,
    ];
    suite.add(tests.needs(Need::Systemd));
}

fn cgroup_of(process: &Process) -> PathBuf {
    let membership = process.read("cgroup");
    PathBuf::from(format!("/sys/fs/cgroup{}", membership.lines().find_map(|line| line.strip_prefix("0::")).unwrap()))
}

/// The values of a cap's file from a process's cgroup upwards, as far as the slice.
fn caps_over(process: &Process, file: &str) -> Vec<u64> {
    let cgroup = cgroup_of(process);
    let below_slice = cgroup.ancestors().take_while(|folder| folder.extension().is_none_or(|kind| kind != "slice"));
    below_slice.filter_map(|folder| std::fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()).collect()
}

fn service_process(world: &World) -> Process {
    let mut pid = None;
    eventually("the service has started", || {
        pid = world.run("tenure logs idle").stdout.lines().find_map(|line| line.strip_prefix("ready ")?.parse().ok());
        pid.is_some()
    });
    Process::open(pid.unwrap())
}

fn a_cap_holds_in_a_private_network(world: &World) {
    for start in ["run --private-ports", "session run --private-ports -- tenure run"] {
        let hog = world.run(format!("tenure {start} --memory 16M --record record -- fixture hog 20 0"));
        hog.prints("").mentions("cap of 16M");
        let containment = json!({"private_ports": true, "limits": {"memory_bytes": 16 << 20}, "unenforced": []});
        assert_includes(&world.read_json("record")["containment"], containment);
    }
    eventually("the network has ended", || world.live().is_empty());
}

fn memory_is_capped(world: &World, tenure: &str) {
    world.run(format!("{tenure} run --memory 48M -- fixture hog 20 0")).exits(0).prints("filled 20\n");
    let peak = world.last_record()["usage"]["peak_memory_bytes"].as_u64().unwrap();
    assert!((20 << 20..=48 << 20).contains(&peak), "the peak was {peak}");

    let hog = world.run(format!("{tenure} run --memory 16M -- fixture hog 20 0"));
    hog.dies_of(Signal::KILL).prints("").mentions("cap of 16M");
    let containment = json!({"limits": {"memory_bytes": 16 << 20}, "slice": "agent.slice"});
    assert_includes(&world.last_record(), json!({"outcome": "out_of_memory", "containment": containment}));
}

fn one_kill_for_memory_ends_the_workload(world: &World, tenure: &str) {
    for rest in ["exit 0", "sleep $FOREVER"] {
        let launch = world.command(format!("{tenure} run --memory 16M --"));
        let finished = launch.sh(format!("setsid fixture idle & fixture hog 40 0; {rest}")).run();
        assert!(!finished.status.success());
        world.assert_nothing_left();
        assert_includes(&world.last_record(), json!({"outcome": "out_of_memory", "cleanup": {"state": "clean"}}));
    }
}

fn a_fork_storm_stops_at_the_cap(world: &World, tenure: &str) {
    let storm = world.run(format!("{tenure} run --pids 8 -- fixture storm 50"));
    assert_eq!(storm.exits(0).count("forked 7"), 1);
    world.assert_nothing_left();
    assert!(text(&world.last_record()["reason"]).contains("fork was refused"));
}

fn cpu_time_is_capped(world: &World, tenure: &str) {
    let mut run = world
        .command(format!("{tenure} run --cpus 0.1 --"))
        .sh(
            // The kernel's own count, since a busy machine alone could explain a small share.
            "fixture spin; grep nr_throttled /sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/../cpu.stat",
        )
        .start();
    let share: f64 = run.expect("share").parse().unwrap();
    assert!(share < 0.15, "it had {share} of a CPU");
    assert_ne!(run.expect("nr_throttled"), "0");
    run.finish().exits(0);
    assert_includes(&world.last_record(), json!({"containment": {"limits": {"cpus": 0.1}}}));
}

fn nested_work_stays_under_the_outer_cap(world: &World, tenure: &str) {
    let inner = "tenure run -- tenure run --memory 1G --pids 50 --slice agent --record inner.json";
    world.run(format!("{tenure} run --memory 32M -- {inner} -- fixture hog 64 0")).prints("");
    let containment = json!({"backend": "cgroup", "limits": {"memory_bytes": 1 << 30, "pids": 50}});
    assert_includes(&world.read_json("inner.json"), json!({"containment": containment}));
    assert_includes(&world.last_record(), json!({"outcome": "out_of_memory", "parent": null}));
}

fn a_service_takes_its_task_s_caps(world: &World, tenure: &str) {
    let serve = "tenure serve idle --ready none --pids 30 -- fixture idle";
    world.run(format!("{tenure} run --memory 64M --pids 60 -- {serve}")).exits(0);
    let service = service_process(world);
    assert_eq!((caps_over(&service, "memory.max"), caps_over(&service, "pids.max")[0]), (vec![64 << 20], 30));
    assert_includes(&world.last_record(), json!({"cleanup": {"state": "clean"}, "retained": [{"name": "idle"}]}));
    // Through a run of its own, so that the last record is again of the back end under test.
    world.run(format!("{tenure} run --pids 60 -- tenure stop idle")).exits(0);
    world.assert_nothing_left();
}

fn guards_stay_outside_the_slice(world: &World) {
    let mut run = world.command("tenure run --pids 20 -- fixture tree").start();
    let command = run.ready();
    let in_slice = |process: &Process| cgroup_of(process).iter().any(|part| part == "agent.slice");
    assert_eq!([&command, &command.parent(), &run.process].map(in_slice), [true, false, false]);
    let scope = cgroup_of(&command).ancestors().nth(2).unwrap().to_owned();
    run.say("0");
    run.finish().exits(0).is_quiet();
    eventually("the scope has gone", || !scope.exists());
}

fn an_inner_cap_is_the_inner_workload_s_alone(world: &World) {
    let script = "tenure run --memory 16M --record inner.json -- fixture hog 40 0; exit 7";
    world.command("tenure run --memory 200M --").sh(script).run().exits(7);
    assert_includes(&world.read_json("inner.json"), json!({"outcome": "out_of_memory"}));
    assert_includes(&world.last_record(), json!({"outcome": "failed", "reason": null}));
}

fn each_attempt_is_judged_by_itself(world: &World) {
    let launch = world.command("tenure run --memory 16M --attempts 3 --backoff 300ms --");
    launch.sh("exec fixture hog $((TENURE_ATTEMPT < 3 ? 40 : 1)) 0").run().exits(0).prints("filled 1\n");
    let killed = json!({"exit": {"signal": "KILL"}});
    let attempts = json!([killed, killed, {"exit": {"code": 0}}]);
    assert_includes(&world.last_record(), json!({"outcome": "succeeded", "reason": null, "attempts": attempts}));
}

fn a_session_outlives_a_kill_for_memory(world: &World) {
    let launch = world.command("tenure session run --memory 16M --");
    launch.sh("fixture hog 40 0; sleep 0.3; echo went on").run().exits(0).prints("went on\n");
    let record = world.last_record();
    assert!(record["outcome"] == "succeeded" && text(&record["reason"]).contains("memory"), "{record}");
}

fn a_service_stays_within_its_session_s_caps(world: &World) {
    let script = "tenure run --memory 64M -- tenure serve idle --ready none -- fixture idle; echo served; read line";
    let mut session = world.command("tenure session run --memory 128M --").sh(script).start();
    session.expect("served");
    assert_eq!(caps_over(&service_process(world), "memory.max"), [64 << 20, 128 << 20]);
    session.say("");
    session.finish().exits(0);
    world.assert_nothing_left();
}

fn a_kept_program_keeps_its_caps(world: &World) {
    let mut run = world.command("tenure run --memory 64M --keep fixture --").sh("fixture idle & read line").start();
    let kept = run.ready();
    run.say("");
    run.finish().exits(0);
    assert_eq!(caps_over(&kept, "memory.max"), [64 << 20]);
    world.run("tenure stop fixture").exits(0);
    world.assert_nothing_left();
}

fn what_is_left_to_the_session_keeps_its_caps(world: &World) {
    let script = "for _ in 1 2; do { fixture idle 2>/dev/null & } | head -n 1; done; read line";
    let mut run = world.command("tenure run --memory 64M --on-exit session --").sh(script).start();
    let left = [run.ready(), run.ready()];
    run.say("");
    run.finish().exits(0);
    assert_eq!(cgroup_of(&left[0]), cgroup_of(&left[1]));
    assert_eq!(caps_over(&left[0], "memory.max"), [64 << 20]);
    world.run("tenure stop background").exits(0);
    world.assert_nothing_left();
}

fn a_mistyped_slice_is_an_error(world: &World) {
    for flags in ["", "--best-effort", "--memory 64M"] {
        world.run(format!("tenure run --slice agnet {flags} -- touch ran")).exits(125).mentions("no slice agnet.slice");
    }
    assert!(!world.path("ran").exists());
}

/// An exit counts against a CPU cap too, so with next to no quota it takes as long as on a starved machine.
fn a_tree_that_is_slow_to_die_is_waited_for(world: &World) {
    let script = "for each in $(seq 100); do sleep $FOREVER & done; exec fixture idle";
    let mut run = world.command("tenure run --cpus 1 --grace 0 --").sh(script).start();
    let quota = cgroup_of(&run.ready()).with_file_name("cpu.max");
    std::fs::write(&quota, "1000 1000000").unwrap();
    run.signal(Signal::TERM);
    std::thread::sleep(std::time::Duration::from_secs(8));
    // Where exits are not throttled, the cgroup has gone by now.
    let _ = std::fs::write(&quota, "max");
    run.finish().dies_of(Signal::TERM);
    assert_includes(&world.last_record(), json!({"cleanup": {"state": "clean", "survivors": []}}));
    world.assert_nothing_left();
}
