//! Whose a port is, and which server a result came from.

use std::fs;

use serde_json::{Value, json};

use super::services::{SERVE_WEB, served, url};
use super::world::{FIXTURE, Remote, World, http_get, server_at};

super::tests![
    only_its_owner_may_release_a_port,
    a_stranger_is_named_and_left_alone,
    a_stray_server_is_released_without_its_session,
    a_stranger_on_the_port_does_not_make_a_service_ready,
    with_binds_a_result_to_its_server,
    with_rejects_a_result_from_another_generation,
    the_proxy_routes_by_generation_and_outlives_a_session,
];

fn listener(port: &Value) -> [&Value; 2] {
    assert_eq!(port["listeners"].as_array().map(Vec::len), Some(1), "{port}");
    [&port["listeners"][0]["owner"], &port["listeners"][0]["pid"]]
}

fn only_its_owner_may_release_a_port(world: &World) {
    let [mut a, mut b] = ["a", "b"].map(|name| world.remote(&["run", "--session", name]));
    let (record, server) = served(a.tenure(&SERVE_WEB));
    let (port, pid) = (record["lease"]["port"].to_string(), json!(server.pid));
    assert_eq!(listener(&a.tenure(&["port", &port, "--json"]).json()), [&json!("mine"), &pid]);
    assert_eq!(listener(&b.tenure(&["port", &port, "--json"]).json()), [&json!("other"), &pid]);
    b.tenure(&["port", &port, "--release"]).exits(3);
    b.tenure(&["port", &port, "--release", "--session", "a"]).exits(3);
    assert!(!server.has_ended());
    a.tenure(&["port", &port, "--release"]).exits(0);
    assert!(server.has_ended());
}

fn a_stranger_is_named_and_left_alone(world: &World) {
    let mut person = Remote::start(world.fixture(&["remote"]));
    let (server, port) = person.start_server();
    assert_eq!(listener(&world.run(&["port", &port, "--json"]).json())[0], "unmanaged");
    world.run(&["port", &port, "--release"]).exits(3).complains(&format!("pid {}", server.pid));
    assert!(!server.has_ended());
}

fn a_stray_server_is_released_without_its_session(world: &World) {
    let mut agent = world.remote(&["session", "run"]);
    let (server, port) = agent.start_server();
    agent.tenure(&["port", &port, "--release"]).exits(0);
    assert!(server.has_ended() && !agent.process.has_ended());
}

fn a_stranger_on_the_port_does_not_make_a_service_ready(world: &World) {
    let mut person = Remote::start(world.fixture(&["remote"]));
    let (server, port) = person.start_server();
    let flags = ["serve", "web", "--port", &port, "--strict-port", "--ready", "http:/", "--ready-timeout", "2s"];
    world.run(&[&flags[..], &["--", FIXTURE, "wait", "web"]].concat()).exits(124);
    assert!(!server.has_ended());
}

fn with_binds_a_result_to_its_server(world: &World) {
    let (_, server) = served(world.run(&SERVE_WEB));
    world.run(&["with", "web", "--pinned", "--require-marker", "--", FIXTURE, "get", "TENURE_URL_WEB"]).exits(0);
    assert!(fs::read_to_string(world.path("got")).unwrap().ends_with(&format!("\n{}", server.pid)));
    let attribution = &world.last_record()["attribution"][0];
    assert_eq!(
        [&attribution["verdict"], &attribution["evidence"]],
        [&json!("accepted"), &json!(["listener", "marker", "proxy"])]
    );
}

fn with_rejects_a_result_from_another_generation(world: &World) {
    let _first = served(world.run(&SERVE_WEB));
    let mut tests = world.remote(&["with", "web"]);
    world.run(&["restart", "web"]).exits(0);
    assert_eq!(tests.leave(), 1);
    assert_eq!(world.last_record()["attribution"][0]["verdict"], "rejected");
}

fn the_proxy_routes_by_generation_and_outlives_a_session(world: &World) {
    let _first = served(world.run(&[&["--session", "a"][..], &SERVE_WEB].concat()));
    // This session is the one that happens to start the proxy.
    let mut b = world.remote(&["session", "run", "--session", "b"]);
    let _other = served(b.tenure(&SERVE_WEB));
    b.tenure(&["url", "web", "--stable"]).exits(0);
    let [pinned, stable] =
        ["--pinned", "--stable"].map(|kind| world.run(&["url", "web", kind, "--session", "a"]).exits(0).stdout);
    assert_eq!(b.leave(), 0);

    let second = world.run(&["restart", "web", "--session", "a", "--json"]).exits(0).json();
    let server = server_at(url(&second));
    assert!(http_get(stable.trim()).ends_with(&format!("\n{}", server.pid)));
    assert!(http_get(pinned.trim()).starts_with("HTTP/1.1 410"), "{}", http_get(pinned.trim()));
}
