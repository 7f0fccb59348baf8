//! `watch` and `--watch`. The server itself is asked which code it runs, and no command is given that could restart it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::{await_state, begin_run, helper, lease, processes, remove, row};
use crate::support::{
    Need, Signal, Suite, World, assert_includes, eventually, json, kill_pair, millis, seconds, tests, text,
};

pub fn register(suite: &mut Suite) {
    suite.add(tests![an_edit_restarts_it_and_the_watcher_is_no_leak].on_each_backend().by_each_user());
    suite.add(tests![
        new_replaced_and_linked_folders_are_seen,
        a_build_may_replace_the_services_own_folder,
        a_burst_is_settled,
        a_restart_waits_for_a_run_and_is_not_lost,
        an_edit_during_the_start_is_not_lost,
        a_crashed_service_comes_back_at_the_next_edit,
        a_service_that_changes_its_sources_at_each_start_is_slowed_down,
        a_watch_needs_sources,
    ]);
    suite.add(
        tests![
            what_is_no_change_of_its_sources_leaves_it_alone,
            its_own_log_does_not_restart_it,
            it_runs_on_without_its_watcher,
            the_watcher_ends_with_its_keeper,
        ]
        .needs(Need::Linux),
    );
    suite.add(tests![past_the_systems_limit_it_runs_on].needs(Need::Namespaces).needs(Need::Program("unshare")));
}

const SERVE: &str = "tenure serve web --watch --sources code";

#[track_caller]
fn serve(world: &World, line: &str) {
    world.write("code", "one");
    world.run(line).exits(0);
}

#[track_caller]
fn await_code(world: &World, code: &str) {
    let answer = || {
        let url = lease(world, "web")["url"].take();
        let mut stream = TcpStream::connect(url.as_str()?.trim_start_matches("http://")).ok()?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).ok()?;
        Some(response.split_once("\r\n\r\n")?.1.to_owned())
    };
    eventually(&format!("it runs the code {code:?}"), || answer().as_deref() == Some(code));
}

#[track_caller]
fn restarts_after(world: &World, script: &str) {
    let before = lease(world, "web")["generation"].take();
    world.sh(script).run().exits(0);
    eventually(&format!("`{script}` has restarted it"), || {
        lease(world, "web")["generation"] != before && row(world, "web").contains(" ready  ")
    });
}

#[track_caller]
fn stop(world: &World) {
    world.run("tenure stop web").exits(0);
    assert_includes(&world.last_record(), json!({"cleanup": {"state": "clean", "ended_count": 0}}));
    world.assert_all_settled();
}

fn an_edit_restarts_it_and_the_watcher_is_no_leak(world: &World) {
    world.write("tenure.toml", "[services.web]\ncommand = ['fixture', 'app']\nsources = 'code'\nwatch = true");
    serve(world, "tenure up");
    assert_eq!(processes(world).len(), 1);
    world.sh("echo two > draft && mv draft code").run().exits(0);
    await_code(world, "two");
    assert_eq!(world.show("web")["attempts"][0]["reason"], "its sources have changed (code)");
    world.sh("mv code code~ && echo three > code && rm code~").run().exits(0);
    await_code(world, "three");
    stop(world);
}

fn new_replaced_and_linked_folders_are_seen(world: &World) {
    serve(world, "tenure serve web --watch --sources src/app/**/*.py -- fixture app");
    restarts_after(world, "mkdir -p src/app/a/b && echo 1 > src/app/a/b/x.py");
    restarts_after(world, "echo 2 > src/app/a/b/x.py");
    restarts_after(world, "rm -r src && mkdir -p src/app/a/b && echo 3 > src/app/a/b/x.py");
    restarts_after(world, "echo 4 > src/app/a/b/x.py");
    restarts_after(world, "mv src/app/a src/app/c");
    restarts_after(world, "echo 5 > src/app/c/b/x.py");
    restarts_after(world, "mkdir lib one && echo 6 > lib/y.py && ln -s ../../lib src/app/lib");
    restarts_after(world, "echo 7 > lib/y.py");
    restarts_after(world, "echo 8 > one/z && ln -s ../../one/z src/app/z.py");
    restarts_after(world, "echo 9 > one/z");
    restarts_after(world, "rm src/app/c/b/x.py");
    stop(world);
}

