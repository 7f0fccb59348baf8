//! `--private-ports`, as far as loopback can show it. `scripts/check-private-ports` has the way out of the network.
//!
//! Each server answers with its own PID, so a client inside shows which one it has reached.

mod nested;
mod services;

use std::fs;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let everywhere = tests![
        each_worktree_has_the_port_and_reaches_only_its_own,
        the_network_ends_with_its_last_workload,
        it_outlives_a_kill_of_any_part_and_still_ends,
    ];
    suite.add(everywhere.on(&[Backend::SUBREAPER, Backend::CGROUP]).needs(Need::PrivatePorts).by_each_user());
    let tests = tests![
        a_shared_port_leads_to_the_host,
        a_person_gets_in_through_the_proxy,
        outside_git_a_network_is_its_top_sessions,
        callers_that_start_together_share_one_network,
        it_ends_although_the_state_folder_is_gone,
        the_agent_is_told_and_may_kill_by_port,
    ];
    suite.add(tests.needs(Need::PrivatePorts).by_each_user());
    nested::register(suite);
    services::register(suite);
    suite.add(tests![without_namespaces_only_the_caller_can_insist].needs(Need::PrivatePorts).by(User::Ordinary));
    suite.add(tests![a_wrong_port_is_refused_before_anything_starts]);
}

/// A shell line in a folder, which counts as a worktree unless its name starts with `plain`.
fn in_folder<'a>(world: &'a World, folder: &str, line: impl AsRef<str>) -> Launch<'a> {
    let inner = if folder.starts_with("plain") { "." } else { ".git" };
    world.sh(format!("mkdir -p {folder}/{inner} && cd {folder} && {}", line.as_ref()))
}

fn run(world: &World, folder: &str, line: impl AsRef<str>) -> Finished {
    in_folder(world, folder, line).run()
}

/// An agent that has started a server with `&`.
fn agent(world: &World, folder: &str, port: u16) -> (Running, Process) {
    let line = format!("exec tenure session run --private-ports -- sh -c 'fixture listener port={port} & read go'");
    let mut agent = in_folder(world, folder, line).start();
    let server = agent.ready();
    agent.expect("listening");
    (agent, server)
}

fn end(mut agent: Running) {
    agent.say("go");
    agent.finish().exits(0);
}

/// The PID of the server that `tenure WORDS -- CLIENT` reaches at the port.
fn reached(world: &World, folder: &str, words: &str, port: u16) -> Option<i32> {
    let asked = run(world, folder, format!("tenure {words} -- fixture ask 127.0.0.1:{port}"));
    asked.exits(0).stdout.trim().parse().ok()
}

fn namespace(process: &Process) -> String {
    fs::read_link(format!("/proc/{}/ns/net", process.pid)).unwrap().display().to_string()
}

/// A network's own record may come after it.
fn last_task(world: &World) -> Value {
    world.history().into_iter().find(|record| record["kind"] == "task").unwrap()
}

fn holders(world: &World) -> Vec<Value> {
    let mut live = world.live();
    live.retain(|record| record["name"].as_str().is_some_and(|name| name.starts_with("network-")));
    live
}

/// That of the worktree `one`. It is what listens on a shared port.
fn holder_process(world: &World) -> Process {
    let listing = run(world, "one", "tenure run --private-ports --share-port 9999 -- tenure port 9999 --json").json();
    Process::open(listing["listeners"][0]["pid"].as_i64().unwrap() as i32)
}

/// A network ends a moment after its last workload.
fn wait_until_all_has_ended(world: &World) {
    world.wait_until_nothing_left();
    eventually("no workload is live", || world.live().is_empty());
}

fn each_worktree_has_the_port_and_reaches_only_its_own(world: &World) {
    let (person, port) = stranger(world, &format!("port={}", spare_port()));
    let [(one, first), (two, second)] = ["one", "two"].map(|folder| agent(world, folder, port));
    assert_eq!(reached(world, "one", "run --private-ports", port), Some(first.pid));
    assert_includes(&last_task(world)["containment"], json!({"private_ports": true, "unenforced": []}));
    assert_eq!(reached(world, "two", "run --private-ports", port), Some(second.pid));
    assert_eq!(reached(world, "three", "run --private-ports", port), None);
    assert_eq!(reached(world, "one", "run", port), Some(person.process.pid));
    assert_includes(&last_task(world)["containment"], json!({"private_ports": false}));

    let inside = run(world, "one", format!("tenure run --private-ports -- tenure port {port} --json")).exits(0).json();
    assert_includes(&inside["listeners"], json!([{"pid": first.pid}]));
    run(world, "one", format!("tenure port {port}")).exits(0).mentions("tenure url --port");
    let outside = run(world, "one", format!("tenure port {port} --json")).exits(0).json();
    assert_includes(&outside["listeners"], json!([{"owner": "unmanaged"}]));
    [one, two].into_iter().for_each(end);
    drop(person);
    wait_until_all_has_ended(world);
}

