//! One environment for a stack's services and for the commands that are run against it.

mod exec;
mod files;
mod urls;
mod variables;

use std::net::TcpStream;

use crate::support::{Suite, Value, World};

pub fn register(suite: &mut Suite) {
    exec::register(suite);
    files::register(suite);
    urls::register(suite);
    variables::register(suite);
}

const DB: &str = "[services.db]\ncommand = ['fixture', 'reveal']\nurl = 'postgres://127.0.0.1:{port}/shop'\n";
const API: &str = "[services.api]\ncommand = ['fixture', 'reveal']\n";

fn port(world: &World, service: &str) -> u16 {
    world.show(service)["lease"]["port"].as_u64().unwrap() as u16
}

/// The variables that a service of `fixture reveal` says it has.
fn variables_of(world: &World, service: &str) -> Value {
    let mut answer: Value =
        serde_json::from_reader(TcpStream::connect(("127.0.0.1", port(world, service))).unwrap()).unwrap();
    answer["env"].take()
}

fn down(world: &World) {
    world.run("tenure down").exits(0);
    world.assert_nothing_left();
}