fn a_build_may_replace_the_services_own_folder(world: &World) {
    world.sh("git init -q && mkdir dist && echo one > dist/code").run().exits(0);
    world.sh(format!("cd dist && {SERVE} -- fixture app")).run().exits(0);
    for code in ["two", "three"] {
        world.sh(format!("rm -r dist && mkdir dist && echo {code} > dist/code")).run().exits(0);
        await_code(world, code);
    }
    stop(world);
}

fn a_burst_is_settled(world: &World) {
    serve(world, "tenure serve web --watch --sources code --sources part.* -- fixture app");
    let burst =
        "for n in $(seq 20); do echo > part.$n; done; for n in $(seq 21 50); do echo > part.$n; sleep 0.03; done";
    world.sh(format!("{burst}; echo two > code")).run().exits(0);
    await_code(world, "two");
    // A busy machine can stall the writer for long enough to divide the burst.
    assert!(lease(world, "web")["generation"].as_u64().unwrap() <= 4);
    stop(world);
}

fn what_is_no_change_of_its_sources_leaves_it_alone(world: &World) {
    world.sh("mkdir -p tests/deep src; for n in $(seq 50); do mkdir -p node_modules/$n/lib; done").run().exits(0);
    serve(world, "tenure serve web --watch --sources ** --sources !tests -- fixture app");
    let server = processes(world).remove(0);
    let watcher = helper(&server.parent(), "tenure-files");
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", watcher.pid)).unwrap();
    let described: String = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok()).collect();
    assert_eq!(described.matches("inotify wd:").count(), 2, "its folder, and src");

    let script = "touch code; echo > tests/deep/a; echo > .code.swp; mkdir src/__pycache__; echo > src/__pycache__/a; \
                  cp code tests/copy; mv tests/copy code";
    world.sh(script).run().exits(0);
    watcher.wait_until_asleep();
    assert!(server.is_alive());
    restarts_after(world, "echo > src/new");
    stop(world);
}

fn its_own_log_does_not_restart_it(world: &World) {
    world.write("code", "one");
    let line = "exec fixture app > server.log";
    world.command("tenure serve web --watch --sources ** --").sh(line).run().exits(0);
    world.await_log("web", "it writes server.log itself");
    let server = processes(world).remove(0);
    helper(&server.parent(), "tenure-files").wait_until_asleep();
    assert!(server.is_alive());
    world.write("code", "two");
    await_code(world, "two");
    stop(world);
}

fn a_restart_waits_for_a_run_and_is_not_lost(world: &World) {
    world.write("code", "one");
    world.run(format!("{SERVE} --ready-timeout {} -- fixture app", seconds(millis(3000)))).exits(0);
    let mut run = begin_run(world, "web --name suite");
    world.write("code", "two");
    world.await_log("web", "the restart waits for suite");
    world.await_log("web", "it stays stale until that ends");
    assert!(row(world, "web").contains("stale"));
    await_code(world, "one");
    run.say("0");
    run.finish().exits(0).mentions("may be stale");
    assert_includes(&world.show("suite")["attribution"], json!([{"verdict": "accepted", "fresh": false}]));
    await_code(world, "two");
    stop(world);
}

fn an_edit_during_the_start_is_not_lost(world: &World) {
    world.write("code", "one");
    // Each generation reads its code at once, and listens only when the file `shut` has gone.
    world.write("shut", "");
    let starting = world.command(format!("{SERVE} -- fixture app closed=shut")).start();
    world.await_log("web", "ready ");
    world.write("code", "two");
    world.await_log("web", "restarting: its sources have changed (code)");
    remove(world, "shut");
    starting.finish().exits(0);
    await_code(world, "two");
    stop(world);
}