fn the_network_ends_with_its_last_workload(world: &World) {
    let port = spare_port();
    let (first, server) = agent(world, "one", port);
    // It is started by a plain command inside, which has never spoken to the network's holder.
    let serve = "tenure run --private-ports -- tenure serve web --json -- fixture listener";
    let web = run(world, "one", serve).exits(0).json();
    let (before, web_port) = (namespace(&server), web["lease"]["port"].as_u64().unwrap() as u16);
    end(first);
    let web_server = Process::open(reached(world, "one", "run --private-ports", web_port).unwrap());
    assert_eq!(namespace(&web_server), before);
    run(world, "one", "tenure stop web").exits(0);
    wait_until_all_has_ended(world);
    let network = world.history().into_iter().find(|record| record["session"] == "@shared").unwrap();
    assert_includes(&network, json!({"outcome": "succeeded", "cleanup": {"state": "clean", "ended_count": 0}}));
}

fn it_outlives_a_kill_of_any_part_and_still_ends(world: &World) {
    let (shared, port) = (spare_port(), spare_port());
    let (person, _) = stranger(world, &format!("port={shared}"));
    for victim in ["helper", "holder", "keeper", "both guards", "the workload's guards"] {
        let (mut inside, server) = agent(world, "one", port);
        run(world, "one", format!("tenure run --private-ports --share-port {shared} -- true")).exits(0);
        let holder = holder_process(world);
        let (keeper, children) = (holder.parent(), Vec::from_iter(holder.children()));
        match victim {
            "helper" => holder.children().find(|it| it.read("comm") == "tenure-inside\n").unwrap().signal(Signal::KILL),
            "holder" => holder.signal(Signal::KILL),
            "keeper" => keeper.signal(Signal::KILL),
            "both guards" => kill_pair(&keeper, &keeper.parent()),
            _ => {
                kill_pair(&server.parent().parent(), &inside.process);
                // The holder sweeps, with no command to make it.
                [server, holder].iter().for_each(Process::wait_until_gone);
                continue;
            }
        }
        if victim == "both guards" {
            let _ = world.run("tenure sweep");
        }
        children.iter().chain([&holder]).for_each(Process::wait_until_gone);
        assert_eq!(reached(world, "one", "run --private-ports", port), Some(server.pid), "{victim}");
        assert_eq!(reached(world, "one", "run --private-ports", shared), Some(person.process.pid), "{victim}");
        inside.say("go");
        inside.finish().exits(0);
        eventually("the network has ended", || holders(world).is_empty());
    }
    drop(person);
    wait_until_all_has_ended(world);
}

fn it_ends_although_the_state_folder_is_gone(world: &World) {
    for is_holder_killed in [false, true] {
        let (mut inside, _) = agent(world, "one", spare_port());
        let holder = holder_process(world);
        let keeper = holder.parent();
        world.sh("rm -rf \"$TENURE_HOME\"").run().exits(0);
        if is_holder_killed {
            holder.signal(Signal::KILL);
        }
        inside.say("go");
        let _ = inside.finish();
        keeper.wait_until_gone();
    }
    world.wait_until_nothing_left();
}

fn a_shared_port_leads_to_the_host(world: &World) {
    let (person, port) = stranger(world, &format!("port={}", spare_port()));
    assert_eq!(reached(world, "one", "run --private-ports", port), None);
    let host = Some(person.process.pid);
    assert_eq!(reached(world, "two", &format!("run --private-ports --share-port {port}"), port), host);
    for (folder, variable) in [("three", "ANTHROPIC_BASE_URL"), ("four", "API_BASE_URL")] {
        let line = format!("tenure run --private-ports --record record -- fixture ask 127.0.0.1:{port}");
        let asked = in_folder(world, folder, line).env(variable, format!("http://localhost:{port}/v1")).run();
        let shared = world.read_json(&format!("{folder}/record"))["containment"]["shared_ports"].take();
        let expected = if folder == "three" { (host, json!([port])) } else { (None, Value::Null) };
        assert_eq!((asked.exits(0).stdout.trim().parse().ok(), shared), expected);
    }

    let inside = format!("tenure run --private-ports --share-port {port} --");
    run(world, "five", format!("{inside} tenure port {port} --release")).exits(3);
    let serve = format!("{inside} tenure serve web --port {port} -- touch ran");
    run(world, "five", serve).exits(125).mentions("is shared from the host");
    let (busy, _) = agent(world, "six", port);
    run(world, "six", format!("{inside} touch ran")).exits(125).mentions("is in use in the private network");
    assert!(!world.path("five/ran").exists() && !world.path("six/ran").exists());
    end(busy);
    drop(person);
    wait_until_all_has_ended(world);
}

