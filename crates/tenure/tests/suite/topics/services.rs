//! A service's life: start, restart, stop, and the death of its guards.

use std::collections::HashSet;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let everywhere = tests![
        a_service_runs_on_until_it_is_stopped,
        a_restart_takes_a_new_generation_and_the_same_port,
        a_server_that_its_launcher_left_stays_owned,
        killing_front_ends_it,
        killing_the_keeper_ends_it,
        killing_both_leaves_it_to_the_next_listing,
    ];
    suite.add(everywhere.on_each_backend().by_each_user());
    suite.add(tests![a_daemon_that_crashes_is_no_success].on_each_backend());
    suite.add(tests![a_crash_is_restarted_and_a_stop_is_not, a_failed_restart_leaves_nothing].on_each_backend());
    let closing = tests![one_that_is_shutting_down_is_started_afresh, a_stop_during_that_wait_is_not_undone];
    suite.add(closing.needs(Need::Program("timeout")));
    suite.add(tests![
        it_gets_its_variables_and_none_of_the_callers_descriptors,
        its_stdin_stays_open,
        the_same_name_with_another_command_is_refused,
        twenty_callers_get_one_server,
        twenty_sessions_get_twenty_ports,
        workers_do_not_hold_off_a_restart,
        a_crash_loop_backs_off,
        url_and_env_name_the_listener,
        a_name_that_two_children_have_means_neither,
        a_service_with_a_damaged_file_can_be_stopped,
        mistakes_start_nothing,
    ]);
}

fn a_service_runs_on_until_it_is_stopped(world: &World) {
    let web = world.serve("web -- fixture listener");
    let backend = world.backend().name;
    let expected = json!({"kind": "service", "name": "web", "cleanup": null, "containment": {"backend": backend}});
    assert_includes(&json!(world.live()), json!([expected]));
    assert_eq!(world.serve("web -- fixture listener").server.pid, web.server.pid);

    let stopped = world.run("tenure stop web --json").exits(0).json();
    world.assert_all_settled();
    assert_includes(&stopped, json!({"id": web.id(), "outcome": "stopped", "cleanup": {"state": "clean"}}));
    let again = world.serve("web -- fixture listener");
    assert_includes(&again.record["lease"], json!({"generation": 2, "port": web.port}));
}

fn a_restart_takes_a_new_generation_and_the_same_port(world: &World) {
    let first = world.serve("web -- fixture listener");
    let second = Served::from(world.run("tenure restart web --json").exits(0).json());
    first.assert_gone();
    assert_includes(&second.record["lease"], json!({"generation": 2, "port": first.port}));
    assert_ne!(second.record["lease"]["marker"], first.record["lease"]["marker"]);
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
    world.run("tenure restart web").exits(1).mentions("tenure serve");
}

