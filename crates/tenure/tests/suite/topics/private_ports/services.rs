//! Services and stacks in a private network, and the callers that are not in it.

use std::net::TcpListener;

use super::*;
use crate::topics::mcp::Client;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        verbs_follow_a_service_into_its_network,
        a_stack_is_inside_as_a_whole,
        nobody_outside_is_given_an_address_inside,
        a_run_is_refused_if_what_it_needs_is_in_another_network,
        an_edit_does_not_divide_a_running_stack,
        a_followed_stack_is_inside,
        the_mcp_server_works_in_its_own_worktree_alone,
    ];
    suite.add(tests.needs(Need::PrivatePorts).by_each_user());
}

/// Writes a stack in which `web` needs `api`, which has this port.
fn write_stack(world: &World, folder: &str, top: &str, api: u16) {
    run(world, folder, "true").exits(0);
    let file = format!(
        "scope = 'worktree'\n{top}\nenv.API_URL = '{{api.url}}'\n\
         [services.api]\ncommand = 'exec fixture listener'\nport = {api}\n\
         [services.web]\ncommand = 'exec fixture listener'\nneeds = 'api'\n"
    );
    world.write(&format!("{folder}/tenure.toml"), file);
}

const BY_DEFAULT: &str = "defaults.private_ports = true";

fn end_stack(world: &World) {
    run(world, "one", "tenure down").exits(0);
    let _ = world.run("tenure stop proxy --session @shared");
    wait_until_all_has_ended(world);
}

fn verbs_follow_a_service_into_its_network(world: &World) {
    let (person, port) = stranger(world, &format!("port={}", spare_port()));
    let serve = format!("tenure serve web --private-ports --port {port} -- fixture listener");
    let url = run(world, "one", serve).exits(0).stdout.clone();
    let server = reached(world, "one", "with web", port).unwrap();
    assert_includes(&last_task(world)["attribution"], json!([{"verdict": "accepted"}]));
    assert_ne!(server, person.process.pid);
    assert_eq!(reached(world, "one", "exec web", port), Some(server));

    // Each caller gets an address that works where it stands.
    assert!(http::get(url.trim(), "/").body.starts_with(&format!("{server} ")), "{url}");
    run(world, "one", "tenure url web").exits(0).prints(&url);
    run(world, "one", "tenure run --private-ports -- tenure url web")
        .exits(0)
        .prints(&format!("http://127.0.0.1:{port}\n"));
    run(world, "one", "tenure env").exits(0).prints("").mentions("web is left out");
    run(world, "one", "tenure with web --pinned -- fixture fetch web").exits(0);
    run(world, "one", "tenure with web --pinned -- sh -c 'tenure probe web --url $TENURE_URL_WEB'").exits(0);

    run(world, "one", "tenure restart web").exits(0).prints(&url);
    assert_ne!(reached(world, "one", "with web", port), Some(server));
    run(world, "one", "tenure stop web").exits(0);
    assert_eq!(ask(&format!("127.0.0.1:{port}")).unwrap().pid, person.process.pid);

    // A service of the host is not taken for one inside, whatever is asked for.
    run(world, "one", "tenure serve outer -- fixture listener").exits(0);
    run(world, "one", "tenure serve outer --private-ports -- fixture listener")
        .exits(1)
        .mentions("without --private-ports");
    run(world, "one", "tenure with outer --private-ports -- touch ran").exits(2).mentions("runs outside");
    assert!(!world.path("one/ran").exists());
    run(world, "one", "tenure run --private-ports -- tenure probe outer").exits(2);
    let listed = run(world, "one", "tenure run --private-ports -- tenure ps").stdout;
    assert!(listed.contains("host port") && !listed.contains("127.0.0.1"), "{listed}");
    run(world, "one", "tenure stop outer").exits(0);
    world.stop_proxy();
    drop(person);
    wait_until_all_has_ended(world);
}

fn a_stack_is_inside_as_a_whole(world: &World) {
    let (db, web) = (spare_port(), spare_port());
    let _persons = [db, web].map(|port| TcpListener::bind(("127.0.0.1", port)).unwrap());
    let file = |top: &str, word: &str| {
        format!(
            "{top}\n[services.db]\ncommand = 'exec fixture listener'\nport = {db}\nurl = 'db://127.0.0.1:{{port}}'\n\
             [services.web]\ncommand = 'exec fixture listener {word}'\nport = {web}\nneeds = 'db'\nreloads = true\n"
        )
    };
    for (folder, top, start) in
        [("one", "", "up --private-ports"), ("two", "defaults.private_ports = true", "with web -- true")]
    {
        run(world, folder, "true").exits(0);
        world.write(&format!("{folder}/tenure.toml"), file(top, ""));
        let started = run(world, folder, format!("tenure {start}"));
        assert!(!started.exits(0).stdout.contains("127.0.0.1"));
        let first = reached(world, folder, "with web", web).unwrap();
        assert!(reached(world, folder, "with web", db).is_some());
        // A plain `up` from outside starts the new definition inside too.
        world.write(&format!("{folder}/tenure.toml"), file(top, "edited"));
        run(world, folder, "tenure up").exits(0).mentions("restarting web");
        assert!(reached(world, folder, "with web", web).is_some_and(|second| second != first));
        run(world, folder, "tenure url db").exits(1).mentions("tenure with db");
    }
    for folder in ["one", "two"] {
        run(world, folder, "tenure down").exits(0);
    }
    run(world, "one", "tenure up db").exits(0);
    run(world, "one", "tenure up --private-ports").exits(1).mentions("db is running outside");
    run(world, "one", "tenure down").exits(0);
    world.stop_proxy();
    wait_until_all_has_ended(world);
}

