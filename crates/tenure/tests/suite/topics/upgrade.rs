//! This Tenure beside the released one, in one state folder. `scripts/check-upgrade` runs these.
//!
//! The released executable is on the tests' `PATH` as `released`.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use crate::support::*;

/// The two executables of a test. `first` starts a workload. `second` acts on it, or runs inside it.
#[derive(Clone, Copy)]
struct Pair {
    first: &'static str,
    second: &'static str,
}

/// Makes two tests of each function, one for each order of the executables.
macro_rules! both_ways {
    ($($function:ident),+ $(,)?) => {
        Tests::default()$(
            .with(format!("upgrade::{}::old_then_new", stringify!($function)), |world| {
                $function(world, Pair { first: "released", second: "tenure" })
            })
            .with(format!("upgrade::{}::new_then_old", stringify!($function)), |world| {
                $function(world, Pair { first: "tenure", second: "released" })
            })
        )+
    };
}

pub fn register(suite: &mut Suite) {
    let tests = both_ways![
        a_service_is_listed_renewed_restarted_and_stopped,
        a_renewed_lease_expires,
        a_port_is_attributed_and_released,
        a_task_is_listed_waited_for_and_stopped,
        a_session_is_ended,
        a_lease_outlives_the_run_around_it,
        a_lease_is_denied_during_a_teardown,
        a_lease_ends_with_the_session_run_around_it,
        a_kept_program_outlives_the_run_around_it,
        nested_runs_are_stopped_with_true_records,
        a_workload_that_lost_its_guards_is_settled,
    ];
    suite.add(tests.needs(Need::Released).on(&[Backend::SUBREAPER, Backend::CGROUP]));
    suite.add(both_ways![the_state_folder_opens_whole].needs(Need::Released));
    suite.add(tests![an_old_log_is_read_while_its_service_lives_and_afterwards].needs(Need::Released));
    suite.add(tests![a_keeper_refuses_a_request_that_it_does_not_know]);
}

fn serve(world: &World, program: &str, words: &str) -> Served {
    Served::from(world.run(format!("{program} serve --json {words}")).exits(0).json())
}

fn show(world: &World, program: &str, words: &str) -> Value {
    world.run(format!("{program} show --json {words}")).exits(0).json()
}

fn a_service_is_listed_renewed_restarted_and_stopped(world: &World, Pair { first, second }: Pair) {
    let web = serve(world, first, "web --ttl 1h -- fixture listener");
    let listed = world.run(format!("{second} ps --json")).exits(0).is_quiet().json();
    assert_includes(&listed, json!([{"id": web.id(), "outcome": "running", "lease": {"url": web.url}}]));
    world.run(format!("{second} url web")).exits(0).prints(&format!("{}\n", web.url));
    assert_eq!(serve(world, second, "web -- fixture listener").server.pid, web.server.pid);

    world.run(format!("{second} renew web --ttl none")).exits(0);
    assert_includes(&show(world, first, "web"), json!({"lease": {"expires": null}}));

    let next = Served::from(world.run(format!("{second} restart web --json")).exits(0).json());
    web.assert_gone();
    assert_includes(&next.record, json!({"id": web.id(), "lease": {"generation": 2, "port": web.port}}));

    let stopped = world.run(format!("{second} stop web --json")).exits(0).json();
    assert_includes(&stopped, json!({"id": web.id(), "outcome": "stopped", "cleanup": {"state": "clean"}}));
    world.assert_all_settled();
    let again = serve(world, second, "web -- fixture listener");
    assert_includes(&again.record, json!({"lease": {"generation": 3}}));
    world.run(format!("{first} stop web")).exits(0);
}

/// This holds one way only. New logs are kept for each place, where the released executable does not look.
fn an_old_log_is_read_while_its_service_lives_and_afterwards(world: &World) {
    let (first, second) = ("released", "tenure");
    let listening = format!("listening {}", serve(world, first, "web -- fixture listener").port);
    let generations = || world.run(format!("{second} logs web")).exits(0).count(&listening);
    eventually("the line is in the log", || generations() == 1);
    world.run(format!("{second} restart web")).exits(0);
    world.run(format!("{second} stop web")).exits(0);
    assert_eq!(generations(), 2);
}

fn a_renewed_lease_expires(world: &World, Pair { first, second }: Pair) {
    let web = serve(world, first, "web -- fixture listener");
    world.run(format!("{second} renew web --ttl 300ms")).exits(0);
    web.server.wait_until_gone();
    world.run(format!("{second} wait web")).exits(0);
    assert_includes(&show(world, second, "web"), json!({"outcome": "expired", "cleanup": {"state": "clean"}}));
    world.wait_until_all_settled();
}