fn a_server_that_its_launcher_left_stays_owned(world: &World) {
    let web = world.serve("web -- fixture listener daemon");
    assert_includes(&json!(world.live()), json!([{"id": web.id(), "outcome": "running"}]));
    let port = world.run(format!("tenure port {} --json", web.port)).exits(0).json();
    assert_includes(&port["listeners"], json!([{"owner": "mine", "pid": web.server.pid}]));
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn killing_front_ends_it(world: &World) {
    let web = world.serve("web --grace $FOREVER --restart always -- fixture with ignore=TERM -- fixture listener");
    web.server.parent().parent().signal(Signal::KILL);
    world.wait_until_all_settled();
    assert_includes(&world.show(web.id()), json!({"outcome": "interrupted", "cleanup": {"state": "clean"}}));
}

fn killing_the_keeper_ends_it(world: &World) {
    let web = world.serve("web -- fixture listener");
    web.server.parent().signal(Signal::KILL);
    world.wait_until_all_settled();
    assert_includes(&world.show(web.id()), json!({"outcome": "unknown", "cleanup": {"state": "clean"}}));
}

/// The service's keeper, once any launcher has been reaped.
fn keeper_once_alone(world: &World, web: &Served) -> Process {
    if world.backend() != Backend::DARWIN {
        eventually("the launcher is reaped", || web.server.parent().read("comm") == "tenure-keeper\n");
        return web.server.parent();
    }
    // An orphan's parent is init, but its environment names the keeper.
    let environment = web.server.read("environ");
    let marker = environment.split_once("TENURE_KEEPERS=").expect("a marker").1;
    let keeper = Process::open(marker.split('.').next().unwrap().parse().unwrap());
    assert_eq!(keeper.read("comm"), "tenure-keeper\n");
    eventually("the launcher is reaped", || keeper.children().all(|child| child.pid == web.server.pid));
    keeper
}

fn killing_both_leaves_it_to_the_next_listing(world: &World) {
    let cleanup = if world.backend().outlives_the_pair { "clean" } else { "unknown" };
    for (generation, settings) in [(1, "plain"), (2, "daemon")] {
        let web = world.serve(format!("web -- fixture listener {settings}"));
        assert_eq!(web.record["lease"]["generation"], generation);
        let keeper = keeper_once_alone(world, &web);
        // An answer shows that the keeper has finished with the launcher's exit.
        world.run("tenure renew web --ttl 1h").exits(0);
        kill_pair(&keeper, &keeper.parent());
        assert!(web.server.is_alive());
        assert_eq!(world.live(), [] as [Value; 0]);
        web.server.wait_until_gone();
        assert_includes(&world.show(web.id()), json!({"outcome": "unknown", "cleanup": {"state": cleanup}}));
    }
    world.assert_all_settled();
}

fn await_generation(world: &World, generation: u64) -> Served {
    let is_up = |lease: &Value| lease["generation"] == generation && !lease["url"].is_null();
    eventually("the next generation is ready", || is_up(&world.show("web")["lease"]));
    Served::from(world.show("web"))
}

fn a_crash_is_restarted_and_a_stop_is_not(world: &World) {
    world.serve("web --restart on-failure --backoff 1ms -- fixture listener").server.signal(Signal::KILL);
    let second = await_generation(world, 2);
    assert_includes(&second.record["attempts"], json!([{"exit": {"signal": "KILL"}}, {"exit": null}]));
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn a_failed_restart_leaves_nothing(world: &World) {
    let script =
        "[ $TENURE_GENERATION = 1 ] && exec fixture listener; fixture tree double_fork </dev/null; echo broken; exit 7";
    world.command("tenure serve web --").sh(script).run().exits(0);
    world.run("tenure restart web").exits(1).prints("").mentions("broken");
    world.assert_all_settled();
    assert_includes(&world.show("web"), json!({"outcome": "failed", "exit": {"code": 7}}));
}

fn it_gets_its_variables_and_none_of_the_callers_descriptors(world: &World) {
    world
        .write("server", "echo $1 $PORT $TENURE_SERVICE $TENURE_SESSION $TENURE_WORKLOAD >seen; exec fixture listener");
    // A substitution returns only when no process holds its pipe.
    let script = "record=$(tenure serve web --session a --json -- sh server '-{port}-' 7>&1); echo \"$record\"";
    let output = world.sh(script).run();
    let web = Served::from(output.exits(0).json());
    assert_eq!(world.read("seen"), format!("-{0}- {0} web a {1}\n", web.port, web.id()));
    world.sh("url=$(tenure serve api -- fixture listener 2>&1)").run().exits(0);
}

fn its_stdin_stays_open(world: &World) {
    let web = world.serve("web -- fixture listener needs-stdin");
    web.assert_untouched();
    world.run("tenure stop web").exits(0);
    assert_includes(&world.show("web"), json!({"exit": {"signal": "TERM"}}));
    // The control: with its stdin at an end, the same server quits.
    world.run(format!("fixture listener needs-stdin port={}", spare_port())).exits(0);
}

fn the_same_name_with_another_command_is_refused(world: &World) {
    let web = world.serve("web -- fixture listener");
    world.run("tenure serve web -- fixture listener next").exits(1).mentions("tenure stop web");
    web.assert_untouched();
}

fn at_once(world: &World, line: impl Fn(usize) -> String) -> Vec<Served> {
    let callers: Vec<_> = (0..20).map(|number| world.command(line(number)).start()).collect();
    callers.into_iter().map(|caller| Served::from(caller.finish().exits(0).json())).collect()
}

/// Returns a service that has closed its port and runs on until `finished` exists, and a `serve` that waits for it.
fn serve_while_closed(world: &World) -> (Served, Running) {
    world.write("server", "fixture listener; until [ -e finished ]; do sleep 0.01; done");
    let old = world.serve("web -- timeout --foreground $FOREVER sh server");
    old.server.signal(Signal::TERM);
    old.server.wait_until_gone();
    let mut again = world.sh("tenure serve web -- timeout --foreground $FOREVER sh server 2>&1").start();
    again.expect("tenure: waiting for web to listen");
    (old, again)
}

fn one_that_is_shutting_down_is_started_afresh(world: &World) {
    let (old, again) = serve_while_closed(world);
    world.write("finished", "");
    again.finish().exits(0);
    let new = Served::from(world.show("web"));
    assert_ne!(new.id(), old.id());
    new.assert_untouched();
    world.run("tenure stop web").exits(0);
}

fn a_stop_during_that_wait_is_not_undone(world: &World) {
    let (_, again) = serve_while_closed(world);
    world.run("tenure stop web").exits(0);
    assert_eq!(again.finish().exits(1).count("tenure: web was stopped while this call waited for it to listen"), 1);
    world.assert_all_settled();
}

fn twenty_callers_get_one_server(world: &World) {
    world.write("server", "echo started >>starts; exec fixture listener");
    let answers = at_once(world, |_| "tenure serve web --json -- sh server".into());
    assert!(answers.iter().all(|answer| answer.server.pid == answers[0].server.pid));
    assert_eq!(world.read("starts"), "started\n");
}

fn twenty_sessions_get_twenty_ports(world: &World) {
    let wish = spare_port();
    let answers =
        at_once(world, |n| format!("tenure serve web --session s{n} --port {wish} --json -- fixture listener"));
    let ports: HashSet<_> = answers.iter().map(|answer| answer.port).collect();
    assert!(ports.len() == 20 && ports.contains(&wish), "{ports:?}");
}

fn a_daemon_that_crashes_is_no_success(world: &World) {
    let crash = |options: &str| {
        let web = world.serve(format!("web {options} -- fixture listener daemon"));
        keeper_once_alone(world, &web);
        world.run("tenure renew web --ttl 1h").exits(0);
        web.server.signal(Signal::KILL);
    };
    crash("");
    let (status, ending) = match world.backend() {
        // Its status went to init.
        Backend::DARWIN => (2, json!({"outcome": "unknown"})),
        _ => (1, json!({"outcome": "failed", "exit": {"signal": "KILL"}})),
    };
    world.run("tenure wait web").exits(status);
    assert_includes(&world.show("web"), ending);
    crash("--restart on-failure --backoff 1ms");
    await_generation(world, 3);
}

fn workers_do_not_hold_off_a_restart(world: &World) {
    world.write("server", "fixture idle & exec fixture listener");
    world.serve("web --restart on-failure --backoff 1ms -- sh server").server.signal(Signal::KILL);
    await_generation(world, 2);
}

fn a_crash_loop_backs_off(world: &World) {
    world.write("server", "[ $TENURE_GENERATION = 1 ] || [ $TENURE_GENERATION = 5 ] && exec fixture listener; exit 1");
    let web = world.serve("web --restart always --backoff 40ms -- sh server");
    let began = std::time::Instant::now();
    web.server.signal(Signal::KILL);
    await_generation(world, 5);
    assert!(began.elapsed().as_millis() >= 40 + 80 + 160 + 320);
}

fn url_and_env_name_the_listener(world: &World) {
    let web = world.serve("my-web.1 -- fixture listener");
    world.serve("other --session b -- fixture listener");
    world.run("tenure url my-web.1").exits(0).prints(&format!("{}\n", web.url));
    world.run("tenure serve my-web.1 -- fixture listener").exits(0).prints(&format!("{}\n", web.url));
    let expected = format!("TENURE_PORT_MY_WEB_1={}\nTENURE_URL_MY_WEB_1={}\n", web.port, web.url);
    world.sh("eval \"$(tenure env)\"; env | grep -E '^TENURE_(URL|PORT)' | sort").run().prints(&expected);
    world.run("tenure url other").exits(1).mentions("session b");
}

fn a_name_that_two_children_have_means_neither(world: &World) {
    for child in ["one", "two"] {
        world.run(format!("env TENURE_SESSION=a tenure serve web --session {child} -- fixture listener")).exits(0);
    }
    world.run("tenure env --session a").exits(0).prints("").mentions("TENURE_URL_WEB");
    for verb in ["url", "stop", "restart"] {
        world.run(format!("tenure {verb} web --session a")).exits(1).mentions("--session");
    }
    let own = world.serve("web --session a -- fixture listener");
    assert_eq!(world.run("tenure env --session a --json").is_quiet().json()["TENURE_URL_WEB"], own.url);
}

fn a_service_with_a_damaged_file_can_be_stopped(world: &World) {
    let (web, api) = (world.serve("web -- fixture listener"), world.serve("api -- fixture listener"));
    std::fs::write(world.state().join("live").join(web.id()), "").unwrap();
    world.run("tenure report").exits(2);
    world.run(format!("tenure stop {}", web.id())).exits(0);
    web.assert_gone();
    api.assert_untouched();
}

fn mistakes_start_nothing(world: &World) {
    for words in [
        "../web",
        "web --session ../a",
        "web --ttl 0",
        "web --port 0",
        "web --port 65536",
        "web --strict-port",
        "web --ready log:(",
        "web --restart sometimes",
        "web --die-with-parent",
    ] {
        world.run(format!("tenure serve {words} -- touch ran")).exits(125).prints("");
    }
    assert!(!world.path("ran").exists());
}
