//! `up` with no `tenure.toml`, and `init`, which writes one. What a service was given is asked of the server itself.

mod init;
mod up;

use std::net::TcpStream;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    init::register(suite);
    up::register(suite);
}

const PROCFILE: &str = "web: fixture reveal $PORT\nworker: sleep $FOREVER\n";

/// Makes the test's folder a worktree with these files.
fn project(world: &World, files: &[(&str, &str)]) {
    world.run("git init -q").exits(0);
    for (name, text) in files {
        if let Some((folder, _)) = name.rsplit_once('/') {
            world.command("mkdir -p").arg(folder).run().exits(0);
        }
        world.write(name, text);
    }
}

/// Runs a line in a folder, where each package manager is a server that tells its name and arguments.
#[track_caller]
fn run_in(world: &World, folder: &str, line: &str) -> Finished {
    if !world.path("tools").exists() {
        world.run("mkdir tools").exits(0);
        for manager in ["npm", "pnpm", "yarn", "bun"] {
            world.write(&format!("tools/{manager}"), format!("#!/bin/sh\nexec fixture reveal {manager} \"$@\"\n"));
            world.run(format!("chmod +x tools/{manager}")).exits(0);
        }
    }
    world.sh(format!("PATH=$PWD/tools:$PATH; mkdir -p {folder} && cd {folder} && {line}")).run()
}

/// The live services that `up` has started, by name.
fn stack(world: &World) -> Vec<Value> {
    let mut live = world.live();
    live.retain(|record| !record["labels"]["tenure.config"].is_null());
    live.sort_by_key(|record| text(&record["name"]).to_owned());
    live
}

fn names(world: &World) -> Vec<String> {
    stack(world).iter().map(|record| text(&record["name"]).to_owned()).collect()
}

#[track_caller]
fn service(world: &World, name: &str) -> Value {
    stack(world).into_iter().find(|record| record["name"] == name).expect("a live service of that name")
}

/// The port of a service, and what the server says of itself.
#[track_caller]
fn reveal(world: &World, name: &str) -> (String, Value) {
    let port = service(world, name)["lease"]["port"].to_string();
    let answer = serde_json::from_reader(TcpStream::connect(format!("127.0.0.1:{port}")).unwrap()).unwrap();
    (port, answer)
}

#[track_caller]
fn down(world: &World, folder: &str) {
    run_in(world, folder, "tenure down").exits(0);
    assert_eq!(names(world), [""; 0]);
}
