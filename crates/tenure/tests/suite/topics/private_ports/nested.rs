//! A caller that asks for private ports from another network, or from a sandbox.

use super::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        another_worktree_is_never_given_the_callers_network,
        a_network_that_starts_from_another_has_its_own_name_and_the_hosts_ports,
    ];
    suite.add(tests.needs(Need::PrivatePorts).by_each_user());
    let sandboxes = tests![a_sandbox_with_its_own_network_is_kept_out, a_sandbox_that_asks_first_keeps_it_to_itself];
    suite.add(sandboxes.needs(Need::PrivatePorts).by(User::Ordinary));
    suite.add(
        tests![a_fenced_holder_makes_way_for_one_that_can_get_in]
            .needs(Need::PrivatePorts)
            .needs(Need::Fence)
            .by(User::Ordinary),
    );
}

fn another_worktree_is_never_given_the_callers_network(world: &World) {
    let port = spare_port();
    let [(one, first), (two, second)] = ["one", "two"].map(|folder| agent(world, folder, port));
    let from_one = |folder: &str, words: &str| {
        run(world, folder, "true").exits(0);
        reached(world, "one", &format!("run --private-ports -- env -C ../{folder} tenure {words}"), port)
    };
    assert_eq!(from_one("two", "run"), Some(first.pid));
    // Only root can enter a network from beside it.
    assert!([None, Some(second.pid)].contains(&from_one("two", "run --private-ports")));
    assert_eq!(from_one("three", "run --private-ports"), None);
    assert_eq!(from_one("plain", "run --private-ports"), Some(first.pid));
    [one, two].into_iter().for_each(end);
    wait_until_all_has_ended(world);
}

fn a_network_that_starts_from_another_has_its_own_name_and_the_hosts_ports(world: &World) {
    let (person, shared) = stranger(world, &format!("port={}", spare_port()));
    let (one, first) = agent(world, "one", shared);
    let port = spare_port();
    let serve_from_one = |folder: &str, flag: &str| {
        run(world, folder, "true").exits(0);
        let serve = format!("tenure serve web {flag} --port {port} --json -- fixture listener");
        run(world, "one", format!("tenure run --private-ports -- env -C ../{folder} {serve}")).exits(0);
    };
    serve_from_one("two", "--private-ports");
    assert_eq!(
        reached(world, "two", &format!("run --private-ports --share-port {shared}"), shared),
        Some(person.process.pid)
    );
    assert_eq!(reached(world, "one", "run --private-ports", shared), Some(first.pid));

    // The oldest workload of the first network then runs in a worktree that has a network of its own.
    let (three, third) = agent(world, "three", port);
    let url = run(world, "three", format!("tenure url --port {port}")).stdout;
    serve_from_one("three", "");
    end(one);
    run(world, "one", "tenure run -- env -C ../two tenure stop web").exits(0);
    assert_ne!(run(world, "one", format!("tenure url --port {port}")).exits(0).stdout, url);
    world.run("tenure ps --all").exits(0);
    assert!(http::get(url.trim(), "/").body.starts_with(&format!("{} ", third.pid)));
    run(world, "one", "tenure run -- env -C ../three tenure stop web").exits(0);
    end(three);
    world.stop_proxy();
    drop(person);
    wait_until_all_has_ended(world);
}

fn a_sandbox_with_its_own_network_is_kept_out(world: &World) {
    let port = spare_port();
    let (inside, _) = agent(world, "one", port);
    for namespaces in ["-c", "-cn"] {
        let line = format!("unshare {namespaces} tenure run --private-ports --share-port {} -- touch ran", port + 1);
        run(world, "one", line).exits(125).mentions("cannot join");
    }
    assert!(!world.path("one/ran").exists());
    run(world, "one", "tenure run --private-ports --record record -- true").exits(0);
    assert_eq!(world.read_json("one/record")["containment"]["shared_ports"], Value::Null);

    // A file does not keep the agent's own sandbox from running anything.
    world.write("one/tenure.toml", "defaults.private_ports = true");
    run(world, "one", "unshare -cn tenure run -- true").exits(125);
    run(world, "one", "tenure run -- unshare -cn tenure run -- true")
        .exits(0)
        .mentions("running without private ports");
    end(inside);
    wait_until_all_has_ended(world);
}

fn a_sandbox_that_asks_first_keeps_it_to_itself(world: &World) {
    let (person, port) = stranger(world, &format!("port={}", spare_port()));
    let mut sandbox = in_folder(world, "one", "exec unshare -cn tenure run --private-ports -- fixture tree").start();
    let confined = sandbox.ready();
    let (one, server) = agent(world, "one", spare_port());
    assert_ne!(namespace(&server), namespace(&confined));
    assert_eq!(
        reached(world, "one", &format!("run --private-ports --share-port {port}"), port),
        Some(person.process.pid)
    );

    // A sandbox that has made itself a private network is still not let into the host's.
    let web = run(world, "one", "tenure serve web --private-ports --json -- fixture listener").exits(0).json();
    let exec = format!("--session {} -- env -C ../one tenure exec web -- touch ran", web["session"]);
    let refused = run(world, "two", format!("unshare -cn tenure run --private-ports {exec}"));
    refused.exits(125).mentions("has a network namespace of its own");
    run(world, "one", "tenure stop web").exits(0);
    sandbox.say("0");
    sandbox.finish().exits(0);
    end(one);
    drop(person);
    wait_until_all_has_ended(world);
}

fn a_fenced_holder_makes_way_for_one_that_can_get_in(world: &World) {
    let port = spare_port();
    run(world, "one", "tenure run --fence -- tenure serve first --private-ports --json -- fixture listener").exits(0);
    let (one, server) = agent(world, "one", port);
    run(world, "one", "tenure stop first").exits(0);
    let holder = holder_process(world);
    holder.signal(Signal::KILL);
    holder.wait_until_gone();
    assert_eq!(reached(world, "one", "run --private-ports", port), Some(server.pid));
    end(one);
    wait_until_all_has_ended(world);
}
