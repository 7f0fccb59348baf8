//! `up` and `down`. What a service was given is asked of the server itself.

use std::fs;
use std::net::TcpStream;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![services_learn_each_others_addresses, a_failed_up_stops_only_what_it_started].on_each_backend());
    suite.add(tests![
        needs_come_first_and_go_last,
        independent_services_start_side_by_side,
        a_second_up_starts_nothing,
        a_name_brings_only_its_needs,
        a_failed_step_starts_nothing_after_it,
        an_interrupted_up_takes_back_what_it_started,
        two_worktrees_run_one_file,
        callers_at_once_share_one_set,
        a_step_may_call_up,
        a_service_that_leaves_its_promised_port_fails,
        down_finds_what_has_left_the_file_and_spares_the_rest,
        a_mistake_starts_nothing,
        down_needs_no_readable_file,
        up_does_not_wait_for_ever_for_a_stopped_up,
        an_env_file_that_may_surprise_gets_a_line,
    ]);
    suite.add(tests![down_does_not_pass_over_a_lost_service].on(&[Backend::SUBREAPER]));
}

const STACK: &str = r#"
[services.db]
command = ["fixture", "reveal"]

[services.migrate]
command = "echo {db.port} >> migrated; echo all done"
oneshot = true
needs = ["db"]

[services.api]
command = ["fixture", "reveal", "{port}", "{db.port}", "$HOME"]
env = { ORIGIN = "{web.url}", OWN = "{port}" }
needs = ["migrate"]

[services.web]
command = "exec fixture reveal {api.url} $PORT"
needs = ["api"]
"#;

fn port(record: &Value) -> u16 {
    record["lease"]["port"].as_u64().unwrap() as u16
}

fn ask(record: &Value) -> Value {
    serde_json::from_reader(TcpStream::connect(("127.0.0.1", port(record))).unwrap()).unwrap()
}

fn up(world: &World, names: &str) -> Vec<Value> {
    world.run(format!("tenure up --json {names}")).exits(0).list()
}

fn down(world: &World) {
    world.run("tenure down").exits(0);
    world.assert_nothing_left();
}

fn services_learn_each_others_addresses(world: &World) {
    let extra = "cwd = 'sub'\nenv_file = ['.env', '.env.local']\nenv = { C = 3 }\n";
    world.write("tenure.toml", format!("\u{feff}{STACK}{extra}").replace('\n', "\r\n"));
    world.write(".env", "\u{feff}A=1\r\nB=1\r\nC=1\r\n");
    world.write(".env.local", "B=2\nC=2");
    fs::create_dir(world.path("sub")).unwrap();
    let [db, _, api, web] = &up(world, "")[..] else { panic!("four records") };
    let (db_port, api_port, web_port) = (port(db).to_string(), port(api).to_string(), port(web).to_string());
    let env = json!({"ORIGIN": web["lease"]["url"], "OWN": api_port});
    assert_includes(&ask(api), json!({"arguments": [api_port, db_port, "$HOME"], "env": env}));
    let (arguments, cwd) = (json!([api["lease"]["url"], web_port]), world.path("sub").canonicalize().unwrap());
    assert_includes(&ask(web), json!({"arguments": arguments, "cwd": cwd, "env": {"A": "1", "B": "2", "C": "3"}}));
    assert_eq!(world.read("migrated"), format!("{db_port}\n"));
    world.run("tenure logs migrate").exits(0).prints("all done\n");
    down(world);
}

fn needs_come_first_and_go_last(world: &World) {
    let service = |name: &str, needs: &str| {
        let script = format!("trap 'echo -{name} >> order; exit' TERM; echo +{name} >> order; fixture reveal & wait");
        format!("[services.{name}]\ncommand = \"{script}\"\nneeds = [{needs}]\n")
    };
    world.write("tenure.toml", [service("a", "'b'"), service("c", ""), service("b", "'c'")].concat());
    up(world, "");
    down(world);
    assert_eq!(world.read("order"), "+c\n+b\n+a\n-a\n-b\n-c\n");
}

/// Neither end of a FIFO opens without the other.
fn independent_services_start_side_by_side(world: &World) {
    world.run("mkfifo meet").exits(0);
    world.write(
        "tenure.toml",
        "services.a.command = 'echo > meet; exec fixture reveal'\nservices.b.command = 'cat meet; exec fixture reveal'",
    );
    assert_eq!(up(world, "").len(), 2);
    down(world);
}

fn a_second_up_starts_nothing(world: &World) {
    world.write("tenure.toml", STACK);
    let ids = || up(world, "").iter().map(|record| record["id"].clone()).collect::<Vec<_>>();
    let runs = || world.read("migrated").lines().count();
    assert_eq!((ids(), runs()), (ids(), 1));
    up(world, "migrate");
    assert_eq!(runs(), 2);
    world.run("tenure stop db").exits(0);
    up(world, "");
    assert_eq!(runs(), 3);
    world.write("tenure.toml", STACK.replace("$HOME", "changed"));
    world.run("tenure up").exits(1).mentions("tenure stop api");
    assert_eq!(world.live_names(), ["api", "db", "web"]);
    down(world);
}

