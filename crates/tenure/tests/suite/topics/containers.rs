//! Containers, as far as they can be tested with no engine. `scripts/guest-checks/docker` has the rest.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_wrong_option_for_a_container_is_named,
        with_no_engine_nothing_runs_and_nothing_is_left,
        with_no_kubectl_nothing_runs_and_nothing_is_left,
        an_engine_on_another_machine_is_refused,
        the_engine_is_the_one_of_the_docker_context,
        a_port_is_not_free_while_the_engine_gives_no_answer,
        a_container_whose_output_is_lost_has_failed,
    ]);
}

fn without_engine<'a>(world: &'a World, line: &str) -> Launch<'a> {
    world.command(line).env("DOCKER_HOST", format!("unix://{}", world.path("absent").display()))
}

fn a_wrong_option_for_a_container_is_named(world: &World) {
    for (line, culprit) in [
        ("run --backend docker", "needs --image"),
        ("run --mount .:/app", "--image"),
        ("run --image ../up", "../up"),
        ("run --image box --mount missing:/app", "missing"),
        ("run --image box --mount .:app", ".:app"),
        ("run --image box --env =value", "=value"),
        ("run --image box --publish 80", "both numbers"),
        ("run --image box --publish 80:80 --network host", "--publish"),
        ("run --image box --network vpn:x", "vpn:x"),
        ("run --image box --workdir app", "--workdir"),
        ("run --image box --slice agent", "--slice none"),
        ("serve web --image box --ready http:/", "--publish"),
        ("run --env A=1", "--image"),
        ("run --backend kubernetes", "needs --image"),
        ("run --image box --namespace a", "--backend kubernetes"),
        ("run --backend kubernetes --image box --namespace ../a", "../a"),
        ("run --backend kubernetes --image box --mount .:/app", "--pod-template"),
        ("run --backend kubernetes --image box --network host", "NetworkPolicy"),
        ("run --backend kubernetes --image box --pids 9", "--best-effort"),
        ("run --backend kubernetes --image box --user root", "numbers"),
    ] {
        without_engine(world, &format!("tenure {line} -- true")).run().exits(125).mentions(culprit);
    }
}

