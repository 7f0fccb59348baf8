//! Who holds a port, and what `--release` may stop.

use std::net::TcpStream;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![a_port_is_reserved_against_other_state_folders].needs(Need::Linux));
    let everywhere = tests![
        release_stops_only_the_callers_own,
        a_persons_server_is_named_and_never_signalled,
        a_shared_port_has_an_owner_for_each_socket,
        a_stray_server_is_released_without_its_agent,
    ];
    suite.add(everywhere.on_each_backend().by_each_user());
    let families = tests![two_sessions_take_one_number_in_two_families, a_wildcard_gets_an_address_that_reaches_it];
    suite.add(families.needs(Need::Ipv6).on_each_backend());
    suite.add(tests![a_connection_is_no_holder, the_innermost_workload_is_the_holder].on_each_backend());
    suite.add(tests![what_cannot_be_seen_is_unknown].on(&[Backend::SUBREAPER]).by(User::Ordinary));
    suite.add(tests![a_dying_server_is_no_stranger].on_each_backend().by_each_user());
    suite.add(tests![a_port_is_attributed_without_netlink].needs(Need::Seccomp));
    suite.add(tests![a_server_that_run_ends_gets_its_serve_line]);
    suite.add(tests![a_server_with_a_title_gets_no_line_that_would_fail].needs(Need::Program("redis-server")));
}

/// Sorted by owner, since the kernel's order is arbitrary.
fn listeners(world: &World, port: u16, session: &str) -> Value {
    let mut found = world.run(format!("tenure port {port} --json --session {session}")).exits(0).json();
    assert_eq!(found["port"], port);
    found["listeners"].as_array_mut().unwrap().sort_by_key(|listener| text(&listener["owner"]).to_owned());
    found["listeners"].take()
}

fn release(world: &World, port: u16, session: &str) -> Finished {
    world.run(format!("tenure port {port} --release --session {session}"))
}

fn release_stops_only_the_callers_own(world: &World) {
    let web = world.serve("web --session b --restart always -- fixture listener");
    for (session, owner) in [("a", "other"), ("b", "mine")] {
        let expected = json!({"address": "127.0.0.1", "owner": owner, "session": "b", "workload": web.id(), "pid": web.server.pid});
        assert_includes(&listeners(world, web.port, session), json!([expected]));
    }
    release(world, web.port, "a").exits(3).mentions("session b");
    web.assert_untouched();
    release(world, web.port, "b").exits(0);
    world.assert_all_settled();
    assert_eq!(listeners(world, web.port, "b"), json!([]));
    release(world, web.port, "a").exits(0);
}

fn a_persons_server_is_named_and_never_signalled(world: &World) {
    world.serve("web --session a -- fixture listener");
    let (person, port) = stranger(world, &format!("port={}", spare_port()));
    assert_includes(&listeners(world, port, "a"), json!([{"owner": "unmanaged", "session": null}]));
    release(world, port, "a").exits(3).mentions("fixture listener").mentions(&format!("pid {}", person.process.pid));
    assert_eq!(ask(&format!("127.0.0.1:{port}")).unwrap().pid, person.process.pid);
}

fn a_dying_server_is_no_stranger(world: &World) {
    let released = |port: u16| {
        release(world, port, "a").exits(0);
        assert_eq!(ask(&format!("127.0.0.1:{port}")), None);
        world.wait_until_nothing_left();
    };
    let web = world.serve("web --session a -- fixture listener large");
    web.server.signal(Signal::KILL);
    released(web.port);

    let web = world.serve("web --session a -- fixture listener large");
    web.server.parent().signal(Signal::KILL);
    released(web.port);

    let port = spare_port();
    world.run(format!("tenure serve web --session a --port {port} -- fixture listener large once")).exits(0);
    assert!(ask(&format!("127.0.0.1:{port}")).is_some());
    released(port);
}

fn a_shared_port_has_an_owner_for_each_socket(world: &World) {
    let port = spare_port();
    for session in ["a", "b"] {
        let line =
            format!("tenure serve web --session {session} --port {port} --strict-port -- fixture listener reuse");
        world.run(line).exits(0);
    }
    let (person, _) = stranger(world, &format!("port={port} reuse"));
    let all = json!([{"owner": "mine", "session": "a"}, {"owner": "other", "session": "b"}, {"owner": "unmanaged"}]);
    assert_includes(&listeners(world, port, "a"), all.clone());
    release(world, port, "a").exits(3);
    assert_includes(&listeners(world, port, "a"), all);
    drop(person);
    world.run("tenure session end b").exits(0);
    release(world, port, "a").exits(0);
    world.assert_all_settled();
}

fn a_stray_server_is_released_without_its_agent(world: &World) {
    let port = spare_port();
    let script = format!(
        "fixture with ignore=TERM -- fixture listener port={port} & read go
         tenure port {port} --release; echo released $?
         fixture listener port={port} & read go; exit 7"
    );
    let mut agent = world.command("tenure session run --session a --grace 50ms --").sh(script).start();
    let from_inside = agent.ready();
    agent.expect("listening");
    agent.say("go");
    assert_eq!(agent.expect("released"), "0");
    assert!(!from_inside.is_alive());
    let from_outside = agent.ready();
    agent.expect("listening");
    release(world, port, "a").exits(0);
    assert!(!from_outside.is_alive());
    agent.say("go");
    agent.finish().exits(7);
}