fn a_crashed_service_comes_back_at_the_next_edit(world: &World) {
    world.write("code", "one");
    let line = "grep -q broken code && { echo syntax error; exit 3; }; exec fixture app";
    world.command(format!("{SERVE} --")).sh(line).run().exits(0);
    world.write("code", "broken");
    await_state(world, "web", "failed (exit 3), waits for an edit");
    world.run("tenure report").exits(2);
    world.run("tenure with web -- touch ran").exits(1);
    assert!(!world.path("ran").exists());
    world.command(format!("{SERVE} --")).sh(line).run().exits(1).mentions("syntax error");
    world.write("code", "two");
    await_code(world, "two");

    // It also waits after a crash that no edit has caused, and can be stopped meanwhile.
    processes(world).remove(0).signal(Signal::KILL);
    await_state(world, "web", "failed (signal KILL), waits for an edit");
    stop(world);
}

fn a_service_that_changes_its_sources_at_each_start_is_slowed_down(world: &World) {
    let line = "echo $TENURE_GENERATION > pid; exec fixture app";
    world.command("tenure serve web --watch --sources ** --").sh(line).run().exits(0);
    world.await_log("web", "(pid) at each start, so restarts are slowed down");
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn it_runs_on_without_its_watcher(world: &World) {
    serve(world, &format!("{SERVE} -- fixture app"));
    helper(&processes(world)[0].parent(), "tenure-files").signal(Signal::KILL);
    await_state(world, "web", "ready, not watched");
    world.run("tenure restart web").exits(0);
    assert!(!row(world, "web").contains("not watched"));
    world.write("code", "two");
    await_code(world, "two");

    // With nothing to tell of an edit, a service that has crashed does not wait for one.
    let server = processes(world).remove(0);
    let watcher = helper(&server.parent(), "tenure-files");
    server.signal(Signal::KILL);
    await_state(world, "web", "waits for an edit");
    watcher.signal(Signal::KILL);
    world.wait_until_all_settled();
    assert_eq!(world.last_record()["outcome"], "failed");
}

fn the_watcher_ends_with_its_keeper(world: &World) {
    for kills_front_too in [false, true] {
        serve(world, &format!("{SERVE} --health tcp -- fixture app"));
        let keeper = processes(world)[0].parent();
        let helpers = ["tenure-files", "tenure-health"].map(|name| helper(&keeper, name));
        // The keeper has answered, so it has written its helpers down.
        world.run("tenure renew web --ttl 1h").exits(0);
        if kills_front_too {
            kill_pair(&keeper, &keeper.parent());
        } else {
            keeper.signal(Signal::KILL);
        }
        for helper in helpers {
            helper.wait_until_gone();
        }
        world.wait_until_all_settled();
        let record = world.last_record();
        let ended = record["cleanup"]["ended"].as_array().unwrap();
        assert!(ended.iter().all(|process| text(&process["command"]).contains("fixture app")), "{record}");
    }
}

fn past_the_systems_limit_it_runs_on(world: &World) {
    world.write("code", "one");
    world.run("mkdir -p a/b/c/d").exits(0);
    for (limit, value, setting) in [("watches", 3, "max_user_watches"), ("instances", 0, "max_user_instances")] {
        // The limit is that of the new user namespace.
        let script = format!(
            "echo {value} > /proc/sys/user/max_inotify_{limit} && exec tenure serve web --watch --sources '**' -- fixture app"
        );
        let served = world.command("unshare --user --map-root-user").sh(script).run();
        served.exits(0).mentions(&format!("sysctl fs.inotify.{setting}="));
        assert!(row(world, "web").contains("ready, not watched"));
        await_code(world, "one");
        stop(world);
    }
}

fn a_watch_needs_sources(world: &World) {
    world.run("tenure serve web --watch -- fixture app").exits(125).mentions("--sources");
    for sources in ["", "sources = []"] {
        world.write("tenure.toml", format!("[services.web]\ncommand = 'fixture app'\nwatch = true\n{sources}"));
        world.run("tenure up").exits(125).mentions("tenure.toml:3: services.web.watch").mentions("`sources`");
    }
    world.run("tenure __watch").exits(125).mentions("--watch");
    world.assert_all_settled();
}