fn a_port_is_attributed_and_released(world: &World, Pair { first, second }: Pair) {
    let web = serve(world, first, "web --session a -- fixture listener");
    let port = world.run(format!("{second} port {} --session b --json", web.port)).exits(0).json();
    assert_includes(&port["listeners"], json!([{"owner": "other", "workload": web.id(), "pid": web.server.pid}]));
    world.run(format!("{second} port {} --session b --release", web.port)).exits(3);
    web.assert_untouched();
    world.run(format!("{second} port {} --session a --release", web.port)).exits(0);
    world.assert_all_settled();
}

fn a_task_is_listed_waited_for_and_stopped(world: &World, Pair { first, second }: Pair) {
    let mut task = world.command(format!("{first} run --name task -- fixture tree double_fork")).start();
    task.ready();
    let listed = world.run(format!("{second} ps --json")).exits(0).json();
    assert_includes(&listed, json!([{"name": "task", "kind": "task", "outcome": "running"}]));
    let waiter = world.command(format!("{second} wait task --json")).start();
    world.run(format!("{second} stop task")).exits(0);
    world.assert_nothing_left();
    task.finish().dies_of(Signal::TERM);
    assert_includes(&waiter.finish().json(), json!([{"outcome": "stopped", "cleanup": {"state": "clean"}}]));
    world.assert_all_settled();
}

fn a_session_is_ended(world: &World, Pair { first, second }: Pair) {
    let script = format!("{first} serve web --session child -- fixture listener && exec fixture idle");
    let mut agent = world.command(format!("{first} session run --session a --name agent --")).sh(script).start();
    agent.ready();
    serve(world, first, "api --session a -- fixture listener");
    let other = serve(world, first, "api --session b -- fixture listener");
    world.run(format!("{second} session end a")).exits(0);
    agent.finish().dies_of(Signal::TERM);
    for words in ["agent --session a", "api --session a", "web --session child"] {
        assert_includes(&show(world, second, words), json!({"outcome": "stopped", "cleanup": {"state": "clean"}}));
    }
    other.assert_untouched();
    world.run(format!("{second} session end b")).exits(0);
    world.assert_all_settled();
}

fn a_lease_outlives_the_run_around_it(world: &World, Pair { first, second }: Pair) {
    let script = format!("{second} serve web -- fixture listener; fixture tree double_fork </dev/null");
    world.command(format!("{first} run --grace 0 --record task --")).sh(script).run().exits(0);
    let (task, web) = (world.read_json("task"), Served::from(show(world, second, "web")));
    assert_includes(&task, json!({"retained": [{"id": web.id()}], "cleanup": {"state": "clean", "ended_count": 1}}));
    assert_includes(&web.record, json!({"parent": task["id"], "session": task["session"]}));
    world.run(format!("{first} stop web")).exits(0);
    world.assert_all_settled();
}

fn a_lease_is_denied_during_a_teardown(world: &World, Pair { first, second }: Pair) {
    let trap = format!("{second} serve late --ready none -- touch ran; echo serve $?; exit");
    let script = format!("trap '{trap}' TERM; fixture idle & wait");
    let mut task = world.command(format!("{first} run --name task --grace $FOREVER --")).sh(script).start();
    task.ready();
    world.run(format!("{first} stop task")).exits(0);
    assert_eq!(task.expect("serve"), "3");
    task.finish().mentions("denied");
    assert!(!world.path("ran").exists());
    world.assert_all_settled();
}

fn a_lease_ends_with_the_session_run_around_it(world: &World, Pair { first, second }: Pair) {
    let script = format!("{first} run -- {second} serve web -- fixture listener && exec fixture tree");
    let mut agent = world.command(format!("{first} session run --session a --record agent --")).sh(script).start();
    agent.ready();
    let web = Served::from(show(world, second, "web --session a"));
    agent.say("0");
    agent.finish().exits(0);
    web.assert_gone();
    assert_includes(&world.read_json("agent"), json!({"outcome": "succeeded", "cleanup": {"state": "clean"}}));
    assert_includes(&show(world, second, web.id()), json!({"outcome": "stopped", "cleanup": {"state": "clean"}}));
    world.assert_all_settled();
}

