//! `probe` accepts only when the listener and the marker agree.

use super::{Proxy, forger, lease, log_of, serve, serve_with};
use crate::support::http::{get, port_of};
use crate::support::{Suite, World, assert_includes, assert_printable, json, tests, text};

pub fn register(suite: &mut Suite) {
    suite.add(tests![stale_records_are_rejected_after_a_swap, a_forged_marker_is_rejected].on_each_backend());
    suite.add(tests![
        no_marker_is_unknown,
        the_right_listener_with_another_marker_is_rejected,
        a_server_in_a_nested_task_is_the_services_own,
        the_proxy_vouches_for_its_routes,
        bad_input_is_refused,
    ]);
}

#[track_caller]
fn assert_probe(world: &World, options: &str, verdict: &str, reason: &str) {
    let code = ["accepted", "rejected", "unknown"].iter().position(|word| *word == verdict).unwrap();
    let probed = world.run(format!("tenure probe web --json --session {options}")).exits(code as i32).json();
    assert_includes(&probed, json!({"verdict": verdict}));
    assert!(text(&probed["reason"]).contains(reason), "{probed}");
}

fn stale_records_are_rejected_after_a_swap(world: &World) {
    let (first, second) = (serve(world, "a", "marked"), serve(world, "b", "marked"));
    assert_probe(world, "a --generation 1 --path /health", "accepted", "generation 1, of session a");
    assert_eq!(log_of(world, "a-1"), "connection\n/health\n");
    for session in ["a", "b"] {
        world.run(format!("tenure stop web --session {session}")).exits(0);
    }
    assert_probe(world, "a", "rejected", "not running");
    for (session, url) in [("a", &second), ("b", &first)] {
        serve_with(world, &format!("--session {session} --strict-port --port {}", port_of(url)), "marked");
    }
    // A client that wants only a 200 is fooled.
    get(&first, "/").has(200, "b-2");
    assert_probe(world, &format!("a --url {first}"), "rejected", "session b");
    assert_probe(world, &format!("b --url {second}"), "rejected", "session a");

    world.run("tenure restart web --session a").exits(0);
    assert_probe(world, &format!("a --url {second} --generation 2"), "rejected", "generation 3");
    assert_probe(world, "a --generation 4", "rejected", "generation 3");
    assert_probe(world, &format!("a --url http://localhost:{} --generation 3", port_of(&second)), "accepted", "");
}

fn a_forged_marker_is_rejected(world: &World) {
    let (url, marker) = (serve(world, "a", "marked"), &lease(world, "a")["marker"]);
    get(&url, "/close");
    assert_probe(world, "a", "rejected", "nothing listens");
    let _forger = forger(world, &url, marker);
    assert_probe(world, "a", "rejected", "outside every workload");
    assert_eq!(log_of(world, "forger"), "");
    // A client that wants only the marker is fooled.
    assert_eq!(get(&url, "/").has(200, "forger").head.header("tenure-marker"), marker.as_str());
}

fn no_marker_is_unknown(world: &World) {
    serve(world, "a", "");
    assert_probe(world, "a", "unknown", "no Tenure-Marker");
}

fn the_right_listener_with_another_marker_is_rejected(world: &World) {
    let serve = world.command("tenure serve web --session a -- env").arg("TENURE_MARKER=b:web:1:0\u{9b}");
    serve.arg("fixture").arg("site").arg("marked").run().exits(0);
    assert_probe(world, "a", "rejected", "session b");
    assert_printable(&world.run("tenure probe web --session a").exits(1).stdout);
}

fn a_server_in_a_nested_task_is_the_services_own(world: &World) {
    world.run("tenure serve web --session a -- tenure run -- fixture site marked").exits(0);
    assert_probe(world, "a", "accepted", "");
}

fn the_proxy_vouches_for_its_routes(world: &World) {
    let proxy = Proxy(world);
    for session in ["a", "b"] {
        serve(world, session, "");
    }
    let (pinned, stable) = (proxy.url("pinned", "a"), proxy.url("stable", "a"));
    assert_probe(world, &format!("a --url {pinned}"), "accepted", "");
    assert_probe(world, &format!("b --url {pinned}"), "rejected", "session a");
    world.run("tenure restart web --session a").exits(0);
    assert_probe(world, &format!("a --url {pinned}"), "rejected", "410");
    assert_probe(world, &format!("a --url {stable}"), "accepted", "generation 2");
}

fn bad_input_is_refused(world: &World) {
    let url = serve(world, "a", "marked");
    let probe = |flag: &str, value: &str| world.command("tenure probe web --session a").arg(flag).arg(value).run();
    probe("--path", "/ HTTP/1.1\r\nX: y").exits(125).mentions("not a URL path");
    probe("--url", &url.replace("http:", "https:")).exits(125).mentions("use http://");
    probe("--generation", "one").exits(125);
    assert_eq!(log_of(world, "a-1"), "");
}