fn two_sessions_take_one_number_in_two_families(world: &World) {
    let port = spare_port();
    let [a, b] = [("a", "::1"), ("b", "127.0.0.1")].map(|(session, ip)| {
        world.serve(format!("web --session {session} --port {port} --strict-port -- fixture listener at={ip}"))
    });
    assert_eq!([&a.url, &b.url], [&format!("http://[::1]:{port}"), &format!("http://127.0.0.1:{port}")]);
    let expected = json!([{"owner": "mine", "address": "::1"}, {"owner": "other", "address": "127.0.0.1"}]);
    assert_includes(&listeners(world, port, "a"), expected);
    release(world, port, "a").exits(3);
    [a, b].iter().for_each(Served::assert_untouched);
}

fn a_wildcard_gets_an_address_that_reaches_it(world: &World) {
    for (ip, settings, host) in [("0.0.0.0", "", "127.0.0.1"), ("::", "", "127.0.0.1"), ("::", "v6-only", "[::1]")] {
        let web = world.serve(format!("web --session a -- fixture listener at={ip} {settings}"));
        assert_eq!(web.url, format!("http://{host}:{}", web.port));
        assert_includes(&listeners(world, web.port, "a"), json!([{"owner": "mine", "address": ip}]));
        release(world, web.port, "a").exits(0);
        web.assert_gone();
    }
}

fn a_connection_is_no_holder(world: &World) {
    let web = world.serve("web --session a -- fixture listener");
    let browser = TcpStream::connect(("127.0.0.1", web.port)).unwrap();
    assert_includes(&listeners(world, web.port, "a"), json!([{"owner": "mine"}]));
    assert_eq!(listeners(world, browser.local_addr().unwrap().port(), "a"), json!([]));
    release(world, web.port, "a").exits(0);
    assert_eq!(world.serve("web --session a -- fixture listener").port, web.port);
}

fn the_innermost_workload_is_the_holder(world: &World) {
    let port = spare_port();
    let inner = format!("tenure run --session child --backend subreaper -- fixture listener port={port}");
    let mut outer = world.command("tenure run --session a --").sh(format!("{inner}; read go; exit 7")).start();
    outer.expect("listening");
    assert_includes(&listeners(world, port, "child"), json!([{"owner": "mine", "session": "child"}]));
    release(world, port, "child").exits(0);
    outer.say("go");
    outer.finish().exits(7);
}

fn what_cannot_be_seen_is_unknown(world: &World) {
    let port = spare_port();
    world
        .run(format!("tenure serve web --session a --port {port} --ready log:listening -- fixture listener hidden"))
        .exits(0);
    assert_includes(&listeners(world, port, "a"), json!([{"owner": "unknown"}]));
    release(world, port, "a").exits(2);
    assert!(ask(&format!("127.0.0.1:{port}")).is_some());
}

fn a_port_is_attributed_without_netlink(world: &World) {
    let web = world.serve("web -- fixture listener");
    let found = world.run(format!("fixture with deny=socket -- tenure port {} --json", web.port)).exits(0).json();
    assert_includes(&found["listeners"], json!([{"owner": "mine", "pid": web.server.pid}]));
}

/// The line that `run` advises when it ends `server`, which listens on `port` by the time that `meanwhile` runs.
fn advice(world: &World, server: &str, port: u16, meanwhile: impl FnOnce()) -> String {
    let mut task = world.command("tenure run --").sh(format!("{server} & read go")).start();
    eventually("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    meanwhile();
    task.say("go");
    task.finish().exits(0).stderr.split_once("running: ").expect("advice").1.trim().to_owned()
}

fn a_server_that_run_ends_gets_its_serve_line(world: &World) {
    let port = spare_port();
    let line = advice(world, &format!("fixture listener port={port} 'it is $odd'"), port, || ());
    world.sh(line).run().exits(0).prints(&format!("http://127.0.0.1:{port}\n"));
    assert_eq!(world.show("fixture")["command"][3], "it is $odd");
}

fn a_server_with_a_title_gets_no_line_that_would_fail(world: &World) {
    let port = spare_port();
    let server = format!("timeout --foreground $FOREVER redis-server --bind 127.0.0.1 --port {port} --save ''");
    // It listens before it sets its title, and answers only after that.
    let ping = || {
        world.run(format!("redis-cli -p {port} ping")).prints("PONG\n");
    };
    assert_eq!(advice(world, &server, port, ping), format!("tenure serve redis-server --port {port} -- COMMAND"));
}

fn a_port_is_reserved_against_other_state_folders(world: &World) {
    let wanted = spare_port();
    world.run(format!("tenure serve late --port {wanted} --ready none -- fixture idle")).exits(0);
    let elsewhere = |line: &str| world.command(line).env("TENURE_HOME", world.path("other state")).run();
    let served = elsewhere(&format!("tenure serve web --port {wanted} --json -- fixture listener")).exits(0).json();
    assert_ne!(served["lease"]["port"], wanted);
    elsewhere("tenure stop web").exits(0);
    world.run("tenure stop late").exits(0);
}
