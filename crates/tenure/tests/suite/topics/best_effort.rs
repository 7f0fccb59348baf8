//! Caps where the kernel holds none: refused, or sampled and recorded as such.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_cap_is_refused_with_the_way_out,
        a_bad_cap_is_refused_before_anything_runs,
        memory_is_sampled_over_the_whole_tree,
        shared_pages_are_counted_once,
        a_fork_storm_is_ended,
        what_cannot_be_sampled_is_recorded_as_unenforced,
        a_default_cap_can_be_lifted,
        a_service_takes_its_task_s_sampled_cap,
        a_workload_may_not_join_people_or_kill_a_slice,
        only_listed_slices_are_killable,
        printing_the_slices_writes_nothing,
    ]);
}

const SAMPLED: &str = "tenure run --backend subreaper --best-effort";

fn a_cap_is_refused_with_the_way_out(world: &World) {
    for cap in ["--memory 64M", "--pids 9", "--cpus 1", "--slice tenure_test_absent"] {
        world.run(format!("tenure run --backend subreaper {cap} -- touch ran")).exits(125).mentions("--best-effort");
        assert_includes(&world.last_record(), json!({"outcome": "not_started", "containment": {"sampled": []}}));
    }
    assert!(!world.path("ran").exists());
}

fn a_bad_cap_is_refused_before_anything_runs(world: &World) {
    let bad = ["--memory 512", "--memory 2X", "--memory -1G", "--pids 0", "--cpus nan", "--cpus 0", "--slice ../a"];
    for cap in bad {
        let flag = cap.split(' ').next().unwrap();
        world.run(format!("{SAMPLED} {cap} -- touch ran")).exits(125).mentions(flag);
    }
    let from_variable = world.command("tenure run -- touch ran").env("TENURE_DEFAULT_PIDS", "many").run();
    from_variable.exits(125).mentions("TENURE_DEFAULT_PIDS");
    assert!(!world.path("ran").exists());
}

fn memory_is_sampled_over_the_whole_tree(world: &World) {
    // Each is under the cap by itself, and ignores the signal that a grace period would start with.
    let script = "trap '' TERM; exec 3<&0; for n in 1 2 3; do setsid fixture hog 30 0 <&3 & done; wait";
    let run = world.command(format!("{SAMPLED} --memory 64M --grace $FOREVER --")).sh(script).start();
    run.finish().dies_of(Signal::KILL).mentions("64M");
    world.assert_nothing_left();
    let containment = json!({"limits": {"memory_bytes": 64 << 20}, "sampled": ["memory"], "unenforced": []});
    assert_includes(&world.last_record(), json!({"outcome": "out_of_memory", "containment": containment}));
}

fn shared_pages_are_counted_once(world: &World) {
    let mut run = world.command(format!("{SAMPLED} --memory 64M -- fixture hog 30 6")).start();
    run.expect("filled");
    assert!(!run.process.ends_within(millis(400)), "it was ended under its cap");
    run.say("0");
    run.finish().exits(0);
}

fn a_fork_storm_is_ended(world: &World) {
    let run = world.command(format!("{SAMPLED} --pids 10 -- fixture storm 30")).start();
    run.finish().dies_of(Signal::KILL).mentions("cap of 10");
    world.assert_nothing_left();
    assert_includes(&world.last_record(), json!({"outcome": "failed", "containment": {"sampled": ["pids"]}}));
}

fn what_cannot_be_sampled_is_recorded_as_unenforced(world: &World) {
    let outside = world.run("cat /proc/self/cgroup").stdout;
    let inside = world.run(format!("{SAMPLED} --cpus 1 --slice tenure_test_absent -- cat /proc/self/cgroup"));
    inside.exits(0).prints(&outside);
    let containment = &world.last_record()["containment"];
    assert_includes(containment, json!({"sampled": [], "unenforced": ["cpus", "slice"]}));
    assert_eq!(containment["limits"], json!({}));
}

fn a_default_cap_can_be_lifted(world: &World) {
    let run = |flags| {
        world
            .command(format!("tenure run --backend subreaper {flags} -- true"))
            .env("TENURE_DEFAULT_MEMORY", "1G")
            .run()
    };
    run("").exits(125);
    run("--memory none").exits(0);
    run("--best-effort").exits(0);
    assert_includes(&world.last_record(), json!({"containment": {"limits": {"memory_bytes": 1 << 30}}}));
}

fn a_service_takes_its_task_s_sampled_cap(world: &World) {
    let serve = "tenure serve idle --backend subreaper --ready none --pids 50 --json -- fixture idle";
    let service = world.run(format!("{SAMPLED} --memory 1G --pids 99 -- {serve}")).exits(0).json();
    let containment = json!({"limits": {"memory_bytes": 1 << 30, "pids": 50}, "sampled": ["memory", "pids"]});
    assert_includes(&service, json!({"containment": containment}));
    world.run("tenure stop idle").exits(0);
}

fn a_workload_may_not_join_people_or_kill_a_slice(world: &World) {
    for slice in ["human", "human.slice", "human-tty"] {
        let line =
            format!("tenure run -- env -u TENURE_WORKLOAD tenure run --best-effort --slice {slice} -- touch ran");
        world.run(line).exits(3).mentions("denied");
    }
    assert!(!world.path("ran").exists());
    // Killable by its name, and sure to hold nobody's work.
    world.run("tenure run -- tenure slices kill agent-tenure_test_absent").exits(3).mentions("operator");
}

fn only_listed_slices_are_killable(world: &World) {
    for slice in ["human-tenure_test_absent", "tenure_test_absent"] {
        world.run(format!("tenure slices kill {slice}")).exits(3).mentions("killable");
    }
}

fn printing_the_slices_writes_nothing(world: &World) {
    let files = world.run("tenure slices install --print --json").exits(0).json();
    assert_includes(&files, json!([{"name": "agent.slice"}, {"name": "build.slice"}, {"name": "human.slice"}]));
    world.sh("find \"$HOME\" -mindepth 1").run().exits(0).prints("");
}
