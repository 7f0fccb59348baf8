//! The kill guard, in the surroundings that the corpus does not have.

use super::Client;
use super::background::{NO_VARIABLES, leave_server, start_apart};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![a_persons_server_is_safe_from_its_pid, a_task_in_the_background_may_be_killed].by_each_user());
    let apart = tests![
        a_process_without_a_mark_goes_by_its_age,
        a_server_without_variables_goes_by_the_call_that_it_began_in,
        what_a_persons_server_forks_during_a_call_is_theirs,
        a_named_session_keeps_the_conversations_orphans
    ];
    suite.add(apart.needs(Need::Namespaces));
    suite.add(tests![a_port_is_judged_in_the_network_of_its_command].needs(Need::PrivatePorts));
}

fn a_persons_server_is_safe_from_its_pid(world: &World) {
    let mut person = world.command(format!("fixture listener port={}", spare_port())).start();
    let pid = person.ready().pid;
    world.write("their.pid", format!("{pid}\n"));
    world.run("mkfifo fifo.pid").exits(0);
    for (name, wrapper) in [("claude", "tenure session run --"), ("claude", ""), ("codex", ""), ("gemini", "")] {
        let mut client = Client::start(world, wrapper, name);
        let why = client.denial(&format!("kill -9 {pid}")).expect("a denial");
        assert!(
            why.contains("not known to be yours") && why.contains("ask the user") && !why.contains("port="),
            "{why}"
        );
        if std::fs::read_to_string("/proc/2/comm").is_ok_and(|name| name == "kthreadd\n") {
            assert_eq!(client.denial("kill 2"), None, "in a sandbox, that is the call's own shell");
        }
        let from_file = |file| format!("kill $(cat '{}')", world.path(file).display());
        assert!(client.denial(&from_file("their.pid")).is_some());
        assert_eq!(client.denial(&from_file("fifo.pid")), None);
    }
}

fn a_task_in_the_background_may_be_killed(world: &World) {
    world.run("mkfifo up").exits(0);
    let mut client = Client::start(world, "", "claude");
    client.shell("tenure run -- fixture idle >up & echo $! >front; read -r _ <up");
    assert_eq!(client.denial(&format!("kill {}", world.read("front"))), None);
}

fn a_process_without_a_mark_goes_by_its_age(world: &World) {
    // Start times are in hundredths of a second, so the client waits for the next.
    let older = "env -i \"$(command -v sleep)\" $FOREVER & echo $! >older";
    let age = "awk '{print $22}'";
    let tick = format!("until [ $({age} /proc/self/stat) -gt $({age} /proc/$!/stat) ]; do :; done");
    world.write("person", format!("{older}; {tick}; \"$@\"; :"));
    let mut client = Client::start(world, "fixture with pid-namespace -- sh person", "gemini");
    let (_, own) = client.in_call(|client| leave_server(client, ""));
    assert_eq!(client.denial(&format!("kill {own}")), None);
    let why = client.denial(&format!("kill {}", world.read("older"))).expect("a denial");
    assert!(why.contains("In a sandbox"), "so low a PID may be from one: {why}");
}

fn a_server_without_variables_goes_by_the_call_that_it_began_in(world: &World) {
    let mut client = start_apart(world, "claude");
    let (port, own) = client.in_call(|client| leave_server(client, NO_VARIABLES));
    // A call that the user has refused never ends.
    assert_eq!(client.denial("npm test"), None);
    let (_, persons) = leave_server(&mut client, NO_VARIABLES);
    client.in_call(|_| ());

    assert_eq!(client.denial(&format!("kill {own}")), None);
    for line in [format!("kill {persons}"), format!("fuser -k {port}/tcp"), format!("pkill -f port={port}")] {
        let why = client.denial(&line).expect("a denial");
        assert!(
            why.contains("can't tell") && !why.contains("not start") && !why.contains("not known to be yours"),
            "{why}"
        );
    }
}

fn what_a_persons_server_forks_during_a_call_is_theirs(world: &World) {
    let mut client = start_apart(world, "claude");
    world.run("mkfifo ask forked").exits(0);
    world.write("server", "echo >forked; read -r _ <ask; \"$1\" idle >forked; :");
    client.shell(&format!("({NO_VARIABLES} /bin/sh server \"$(command -v fixture)\" &); read -r _ <forked"));
    client.in_call(|client| client.shell("echo >ask; read -r _ pid <forked; echo $pid >child"));
    assert!(client.denial(&format!("kill -9 {}", world.read("child"))).is_some_and(|why| why.contains("can't tell")));
}

fn a_named_session_keeps_the_conversations_orphans(world: &World) {
    let mut client = start_apart(world, "claude");
    client.shell("export TENURE_SESSION=ci");
    let (_, own) = leave_server(&mut client, "");
    assert_eq!(client.denial(&format!("kill {own}")), None);
}

fn a_port_is_judged_in_the_network_of_its_command(world: &World) {
    world.run("git init -q").exits(0);
    let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (outside, inside) = (host.local_addr().unwrap().port(), spare_port());
    world.run(format!("tenure serve api --session b --private-ports --port {inside} -- fixture listener")).exits(0);
    let (mut on_host, private) = (Client::start(world, "", "claude"), "tenure run --private-ports --");
    let mut within = Client::start(world, "tenure session run --private-ports --", "codex");
    let kill = |prefix: &str, port| format!("{prefix} fuser -k {port}/tcp");

    assert!(on_host.denial(&kill("", outside)).is_some());
    assert_eq!(on_host.denial(&kill("", inside)), None);
    assert_eq!(on_host.denial(&kill(private, outside)), None);
    assert!(on_host.denial(&kill(private, inside)).is_some_and(|why| why.contains("session b")));
    for prefix in ["", private] {
        assert_eq!(within.denial(&kill(prefix, outside)), None);
        assert!(within.denial(&kill(prefix, inside)).is_some_and(|why| why.contains("session b")));
    }
}
