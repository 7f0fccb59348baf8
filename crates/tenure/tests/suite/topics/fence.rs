//! `--fence`. Whatever aims a signal outside its own tree runs in a PID namespace of the test's own.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let fenced = |tests: Tests| tests.needs(Need::Fence).needs(Need::Namespaces);
    let everywhere = tests![a_kill_from_inside_is_refused_and_the_control_dies, every_verb_works_through_it];
    suite.add(fenced(everywhere).on_each_backend().by_each_user());
    let by_port_and_pattern = tests![killing_by_port_or_pattern_misses_everyone_else];
    suite.add(fenced(by_port_and_pattern).needs(Need::Program("lsof")).needs(Need::Program("pkill")));
    suite.add(fenced(tests![signals_work_inside_and_teardown_from_outside, a_service_can_be_fenced]).on_each_backend());
    suite.add(tests![a_kernel_without_it_is_an_error_unless_best_effort].needs(Need::Seccomp));
}

/// Runs `script` beside session `b`'s `web` on `$B_PORT` and a person's server on `$PERSON_PORT`.
/// `alive` says which of the two still run.
fn beside_victims(world: &World, script: &str) -> Finished {
    let set_up = r#"
        [ $$ = 1 ] || exit 99
        tenure serve web -q --session b --port $B_PORT -- sh -c 'echo $$ >b; exec fixture listener' >/dev/null 2>&1

        fixture listener port=$PERSON_PORT >person &
        export PERSON=$! B=$(cat b)
        until grep -qs listening person; do sleep 0.01; done
        alive() { for name in B PERSON; do eval "grep -qs '^State:.[RSD]' /proc/\$$name/status" && echo $name; done; }
        await_end() { for pid; do while grep -qs '^State:.[RSD]' /proc/$pid/status; do sleep 0.01; done; done; }
    "#;
    let launch = world.command("fixture with pid-namespace --").sh(format!("{set_up}\n{script}\nexit 0"));
    launch.env("B_PORT", spare_port().to_string()).env("PERSON_PORT", spare_port().to_string()).run()
}

fn a_kill_from_inside_is_refused_and_the_control_dies(world: &World) {
    let script = r#"
        tenure run --session a --fence --record fenced -- sh -c 'kill -9 $B; echo $?; kill -9 $PERSON; echo $?; kill -9 $PPID; echo $?'
        alive
        tenure run --session a -- sh -c 'kill -9 $B $PERSON; echo control $?'
        await_end $B $PERSON"#;
    let output = beside_victims(world, script);
    output.exits(0).prints("1\n1\n1\nB\nPERSON\ncontrol 0\n");
    assert_eq!(output.stderr.matches("not permitted").count(), 3);
    assert_includes(&world.read_json("fenced"), json!({"outcome": "succeeded", "containment": {"fence": true}}));
}

fn killing_by_port_or_pattern_misses_everyone_else(world: &World) {
    let script = r#"
        by_port='kill -9 $(lsof -nti:$B_PORT)' by_pattern='pkill -9 -f "^fixture listene[r]"'
        tenure run --session a --fence -- sh -c "$by_port; $by_pattern"
        alive
        tenure run --session a -- sh -c "$by_port"; await_end $B
        alive
        tenure run --session a -- sh -c "$by_pattern"; await_end $PERSON"#;
    beside_victims(world, script).exits(0).prints("B\nPERSON\nPERSON\n");
}

fn every_verb_works_through_it(world: &World) {
    world.write(
        "inside",
        r#"
        expect() { code=$1; shift; tenure "$@" >said 2>&1; [ $? = $code ] || echo "$*: $(cat said)"; }
        tenure port $B_PORT --json >other.json
        tenure port $PERSON_PORT --json >person.json
        expect 3 port $B_PORT --release
        expect 3 port $PERSON_PORT --release
        expect 3 stop web --session b
        expect 0 serve inner -- fixture listener
        for name in inner outer; do
            for verb in restart url logs show; do expect 0 $verb $name; done
            expect 0 renew $name --ttl 1h
        done
        expect 0 port $(tenure url outer | cut -d: -f3) --release
        expect 1 url outer
        expect 0 stop inner
        expect 0 port $STRAY_PORT --release
        expect 0 session run -- tenure serve web -- fixture listener
        for verb in ps history env sweep report 'session list'; do expect 0 $verb; done
        echo done"#,
    );
    let script = format!(
        r#"
        export STRAY_PORT={}
        tenure serve outer --session a -- fixture listener >/dev/null
        tenure session run --session a -- sh -c '
            fixture listener port=$STRAY_PORT >stray & until grep -qs listening stray; do sleep 0.01; done
            tenure run --fence -- sh inside; wait $!; echo stray $?'
        alive; echo $B >b"#,
        spare_port()
    );
    beside_victims(world, &script).exits(0).prints("done\nstray 143\nB\nPERSON\n");
    let pid: i32 = world.read("b").trim().parse().unwrap();
    assert_includes(
        &world.read_json("other.json")["listeners"],
        json!([{"owner": "other", "session": "b", "pid": pid}]),
    );
    assert_includes(&world.read_json("person.json")["listeners"], json!([{"owner": "unmanaged"}]));
}

fn signals_work_inside_and_teardown_from_outside(world: &World) {
    let script = "sleep $FOREVER & kill $!; wait $!; echo child $?; fixture tree double_fork </dev/null";
    let output = world.command("tenure run --fence --").sh(script).run();
    assert_eq!(output.exits(0).count("child 143"), 1);
    world.assert_all_settled();
}

fn a_service_can_be_fenced(world: &World) {
    let script = r#"
        tenure serve api --session a --fence --ready log:^kill -- sh -c 'kill $B; echo kill $?; exec fixture idle'
        tenure restart api --session a
        tenure logs api --session a | grep ^kill
        alive"#;
    beside_victims(world, script).exits(0).prints("kill 1\nkill 1\nB\nPERSON\n");
}

fn a_kernel_without_it_is_an_error_unless_best_effort(world: &World) {
    let old_kernel = "fixture with lack=landlock -- tenure run --fence";
    world.run(format!("{old_kernel} -- touch ran")).exits(125).mentions("--best-effort");
    assert!(!world.path("ran").exists());
    world.run(format!("{old_kernel} --best-effort -- true")).exits(0);
    assert_includes(&world.last_record()["containment"], json!({"fence": false, "unenforced": ["fence"]}));
}
