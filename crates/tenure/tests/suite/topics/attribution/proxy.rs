//! Where the proxy's URLs lead, and the proxy's own life.

use std::collections::HashSet;
use std::fs;
use std::net::TcpStream;

use super::{Proxy, forger, lease, listener_of, log_of, serve, serve_with};
use crate::support::http::{Client, get, port_of};
use crate::support::{
    Need, Signal, Suite, User, World, assert_includes, eventually, json, kill_pair, millis, seconds, tests,
};

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            a_pinned_url_ends_with_its_generation,
            a_server_that_takes_the_port_gets_nothing,
            it_outlives_the_session_that_started_it,
        ]
        .on_each_backend(),
    );
    suite.add(tests![
        another_session_on_the_port_gets_nothing,
        a_stable_url_waits_for_a_restart,
        every_route_has_a_site_of_its_own,
        killing_it_loses_nothing,
        it_moves_when_its_port_is_taken,
        callers_at_once_share_one,
        it_ends_when_idle,
        its_pages_keep_commands_as_text,
        a_table_says_what_it_is,
    ]);
    suite.add(tests![it_listens_on_both_loopbacks_and_nowhere_else].needs(Need::Ipv6));
    suite.add(tests![one_started_behind_a_fence_serves_everyone].needs(Need::Fence));
    suite.add(tests![a_burst_takes_few_threads_and_leaves_none].needs(Need::Linux));
    suite.add(tests![it_needs_no_privilege].by(User::Ordinary));
}

fn it_listens_on_both_loopbacks_and_nowhere_else(world: &World) {
    let proxy = Proxy(world);
    serve(world, "a", "at=[::1]:0");
    let url = proxy.url("stable", "a");
    get(&url, "/").has(200, "a-1");
    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap()).concat();
    let rows = tables.lines().map(|row| row.split_whitespace().collect::<Vec<_>>()).filter(|row| row[3] == "0A");
    let bound: HashSet<_> = rows.filter_map(|row| row[1].strip_suffix(&format!(":{:04X}", port_of(&url)))).collect();
    let word = |bytes| format!("{:08X}", u32::from_ne_bytes(bytes));
    assert_eq!(bound, [&*word([127, 0, 0, 1]), &format!("{:0>32}", word([0, 0, 0, 1]))].into());
}

/// It can't read the descriptors of a service outside the fence, and has to ask that service's keeper.
fn one_started_behind_a_fence_serves_everyone(world: &World) {
    let proxy = Proxy(world);
    serve(world, "b", "");
    world.run("tenure run --fence --session b -- tenure url web --stable").exits(0);
    serve(world, "a", "");
    get(&proxy.url("pinned", "a"), "/").has(200, "a-1");
}

fn it_needs_no_privilege(world: &World) {
    a_pinned_url_ends_with_its_generation(world);
}

fn a_pinned_url_ends_with_its_generation(world: &World) {
    let (proxy, direct) = (Proxy(world), serve(world, "a", ""));
    let first = proxy.url("pinned", "a");
    let mut open_tab = Client::open(&first);
    assert_eq!(open_tab.get("/").has(200, "a-1").head.header("tenure-marker"), lease(world, "a")["marker"].as_str());

    world.run("tenure restart web --session a").exits(0);
    let second = proxy.url("pinned", "a");
    let refusal = open_tab.get("/");
    refusal.has(410, &format!("replaced by <a href=\"{second}\">generation 2"));
    assert_eq!((refusal.head.header("cache-control"), refusal.head.header("tenure-marker")), (Some("no-store"), None));
    assert_eq!(log_of(world, "a-2"), "");
    get(&direct, "/").has(200, "a-2");
    get(&second, "/").has(200, "a-2");

    world.run("tenure stop web --session a").exits(0);
    get(&second, "/").has(410, "Nothing has replaced it");
    serve(world, "a", "");
    get(&first, "/").has(410, "generation 3");
}