fn a_name_brings_only_its_needs(world: &World) {
    world.write("tenure.toml", STACK);
    let api = up(world, "api").pop().unwrap();
    assert_eq!(world.live_names(), ["api", "db"]);
    assert_eq!(ask(&api)["env"]["ORIGIN"], up(world, "web")[3]["lease"]["url"]);
    world.run("tenure up wbe").exits(125).mentions("did you mean 'web'?");
    down(world);
}

fn a_failed_up_stops_only_what_it_started(world: &World) {
    let more =
        "[services.slow]\ncommand = 'fixture idle'\n[services.bad]\ncommand = 'echo boom; exit 9'\nneeds = 'web'";
    world.write("tenure.toml", format!("{STACK}{more}"));
    let db = up(world, "db").remove(0);
    world.run("tenure up").exits(1).prints("").mentions("bad did not start").mentions("boom");
    assert_includes(&json!(world.live()), json!([{"id": db["id"]}]));
    assert_eq!(ask(&db)["env"]["TENURE_GENERATION"], "1");
    world.run("tenure stop db").exits(0);
    world.assert_nothing_left();
}

fn a_failed_step_starts_nothing_after_it(world: &World) {
    world.write("tenure.toml", STACK.replace("echo all done", "echo no such table >&2; exit 4"));
    world.run("tenure up").exits(1).mentions("migrate: failed").mentions("no such table");
    world.assert_nothing_left();
    let expected = json!([{"name": "db", "outcome": "stopped"}, {"name": "migrate", "exit": {"code": 4}}]);
    assert_includes(&json!(world.history()), expected);
}

fn an_interrupted_up_takes_back_what_it_started(world: &World) {
    world.write("tenure.toml", STACK.replace("echo all done", "fixture idle"));
    for (signal, to_group) in [(Signal::INT, true), (Signal::TERM, false)] {
        let _ = fs::remove_file(world.path("migrated"));
        let run = world.command("tenure up").start();
        eventually("the step runs", || world.path("migrated").exists());
        if to_group {
            run.signal_group(signal)
        } else {
            run.signal(signal)
        }
        run.finish().dies_of(signal);
        world.assert_nothing_left();
        assert_eq!(world.live_names(), [""; 0]);
    }
}

fn two_worktrees_run_one_file(world: &World) {
    let in_folder = |folder: &str, verb: &str| world.sh(format!("cd {folder} && tenure {verb} --json")).run();
    // The second lies inside the first, as some agent clients have it.
    for tree in ["one", "one/two"] {
        fs::create_dir_all(world.path(&format!("{tree}/src"))).unwrap();
        world.write(&format!("{tree}/.git"), "");
        in_folder(tree, "up").exits(125).mentions_in_json("there is no tenure.toml");
        world.write(&format!("{tree}/tenure.toml"), STACK);
    }
    let [one, two] = ["one", "one/two/src"].map(|folder| in_folder(folder, "up").exits(0).list());
    assert_ne!(port(&one[0]), port(&two[0]));
    assert_eq!(in_folder("one/src", "down").exits(0).list().len(), 3);
    let cwd = world.path("one/two").canonicalize().unwrap();
    assert_includes(
        &ask(&two[3]),
        json!({"cwd": cwd, "arguments": [two[2]["lease"]["url"], port(&two[3]).to_string()]}),
    );
    in_folder("one/two", "down").exits(0);
    world.assert_nothing_left();
}

fn callers_at_once_share_one_set(world: &World) {
    world.write("tenure.toml", STACK);
    let callers: Vec<_> = (0..4).map(|_| world.command("tenure up").start()).collect();
    let printed: Vec<_> = callers.into_iter().map(|caller| caller.finish().exits(0).stdout.clone()).collect();
    assert!(printed.iter().all(|urls| *urls == printed[0] && urls.matches("http://").count() == 3), "{printed:?}");
    assert_eq!(world.read("migrated").lines().count(), 1);
    down(world);
}

fn a_step_may_call_up(world: &World) {
    world.write("tenure.toml", STACK.replace("echo all done", "tenure up db"));
    assert_eq!(up(world, "").len(), 4);
    down(world);
}

fn a_service_that_leaves_its_promised_port_fails(world: &World) {
    let file = |needs: &str| {
        let b = "[services.b]\ncommand = 'fixture reveal stray'\nready = 'log:ready'";
        format!("[services.a]\ncommand = 'fixture reveal {{b.port}}'\nneeds = [{needs}]\n{b}")
    };
    world.write("tenure.toml", file(""));
    world.run("tenure up").exits(1).mentions("a was told");
    world.assert_nothing_left();
    world.write("tenure.toml", file("'b'"));
    let records = up(world, "");
    assert_eq!(ask(&records[0])["arguments"], json!([port(&records[1]).to_string()]));
    down(world);
}