fn a_kept_program_outlives_the_run_around_it(world: &World, Pair { first, second }: Pair) {
    let line = format!("{first} run --grace 0 --record outer -- {second} run --keep fixture --");
    let mut task = world.command(line).sh("fixture idle & read go").start();
    let kept = task.ready();
    task.say("go");
    task.finish().exits(0);
    let expected = json!({"retained": [{"name": "fixture"}], "cleanup": {"state": "clean", "ended": []}});
    assert_includes(&world.read_json("outer"), expected);
    world.run(format!("{first} renew fixture --ttl 1h")).exits(0);
    assert!(kept.is_alive());
    world.run(format!("{first} stop fixture")).exits(0);
    world.assert_all_settled();
}

/// The inner grace periods outlast the test, so each keeper must heed the deadline of the one around it.
fn nested_runs_are_stopped_with_true_records(world: &World, Pair { first, second }: Pair) {
    let outer = format!("{first} run --name outer --grace {} --", seconds(millis(3_000)));
    let middle = format!("{second} run --name middle --grace $FOREVER --");
    let inner = format!("{first} run --name inner --grace $FOREVER --");
    let mut run = world.command(format!("{outer} {middle} {inner} fixture tree ignores_term")).start();
    run.ready();
    world.run(format!("{second} stop outer")).exits(0);
    world.assert_nothing_left();
    let _ = run.finish();
    let mut parent = Value::Null;
    for name in ["outer", "middle", "inner"] {
        let record = show(world, second, name);
        assert!(matches!(text(&record["outcome"]), "stopped" | "interrupted"), "{record}");
        assert_includes(&record, json!({"parent": parent, "cleanup": {"state": "clean"}}));
        parent = record["id"].clone();
    }
    world.assert_all_settled();
}

fn a_workload_that_lost_its_guards_is_settled(world: &World, Pair { first, second }: Pair) {
    let web = serve(world, first, "web -- fixture listener");
    let keeper = web.server.parent();
    kill_pair(&keeper, &keeper.parent());
    let cleanup = if world.backend().outlives_the_pair { "clean" } else { "unknown" };
    let settled = world.run(format!("{second} sweep --json")).json();
    assert_includes(&settled, json!([{"id": web.id(), "outcome": "unknown", "cleanup": {"state": cleanup}}]));
    web.server.wait_until_gone();
    world.assert_all_settled();
}

fn the_state_folder_opens_whole(world: &World, Pair { first, second }: Pair) {
    for (words, status) in [
        ("run --name unit --label step=one -- fixture tree double_fork", 0),
        ("run --name flaky --attempts 2 -- false", 1),
        ("run --timeout 10ms -- sleep $FOREVER", 124),
        ("run -- no-such-program", 127),
        ("run --session child --slot heavy=1 -- true", 0),
        ("serve web -- fixture listener", 0),
        ("restart web", 0),
        ("with web -- false", 1),
        ("stop web", 0),
    ] {
        world.command(format!("{first} {words}")).env("TENURE_SESSION", "a").run().exits(status);
    }
    let read = |program: &str, words: &str| world.run(format!("{program} {words} --json")).is_quiet().json();
    assert_eq!(read(second, "history --session a").as_array().unwrap().len(), 7);
    // This Tenure may add fields, so it has to show all that the released one does.
    for words in ["history --all", "history --session a", "session list"] {
        assert_includes(&read("tenure", words), read("released", words));
    }
    world.run(format!("{second} report --session a")).exits(1);
    let web = serve(world, second, "web --session a -- fixture listener");
    assert_includes(&web.record, json!({"lease": {"generation": 3}}));
    world.run(format!("{second} session end a")).exits(0);
    world.assert_all_settled();
}

/// A later release will send requests of new kinds, and must not have to wait for an answer that never comes.
fn a_keeper_refuses_a_request_that_it_does_not_know(world: &World) {
    const SENDER: &str = "7jt2sagg1y7w";
    let web = world.serve("web --session a -- fixture listener");
    let live = world.state().join("live");
    let path = live.join(format!("{SENDER}.reply"));
    sys::make_fifo(&path);
    let mut replies = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
    for request in [json!("FromALaterRelease"), json!({"FromALaterRelease": {"detail": 1}})] {
        let letter = json!({"request": request, "reply_to": SENDER});
        fs::write(live.join(format!("{}.a.fifo", web.id())), format!("{letter}\n")).unwrap();
        let mut reply = String::new();
        eventually("the keeper has answered", || {
            // This fails while the FIFO is empty and has a writer.
            let _ = replies.read_to_string(&mut reply);
            reply.ends_with('\n')
        });
        let reply: Value = serde_json::from_str(&reply).unwrap();
        assert!(reply["Refused"].is_string(), "{reply}");
    }
    fs::remove_file(path).unwrap();
    web.assert_untouched();
    world.run("tenure stop web --session a").exits(0);
}