fn a_server_that_takes_the_port_gets_nothing(world: &World) {
    let (proxy, direct) = (Proxy(world), serve(world, "a", ""));
    let (pinned, stable) = (proxy.url("pinned", "a"), proxy.url("stable", "a"));
    // The proxy has proven this listener, and its connection is then in use for good.
    let mut stream = Client::open(&pinned);
    stream.request("GET /events", "");
    stream.expect("data: one");

    get(&direct, "/close");
    let _forger = forger(world, &direct, &lease(world, "a")["marker"]);
    get(&pinned, "/").has(410, "outside every workload");
    get(&stable, "/").has(503, "outside every workload");
    assert_eq!(log_of(world, "forger"), "");
    get(&direct, "/").has(200, "forger");
}

fn another_session_on_the_port_gets_nothing(world: &World) {
    let (proxy, direct) = (Proxy(world), serve(world, "a", ""));
    let (pinned, stable) = (proxy.url("pinned", "a"), proxy.url("stable", "a"));
    get(&stable, "/").has(200, "a-1");
    world.run("tenure stop web --session a").exits(0);
    serve_with(world, &format!("--session b --strict-port --port {}", port_of(&direct)), "");
    get(&pinned, "/").has(410, "has ended");
    get(&stable, "/").has(503, "not running");
    assert_ne!(serve(world, "a", ""), direct);
    get(&stable, "/").has(200, "a-2");
    assert_eq!(log_of(world, "b-1"), "");
}

fn a_stable_url_waits_for_a_restart(world: &World) {
    let proxy = Proxy(world);
    serve(world, "a", "gate=shut");
    let mut client = Client::open(&proxy.url("stable", "a"));
    client.get("/").has(200, "a-1");
    world.write("shut", "");
    let restart = world.command("tenure restart web --session a").start();
    eventually("the next generation has begun", || world.path("site.a-2.log").exists());
    client.request("POST /", "Content-Length: 2\r\n");
    client.send("hi");
    // The proxy has one thread, so it has met that request by the time that it answers a later one.
    get(&format!("http://localhost:{}", port_of(&client.host)), "/").has(200, "not ready");
    fs::remove_file(world.path("shut")).unwrap();
    let response = client.response();
    restart.finish().exits(0);
    assert_eq!(response.has(200, "a-2").head.header("tenure-marker"), lease(world, "a")["marker"].as_str());
}