fn nobody_outside_is_given_an_address_inside(world: &World) {
    let api = spare_port();
    write_stack(world, "one", BY_DEFAULT, api);
    run(world, "one", "tenure up api").exits(0);
    let outside = run(world, "one", "tenure env");
    outside.exits(0).mentions("api is in another network");
    assert!(!outside.stdout.contains(&format!(":{api}")), "{}", outside.stdout);
    assert!(run(world, "one", "tenure run -- tenure env").stdout.contains(&format!("API_URL=http://127.0.0.1:{api}")));

    let mut web = in_folder(world, "one", "exec tenure serve web --foreground -- fixture listener 2>&1").start();
    assert!(web.expect("tenure: web is ready").contains("on private port"));
    run(world, "one", "tenure stop web").exits(0);
    let _ = web.finish();

    // A URL is of no use without the holder.
    let holder = holders(world).remove(0);
    world.run(format!("tenure stop {} --session @shared", holder["id"].as_str().unwrap())).exits(0);
    let url = run(world, "one", "tenure url api").exits(0).stdout.clone();
    http::get(url.trim(), "/").has(200, "");

    world.write("start", json!({"hook_event_name": "SessionStart", "session_id": "a"}).to_string());
    assert!(
        run(world, "one", "tenure session run --private-ports=false -- tenure hook claude <../start")
            .stdout
            .contains("your shell is outside")
    );
    end_stack(world);
}

fn a_run_is_refused_if_what_it_needs_is_in_another_network(world: &World) {
    write_stack(world, "one", "", spare_port());
    run(world, "one", "tenure serve web -- fixture listener").exits(0);
    run(world, "one", "tenure serve api --private-ports -- fixture listener").exits(0);
    run(world, "one", "tenure with web -- touch ran").exits(2).mentions("api runs in a private network");
    run(world, "one", "tenure up").exits(1).mentions("web is running outside");
    assert!(!world.path("one/ran").exists());

    // A service that is served by hand joins the rest.
    run(world, "one", "tenure stop web && tenure serve web -- fixture listener").exits(0);
    run(world, "one", "tenure with web -- true").exits(0);
    // A session with a stack of its own is not drawn in.
    let own = run(world, "one", "tenure up api --session job --json").exits(0).json();
    assert_eq!(own[0]["containment"]["private_ports"], false);
    world.run("tenure session end job").exits(0);
    end_stack(world);
}

fn an_edit_does_not_divide_a_running_stack(world: &World) {
    let api = spare_port();
    write_stack(world, "one", "", api);
    run(world, "one", "tenure up && tenure serve other -- fixture listener").exits(0);
    let server = ask(&format!("127.0.0.1:{api}")).unwrap().pid;
    write_stack(world, "one", BY_DEFAULT, api);
    run(world, "one", "tenure restart api").exits(1).mentions("tenure down");
    assert_eq!(ask(&format!("127.0.0.1:{api}")).unwrap().pid, server);
    for verb in ["exec", "with"] {
        assert_eq!(reached(world, "one", &format!("{verb} other"), api), Some(server));
    }
    run(world, "one", "tenure exec other --private-ports -- true").exits(125).mentions("runs outside");
    run(world, "one", "tenure stop other").exits(0);
    end_stack(world);
}

fn a_followed_stack_is_inside(world: &World) {
    let api = spare_port();
    write_stack(world, "one", BY_DEFAULT, api);
    let up = in_folder(world, "one", "exec tenure up api --follow").start();
    eventually("api answers inside", || reached(world, "one", "run --private-ports", api).is_some());
    assert!(ask(&format!("127.0.0.1:{api}")).is_none());
    up.process.signal(Signal::TERM);
    let _ = up.finish();
    end_stack(world);
}

fn the_mcp_server_works_in_its_own_worktree_alone(world: &World) {
    let port = spare_port();
    let [(one, first), (two, _)] = ["one", "two"].map(|folder| agent(world, folder, port));
    world.write("one/tenure.toml", BY_DEFAULT);
    let mut client = Client::greet(in_folder(world, "one", "exec tenure mcp").start());
    let command = format!("fixture ask 127.0.0.1:{port}");
    assert_eq!(client.call("run", json!({"command": command}), false)["output"], format!("{}\n", first.pid));
    for (tool, name) in [("run", "test"), ("serve", "web")] {
        let refused = client.call(tool, json!({"name": name, "command": command, "cwd": "../two"}), true);
        assert!(refused.to_string().contains("another worktree's"), "{refused}");
    }
    drop(client);
    [one, two].into_iter().for_each(end);
    wait_until_all_has_ended(world);
}
