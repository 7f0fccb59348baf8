//! Env files that are optional, that lie in the main worktree, or that are FIFOs.

use super::{API, DB, down, variables_of};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        an_optional_file_may_be_missing_but_not_wrong,
        main_is_the_main_worktree,
        a_fifo_is_read_once_and_only_for_a_start,
        a_fifo_that_nobody_writes_is_given_up,
        the_wait_for_a_fifo_can_be_interrupted,
        a_url_made_from_port_agrees_or_gets_a_line,
    ]);
}

fn an_optional_file_may_be_missing_but_not_wrong(world: &World) {
    let optional = |path: &str| format!("env_file = [{{ path = '{path}', required = false }}]\n");
    world.write("tenure.toml", format!("{}{API}sources = []\n{}", optional("top"), optional("own")));
    world.run("tenure up -q").exits(0).is_quiet();
    for file in ["top", "own"] {
        world.write(file, format!("{file}=1"));
        world.run("tenure up").exits(0).mentions("restarting api");
        assert_eq!(variables_of(world, "api")[file], "1");
    }
    world.write("top", "A=1\nnot a variable\n");
    world.run("tenure up").exits(125).mentions("top:2: expected NAME=VALUE");
    world.run("rm top").exits(0);
    world.run("mkdir top").exits(0);
    world.run("tenure env").exits(125).mentions("not a regular file");
    world.write("tenure.toml", "env_file = { path = 'absent' }");
    world.run("tenure env").exits(125).mentions("tenure.toml:1: env_file: cannot read");
    world.write("tenure.toml", "env_file = { path = 'absent', optional = true }");
    world.run("tenure env").exits(125).mentions("unknown key");
    down(world);
}

fn main_is_the_main_worktree(world: &World) {
    let print = |folder: &str| world.sh(format!("cd {folder} && tenure env")).run();
    world.run("mkdir one").exits(0);
    world.write("one/tenure.toml", "env_file = '{main}/.env'");
    world.sh(format!("cd one && git init -q && {COMMIT} && git worktree add -q ../two")).run().exits(0);
    world.write("one/.env", "A=main");
    world.write("two/.env", "A=linked");
    for folder in ["one", "two"] {
        print(folder).exits(0).prints("export A=main\n");
    }
    world.sh("git clone -q --bare one bare.git && git -C bare.git worktree add -q ../three").run().exits(0);
    world.write(".env", "A=outside");
    print("three").exits(125).mentions("{main} is not known");
}

fn a_fifo_is_read_once_and_only_for_a_start(world: &World) {
    let step = "[services.seed]\noneshot = true\ncommand = 'echo $SECRET >> seeded'\nneeds = 'db'\n";
    world.write("tenure.toml", format!("env_file = '.env'\n{DB}sources = []\n{step}{API}needs = 'seed'\n"));
    world.run("mkfifo .env").exits(0);
    let write_once = |value: &str| world.sh(format!("echo SECRET={value} > .env")).start();

    let writer = write_once("one");
    world.run("tenure with api -- printenv SECRET").exits(0).prints("one\n");
    writer.finish().exits(0);
    assert_eq!([variables_of(world, "db")["SECRET"].clone(), variables_of(world, "api")["SECRET"].clone()], ["one"; 2]);
    assert_eq!(world.read("seeded"), "one\n");

    // Nothing is started here, so what the next writer has is still there for `env`.
    let writer = write_once("two");
    assert!(!world.run("tenure up").exits(0).stderr.contains("restarting"));
    world.run("tenure restart db").exits(0);
    assert_eq!(world.run("tenure env --json").exits(0).json()["SECRET"], "two");
    writer.finish().exits(0);
    down(world);
}

fn a_fifo_that_nobody_writes_is_given_up(world: &World) {
    world.write("tenure.toml", format!("{DB}{API}env_file = 'secrets'\nready_timeout = '1500ms'\n"));
    world.run("mkfifo secrets").exits(0);
    world.run("tenure up").exits(125).mentions("it is a FIFO, and nothing was written to it");
    assert!(world.history().is_empty(), "something was started");
}

/// The step is found to be due only after `up` has begun to catch signals.
fn the_wait_for_a_fifo_can_be_interrupted(world: &World) {
    let step = "[services.seed]\noneshot = true\ncommand = 'touch ran'\nneeds = 'db'\nenv_file = 'secrets'\n";
    world.write("tenure.toml", format!("{DB}{step}"));
    world.run("mkfifo secrets").exits(0);
    let mut up = world.sh("exec tenure up 2>&1").start();
    up.expect("tenure: waiting for a program to write");
    up.signal(Signal::INT);
    up.finish().dies_of(Signal::INT);
    assert!(!world.path("ran").exists());
    world.assert_nothing_left();
}

fn a_url_made_from_port_agrees_or_gets_a_line(world: &World) {
    let (wanted, line) = (spare_port(), "makes APP_URL from ${PORT}");
    let warnings = |verb: &str| world.run(format!("tenure {verb}")).exits(0).stderr.matches(line).count();
    world.write(".env", format!("PORT={wanted}\nAPP_URL=http://localhost:${{PORT}}\n"));
    world.write("tenure.toml", format!("env_file = '.env'\n{DB}{API}"));
    assert_eq!(["up", "with db -- true", "env"].map(warnings), [1; 3]);
    down(world);

    world.write("tenure.toml", format!("env_file = '.env'\nenv.APP_URL = '{{api.url}}'\n{DB}{API}"));
    assert_eq!(["up", "with db -- true", "env"].map(warnings), [0; 3]);
    down(world);

    // The two agree for as long as the service can have that port.
    world.write("tenure.toml", format!("env_file = '.env'\n{DB}{API}port = {wanted}"));
    assert_eq!(["up", "env", "down"].map(warnings), [0; 3]);
    world.serve(format!("other --port {wanted} -- fixture listener"));
    assert_eq!(["up", "env"].map(warnings), [1; 2]);
    world.run("tenure stop other").exits(0);
    down(world);
}