fn every_route_has_a_site_of_its_own(world: &World) {
    let (proxy, mut labels) = (Proxy(world), HashSet::new());
    for session in ["a.b", "a_b", "A-b", "a-b", "a-b@x", &"s".repeat(64)] {
        serve(world, session, "");
        for url in [proxy.url("pinned", session), proxy.url("stable", session)] {
            get(&url, "/").has(200, &format!("{session}-1"));
            let (label, parent) = url.trim_start_matches("http://").split_once('.').unwrap();
            assert!(label.len() <= 63 && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
            assert!(parent.starts_with("localhost:") && labels.insert(label.to_owned()), "{url}");
        }
    }
}

fn killing_it_loses_nothing(world: &World) {
    let proxy = Proxy(world);
    serve(world, "a", "");
    let pinned = proxy.url("pinned", "a");
    let mut run = world.command("tenure with web --pinned --session a -- fixture tree").start();
    run.ready();
    get(&pinned, "/").has(200, "a-1");

    let first = listener_of(world, &pinned);
    first.signal(Signal::KILL);
    first.wait_until_gone();
    eventually("it is back, unasked", || TcpStream::connect(("127.0.0.1", port_of(&pinned))).is_ok());
    run.say("0");
    run.finish().exits(0);
    assert_includes(&world.last_record(), json!({"attribution": [{"evidence": ["listener", "proxy"]}]}));
    // A count that began again at 0 would hide this run's one request.
    let mut run = world.command("tenure with web --pinned --session a -- fixture tree").start();
    run.ready();
    get(&pinned, "/").has(200, "a-1");
    run.say("0");
    run.finish().exits(0);

    let second = listener_of(world, &pinned);
    kill_pair(&second.parent(), &second.parent().parent());
    assert_eq!(proxy.url("pinned", "a"), pinned);
    assert!(!second.is_alive());
    get(&pinned, "/").has(200, "a-1");
}

fn it_moves_when_its_port_is_taken(world: &World) {
    let proxy = Proxy(world);
    serve(world, "a", "");
    let before = proxy.url("stable", "a");
    let process = listener_of(world, &before);
    let keeper = process.parent();
    keeper.freeze_with_front();
    process.signal(Signal::KILL);
    process.wait_until_gone();
    let _forger = forger(world, &format!("127.0.0.1:{}", port_of(&before)), &json!("x"));
    keeper.continue_with_front();
    keeper.wait_until_gone();
    let after = proxy.url("stable", "a");
    assert_ne!(port_of(&after), port_of(&before));
    get(&after, "/").has(200, "a-1");
}

fn it_outlives_the_session_that_started_it(world: &World) {
    let _proxy = Proxy(world);
    let script = "tenure serve web -- fixture site >/dev/null && tenure url web --pinned";
    let pinned = world.command("tenure session run --session a --").sh(script).run().exits(0).stdout.clone();
    world.assert_nothing_left();
    get(pinned.trim(), "/").has(410, "has ended");
    assert_includes(&world.live().into(), json!([{"name": "proxy", "session": "@shared"}]));
    world.command("tenure stop proxy --session @shared").env("TENURE_SESSION", "b").run().exits(3);
}

fn callers_at_once_share_one(world: &World) {
    let _proxy = Proxy(world);
    serve(world, "a", "");
    let callers = [(); 6].map(|()| world.command("tenure url web --pinned --session a").start());
    let urls: HashSet<_> = callers.map(|caller| caller.finish().exits(0).stdout.clone()).into();
    assert_eq!((urls.len(), world.live().len()), (1, 2));
}

fn it_ends_when_idle(world: &World) {
    let (_proxy, idle) = (Proxy(world), millis(200));
    serve(world, "a", "");
    let url = || world.command("tenure url web --stable --session a");
    url().env("TENURE_PROXY_IDLE", "soon").run().exits(125).mentions("TENURE_PROXY_IDLE");
    let stable = url().env("TENURE_PROXY_IDLE", seconds(idle)).run().exits(0).stdout.clone();
    let process = listener_of(world, stable.trim());
    assert!(!process.ends_within(idle * 3), "it ended beside a live service");
    world.run("tenure stop web --session a").exits(0);
    process.wait_until_gone();
    eventually("nothing is live", || world.live().is_empty());
    assert_includes(&world.run("tenure show proxy --session @shared --json").json(), json!({"outcome": "succeeded"}));
}

fn its_pages_keep_commands_as_text(world: &World) {
    let (proxy, direct) = (Proxy(world), serve(world, "a", ""));
    world.command("tenure serve web --session b -- fixture site").arg("</code><script>\"&\x1b").run().exits(0);
    let page = get(&format!("http://localhost:{}", port_of(&proxy.url("stable", "a"))), "/");
    page.has(200, "Session a").has(200, "Session b").has(200, &direct).has(200, "&lt;script&gt;&quot;&amp;");
    assert!(!page.body.contains("<script") && !page.body.contains('\x1b'));
    // Nobody has asked for b's URLs, and its links work all the same.
    let links = page.body.split("Session b").nth(1).unwrap().split("href=\"").skip(1);
    assert_eq!(links.inspect(|link| _ = get(link.split('"').next().unwrap(), "/").has(200, "b-1")).count(), 3);
}

fn a_table_says_what_it_is(world: &World) {
    let proxy = Proxy(world);
    serve(world, "a", "");
    proxy.url("stable", "a");
    let table = world.run("tenure ps --all");
    assert!(table.stdout.contains("(Tenure's proxy") && !table.stdout.contains("__proxy"), "{}", table.stdout);
    assert_eq!(world.run("tenure show proxy --session @shared --json").json()["command"][1], "__proxy");
}

fn a_burst_takes_few_threads_and_leaves_none(world: &World) {
    let proxy = Proxy(world);
    serve(world, "a", "");
    let url = proxy.url("stable", "a");
    let process = listener_of(world, &url);
    let threads = || fs::read_dir(format!("/proc/{}/task", process.pid)).unwrap().count();
    let before = threads();
    std::thread::scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|| _ = get(&url, "/").has(200, "a-1"));
        }
    });
    // Four dial at a time. One that has finished and is preempted is not idle yet, so the pool may start a few more.
    assert!(threads() <= before + 32, "{} threads", threads());
    eventually("they have gone", || threads() <= before);
}