fn a_person_gets_in_through_the_proxy(world: &World) {
    let port = spare_port();
    run(world, "one", format!("tenure url --port {port}")).exits(1).mentions("no private network");
    let [(one, first), (two, second)] = ["one", "two"].map(|folder| agent(world, folder, port));
    // The first to ask is inside, and the proxy must not start there.
    let from_inside = run(world, "one", format!("tenure run --private-ports -- tenure url --port {port}"));
    let urls = ["one", "two"].map(|folder| run(world, folder, format!("tenure url --port {port}")).stdout);
    from_inside.exits(0).prints(&urls[0]);
    for (url, server) in urls.iter().zip([first, second]) {
        assert!(http::get(url.trim(), "/").body.starts_with(&format!("{} ", server.pid)), "{url}");
        assert!(world.run("tenure ps --all").stdout.contains(url.trim()));
        let proxy_port = url.trim().rsplit(':').next().unwrap();
        assert!(http::get(&format!("http://localhost:{proxy_port}"), "/").body.contains(url.trim()));
    }
    [one, two].into_iter().for_each(end);
    eventually("the networks have ended", || holders(world).is_empty());
    http::get(urls[0].trim(), "/").has(503, "");
    world.stop_proxy();
    wait_until_all_has_ended(world);
}

fn outside_git_a_network_is_its_top_sessions(world: &World) {
    let port = spare_port();
    let serve = format!("tenure serve web --session a --private-ports --port {port} --json -- fixture listener");
    run(world, "plain", serve).exits(0);
    assert!(reached(world, "plain-too", "run --session a --private-ports", port).is_some());
    assert_eq!(reached(world, "plain", "run --session b --private-ports", port), None);
    world.run("tenure session end a").exits(0);
    wait_until_all_has_ended(world);
}

fn callers_that_start_together_share_one_network(world: &World) {
    run(world, "one", "true").exits(0);
    let line = "exec tenure run --private-ports -- fixture tree";
    // Each round starts while the network of the round before is ending.
    for _ in 0..4 {
        let mut callers: Vec<Running> = (0..4).map(|_| in_folder(world, "one", line).start()).collect();
        let namespaces: Vec<String> = callers.iter_mut().map(|caller| namespace(&caller.ready())).collect();
        assert!(namespaces.iter().all(|it| *it == namespaces[0]), "{namespaces:?}");
        assert_ne!(fs::read_link("/proc/self/ns/net").unwrap().display().to_string(), namespaces[0]);
        for mut caller in callers {
            caller.say("0");
            caller.finish().exits(0);
        }
    }
    wait_until_all_has_ended(world);
}

fn the_agent_is_told_and_may_kill_by_port(world: &World) {
    let (person, port) = stranger(world, &format!("port={}", spare_port()));
    let kill = json!({"command": format!("fuser -k {port}/tcp")});
    world.write(
        "kill",
        json!({"hook_event_name": "PreToolUse", "session_id": "a", "tool_name": "Bash", "tool_input": kill})
            .to_string(),
    );
    world.write("start", json!({"hook_event_name": "SessionStart", "session_id": "a"}).to_string());
    for (flag, is_private) in [("", false), ("--private-ports", true)] {
        let hook =
            |event: &str| run(world, "one", format!("tenure session run {flag} -- tenure hook claude <../{event}"));
        assert_eq!(hook("start").stdout.contains("you may use any port"), is_private);
        assert_eq!(hook("kill").stdout.contains("deny"), !is_private);
    }
    drop(person);
    wait_until_all_has_ended(world);
}

fn without_namespaces_only_the_caller_can_insist(world: &World) {
    let limited = |words: &str| {
        let forbid = "echo 0 >/proc/sys/user/max_net_namespaces";
        run(world, "one", format!("unshare -r sh -c '{forbid} && exec tenure {words}'"))
    };
    limited("run --private-ports -- touch ran").exits(125).mentions("allow user namespaces").mentions("--best-effort");
    assert!(!world.path("one/ran").exists());
    limited("doctor --require network").exits(1);
    for (file, flags) in [("", "--private-ports --best-effort"), ("defaults.private_ports = true", "")] {
        world.write("one/tenure.toml", file);
        limited(&format!("run {flags} --record record -- true")).exits(0).mentions("running without private ports");
        let expected = json!({"private_ports": false, "unenforced": ["private_ports"]});
        assert_includes(&world.read_json("one/record")["containment"], expected);
    }
    run(world, "one", "tenure doctor --require network").exits(0);
    wait_until_all_has_ended(world);
}

fn a_wrong_port_is_refused_before_anything_starts(world: &World) {
    for (words, culprit) in [
        ("run --private-ports --share-port 0", "'0' is not a port"),
        ("run --private-ports --share-port 80,65536", "'65536' is not a port"),
        ("run --private-ports --share-port -1", "'-1' is not a port"),
        ("serve web --private-ports --share-port 3000 --port 3000", "port 3000 is shared"),
    ] {
        world.run(format!("tenure {words} -- touch ran")).exits(125).mentions(culprit);
    }
    let services = "services.a = { command = 'touch ran', share_ports = [3000] }\n\
                    services.b = { command = 'touch ran', port = 3000 }";
    world.write("tenure.toml", services);
    world.run("tenure up --private-ports").exits(125).mentions("port 3000 is shared");
    world.write("tenure.toml", "defaults.share_ports = [70000]");
    world.run("tenure run -- touch ran").exits(125).mentions("tenure.toml:1");
    assert!(!world.path("ran").exists());
    assert_eq!(world.history(), [] as [Value; 0]);
}