fn down_finds_what_has_left_the_file_and_spares_the_rest(world: &World) {
    world.write("tenure.toml", "services.old.command = 'fixture reveal'");
    up(world, "");
    up(world, "--session other");
    world.run("tenure serve by-hand -- fixture reveal").exits(0);
    world.write("tenure.toml", "services.new.command = 'fixture reveal'");
    assert_includes(&world.run("tenure down --json").exits(0).json(), json!([{"name": "old", "outcome": "stopped"}]));
    world.run("tenure run -- tenure down --session other").exits(3);
    assert_eq!(world.live_names(), ["by-hand", "old"]);
    world.run("tenure stop by-hand").exits(0);
    world.run("tenure down --session other").exits(0);
    world.assert_nothing_left();
}

fn a_mistake_starts_nothing(world: &World) {
    world.write(".env", "A=1\nhunter 2\n");
    for (line, error) in [
        ("comand = 'x'", "tenure.toml:4: services.b.comand: unknown key; did you mean 'command'?"),
        ("needs = ['b']", "tenure.toml:4: services.b.needs: there is a dependency cycle"),
        ("env.A = '{c.port}'", "tenure.toml:4: services.b.env.A: {c.port}: there is no service 'c'"),
        ("cwd = 'tenure.toml'", "tenure.toml:4: services.b.cwd: cannot use the folder"),
        ("env_file = 'gone'", "tenure.toml:4: services.b.env_file: cannot read"),
        ("env_file = '.env'", ".env:2: expected NAME=VALUE"),
        ("\"\\u001b[2J\" = 1", "unknown key"),
    ] {
        world.write("tenure.toml", format!("services.a.command = 'touch ran'\n[services.b]\ncommand = 'x'\n{line}"));
        assert_printable(&world.run("tenure up").exits(125).mentions(error).stderr);
    }
    assert!(!world.path("ran").exists() && world.history().is_empty());
}

fn down_needs_no_readable_file(world: &World) {
    world.write("tenure.toml", STACK);
    up(world, "");
    world.write("tenure.toml", format!("<<<<<<< HEAD{STACK}=======\n>>>>>>> other\n"));
    let stopped = world.run("tenure down --json").exits(0).mentions("tenure.toml:1").json();
    assert_includes(&stopped, json!([{"name": "web"}, {"name": "api"}, {"name": "db"}]));
    world.assert_nothing_left();
}

fn up_does_not_wait_for_ever_for_a_stopped_up(world: &World) {
    let file = r#"
        services.gate = { command = "touch begun; cat open", oneshot = true }
        services.web = { command = "exec fixture reveal", needs = "gate" }
        services.other = { command = "exec fixture reveal", ready_timeout = "1500ms" }"#;
    world.write("tenure.toml", file);
    world.run("mkfifo open").exits(0);
    let first = world.command("tenure up web").start();
    eventually("the step runs", || world.path("begun").exists());
    first.signal(Signal::STOP);
    let obstacle = format!("another tenure (pid {}) was stopped", first.process.pid);
    world.run("tenure up other").exits(1).mentions(&format!("waiting, because {obstacle}")).mentions("`fg`");
    first.signal(Signal::CONT);
    world.write("open", "");
    first.finish().exits(0);
    down(world);
}

fn an_env_file_that_may_surprise_gets_a_line(world: &World) {
    world.write(".env", "PORT=3000\nAPP_URL=http://localhost:${PORT}\nB=<${NOT_SET}>\n");
    let file = "[services.web]\ncommand = 'exec fixture reveal'\nenv_file = '.env'\n";
    world.write("tenure.toml", file);
    let started = world.run("tenure up --json");
    started.exits(0).mentions("makes APP_URL from ${PORT}").mentions(".env:3: B: a ${NAME} in it is not set");
    assert_eq!(ask(&started.list()[0])["env"]["B"], "<>");
    down(world);

    // With the advice followed, nothing is said.
    world.write(".env", "PORT=3000\nAPP_URL=http://localhost:${PORT}\nB=<${NOT_SET:-}>\n");
    world.write("tenure.toml", format!("{file}env.APP_URL = 'http://localhost:{{port}}'"));
    let web = world.run("tenure up --json").exits(0).is_quiet().list().remove(0);
    assert_eq!(ask(&web)["env"]["APP_URL"], format!("http://localhost:{}", port(&web)));
    down(world);
}

fn down_does_not_pass_over_a_lost_service(world: &World) {
    world.write("tenure.toml", format!("services.web.command = '{}'", super::sessions::ORPHANED_SERVER));
    let web = Served::from(world.run("tenure up --json").exits(0).list().remove(0));
    super::sessions::lose(&web);
    assert_includes(&world.run("tenure down --json").exits(2).json(), json!([{"cleanup": {"state": "unknown"}}]));
    assert!(web.server.is_alive());
}