/// `scripts/check-kubernetes` has the tests that need a cluster.
fn with_no_kubectl_nothing_runs_and_nothing_is_left(world: &World) {
    world.write("without-path", r#"tenure=$(command -v tenure); PATH=/missing exec "$tenure" "$@""#);
    let by_default = |line: &str| {
        let line = format!("sh without-path {line}");
        world.command(line).env("TENURE_DEFAULT_BACKEND", "kubernetes").run()
    };
    for verb in ["run", "serve web"] {
        by_default(&format!("{verb} --image box -- /bin/touch started")).exits(125).mentions("needs kubectl");
    }
    assert!(!world.path("started").exists(), "the command ran outside a pod");
    assert!(world.live().is_empty());
    by_default("sweep").exits(0);
    by_default("doctor --require kubernetes").exits(1).mentions("needs kubectl");
    by_default("run -- /bin/echo here").exits(0).prints("here\n");
}

fn with_no_engine_nothing_runs_and_nothing_is_left(world: &World) {
    for verb in ["run", "serve web"] {
        let line = format!("tenure {verb} --image box -- touch started");
        without_engine(world, &line).run().exits(125).mentions("absent does not answer");
    }
    assert!(!world.path("started").exists(), "the command ran outside a container");
    assert!(world.live().is_empty());
    // It would exit 2 if a container might be left.
    without_engine(world, "tenure sweep").run().exits(0);
    without_engine(world, "tenure doctor --require docker").run().exits(1).mentions("absent");
}

fn an_engine_on_another_machine_is_refused(world: &World) {
    let run = world.command("tenure run --image box -- true").env("DOCKER_HOST", "ssh://elsewhere.invalid");
    run.run().exits(125).mentions("unix:///PATH");
}

fn the_engine_is_the_one_of_the_docker_context(world: &World) {
    // Each folder is named after the SHA-256 of the context's name.
    for (digest, host) in [
        (
            "46ba34770bccfde756708d47d83fb7c8257fe8a4b3a35f25d385a8284021f476",
            format!("unix://{}", world.path("near.sock").display()),
        ),
        ("512eea46ceb3921dff4363c7069d89d4964d1d9fccaa0f411851a7aa60a5c868", "ssh://far.invalid".into()),
    ] {
        let folder = world.path("docker/contexts/meta").join(digest);
        std::fs::create_dir_all(&folder).unwrap();
        let context = serde_json::json!({ "Endpoints": { "docker": { "Host": host } } });
        std::fs::write(folder.join("meta.json"), context.to_string()).unwrap();
    }
    std::fs::write(world.path("docker/config.json"), r#"{ "currentContext": "near" }"#).unwrap();
    let run = || world.command("tenure run --image box -- true").env("DOCKER_CONFIG", world.path("docker"));

    run().run().exits(125).mentions("near.sock does not answer");
    run().env("DOCKER_CONTEXT", "far").run().exits(125).mentions("'far' is for ssh://far.invalid");
    run().env("DOCKER_CONTEXT", "lost").run().exits(125).mentions("'lost' does not exist");
    let host = format!("unix://{}", world.path("named.sock").display());
    run().env("DOCKER_CONTEXT", "far").env("DOCKER_HOST", host).run().exits(125).mentions("named.sock does not answer");
}

fn a_port_is_not_free_while_the_engine_gives_no_answer(world: &World) {
    let (socket, port) = (world.path("engine"), spare_port());
    let port_with = |flag: &str| {
        world.command(format!("tenure port {port} {flag}")).env("DOCKER_HOST", format!("unix://{}", socket.display()))
    };
    let engine = UnixListener::bind(&socket).unwrap();
    let look = port_with("--release").start();
    drop(engine.accept().unwrap());
    look.finish().exits(2).mentions("does not answer");

    // Nothing listens on a plain file, as on the socket of an engine that has stopped.
    std::fs::remove_file(&socket).unwrap();
    world.write("engine", "");
    assert_eq!(port_with("--json").run().exits(0).json()["listeners"], json!([]));
}

fn a_container_whose_output_is_lost_has_failed(world: &World) {
    let socket = world.path("engine");
    let listener = UnixListener::bind(&socket).unwrap();
    let run = |line: &str| {
        let listener = listener.try_clone().unwrap();
        std::thread::spawn(move || play_engine(&listener));
        world.sh(line).env("DOCKER_HOST", format!("unix://{}", socket.display())).run()
    };
    run("tenure run --image box -- echo hello").exits(0).prints("hello\n");
    run("tenure run --image box -- echo hello >/dev/full").exits(125).mentions("No space left");
    assert_includes(&world.last_record(), json!({ "outcome": "failed", "cleanup": { "state": "clean" } }));
}

/// Stands for an engine and for the init of one container, whose command prints `hello` and exits 0.
fn play_engine(listener: &UnixListener) {
    let mut relay_socket = String::new();
    loop {
        let (mut stream, _) = listener.accept().unwrap();
        let (path, body) = read_request(&stream);
        let mut answer = "{}";
        if path.starts_with("/containers/create") {
            let description: Value = serde_json::from_slice(&body).unwrap();
            relay_socket = text(&description["HostConfig"]["Mounts"][0]["Source"]).to_owned();
            answer = r#"{ "Id": "the-container" }"#;
        } else if path.contains("/attach") {
            answer = "\x01\0\0\0\0\0\0\x06hello\n";
        } else if path.ends_with("/start") {
            let here = json!({ "Here": { "net_namespace": 0 } });
            let exited = json!({ "Exited": { "exit": { "code": 0, "signal": null }, "out_of_memory": false } });
            writeln!(UnixStream::connect(&relay_socket).unwrap(), "{here}\n{exited}").unwrap();
        } else if path.starts_with("/containers/json") {
            // The listing that proves the container gone is the last request.
            return stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n[]").unwrap();
        }
        stream.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{answer}").as_bytes()).unwrap();
    }
}

/// Returns its path and its body.
fn read_request(stream: &UnixStream) -> (String, Vec<u8>) {
    let mut request = BufReader::new(stream);
    let head: Vec<String> = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    request.read_exact(&mut body).unwrap();
    (head[0].split(' ').nth(1).unwrap().to_owned(), body)
}
