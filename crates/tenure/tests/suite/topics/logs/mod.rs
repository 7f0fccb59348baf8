//! A service's output: kept, capped and followed.

mod foreground;
mod interleaved;
mod up_follow;

use std::io::{BufRead, BufReader};
use std::net::{Shutdown, TcpListener};

use crate::support::*;

pub fn register(suite: &mut Suite) {
    foreground::register(suite);
    interleaved::register(suite);
    up_follow::register(suite);
    suite.add(tests![
        a_line_closes_each_generation,
        both_streams_are_kept_after_the_end,
        the_cap_holds_and_the_cut_is_noted,
        a_service_that_prints_without_end_can_be_stopped,
        following_goes_through_restarts_until_the_end,
        a_follower_that_falls_behind_gets_all_that_is_kept,
        following_ends_when_the_reader_leaves,
    ]);
    suite.add(tests![following_goes_on_into_a_socket_that_is_half_closed].needs(Need::Program("bash")));
    suite.add(tests![a_full_disk_does_not_stop_a_service].needs(Need::Namespaces));
}

const MIB: usize = 1 << 20;

fn serve(world: &World, script: &str) {
    world.command("tenure serve web --session a --ready log:^ready --").sh(script).run().exits(0);
}

fn logs(world: &World, options: &str) -> Finished {
    world.run(format!("tenure logs web --session a {options}"))
}

fn log_folder(world: &World) -> std::path::PathBuf {
    let folders = world.state().join("sessions/a/services").read_dir().unwrap().flatten();
    folders
        .map(|folder| folder.path())
        .find(|folder| folder.join("log").exists() || folder.join("log.1").exists())
        .unwrap()
}

fn times_files(world: &World) -> Vec<std::path::PathBuf> {
    let files = log_folder(world).read_dir().unwrap().flatten();
    files.filter(|file| file.file_name().to_string_lossy().starts_with("times.")).map(|file| file.path()).collect()
}

/// The size of all but the lines' times. Those are in one file for each of the log's two.
fn bytes_on_disk(world: &World) -> usize {
    let size = |path: &std::path::PathBuf| path.metadata().map_or(0, |metadata| metadata.len() as usize);
    let times = times_files(world);
    assert!(times.len() <= 2 && times.iter().map(size).sum::<usize>() < MIB, "{times:?}");
    let files = log_folder(world).read_dir().unwrap().flatten().map(|file| file.path());
    files.filter(|path| !times.contains(path)).map(|path| size(&path)).sum()
}

fn a_line_closes_each_generation(world: &World) {
    serve(world, "trap 'printf bye; exit 3' TERM; fixture idle & wait");
    world.run("tenure restart web --session a").exits(0);
    world.run("tenure stop web --session a").exits(0);
    world.command("tenure serve web --session a --").sh("kill -KILL $$").run().exits(1);
    let log = logs(world, "").stdout;
    let without_time = |line: &str| line.split(' ').filter(|word| !word.ends_with('Z')).collect::<Vec<_>>().join(" ");
    let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("ready")).map(without_time).collect();
    let expected = [
        "tenure: generation 1 started at",
        "bye",
        "tenure: generation 1 ended at (exit 3): it was asked to restart",
        "tenure: generation 2 started at",
        "bye",
        "tenure: generation 2 ended at (exit 3): it was asked to stop",
        "tenure: generation 3 started at",
        "tenure: generation 3 ended at (signal KILL): it was not ready yet",
    ];
    assert_eq!(lines, expected);
}

fn both_streams_are_kept_after_the_end(world: &World) {
    serve(world, "trap 'printf bye; exit' TERM; echo out; echo err >&2; fixture idle & wait");
    world.run("tenure stop web --session a").exits(0);
    assert!(logs(world, "").exits(0).stdout.contains("\nout\nerr\nready"));
    logs(world, "--tail 1").prints("bye\n");
    assert_eq!(logs(world, "--tail 1 --json").json(), json!({"lines": ["bye"]}));
    let (_logs, mut terminal) = world.command("tenure logs web --session a --tail 1").start_in_terminal();
    assert_eq!(terminal.expect("tenure: generation 1 ended at "), "bye\n");
    world.run("tenure logs nothing").exits(1).mentions("nothing");
}

fn the_cap_holds_and_the_cut_is_noted(world: &World) {
    let line = "x".repeat(999);
    serve(
        world,
        &format!(
            "echo ready; until [ -e go ]; do sleep 0.01; done; yes {line} | head -n 20000; echo last; exec fixture idle"
        ),
    );
    world.write("go", "");
    eventually("it has printed all", || logs(world, "--tail 2").stdout.starts_with("last\n"));
    assert!((4 * MIB..=8 * MIB + 100).contains(&bytes_on_disk(world)));
    assert!(logs(world, "").stdout.starts_with("tenure: earlier output was cut"));
}

fn a_service_that_prints_without_end_can_be_stopped(world: &World) {
    world.run("tenure serve web --session a --ready none -- timeout $FOREVER yes").exits(0);
    eventually("output has been cut", || log_folder(world).join("log.cut").exists());
    world.run("tenure stop web --session a").exits(0);
    assert!(bytes_on_disk(world) <= 8 * MIB + 100);
}

fn following_goes_through_restarts_until_the_end(world: &World) {
    serve(world, "trap 'echo bye; exit' TERM; echo life $TENURE_GENERATION; fixture idle & wait");
    let mut follower = world.command("tenure logs web --session a --follow").start();
    assert_eq!(follower.expect("life"), "1");
    world.run("tenure restart web --session a").exits(0);
    assert_eq!(follower.expect("life"), "2");
    world.run("tenure stop web --session a").exits(0);
    assert_eq!(follower.finish().exits(0).count("bye"), 2);
}

fn a_follower_that_falls_behind_gets_all_that_is_kept(world: &World) {
    let flood = |mib: usize| format!("yes {} | head -n {}", "x".repeat(1023), mib * 1024);
    let wait = "echo ready; until [ -e go ]; do sleep 0.01; done";
    serve(world, &format!("{wait}; {}; echo middle; {}", flood(6), flood(3)));
    let mut follower = world.command("tenure logs web --session a --follow").start();
    follower.expect("ready");
    follower.process.freeze();
    world.write("go", "");
    world.run("tenure wait web --session a").exits(0);
    follower.signal(Signal::CONT);
    assert_eq!(follower.finish().exits(0).count("middle"), 1);
}

fn following_ends_when_the_reader_leaves(world: &World) {
    serve(world, "exec fixture idle");
    world.sh("tenure logs web --session a --follow | grep -q ready").run().exits(0).is_quiet();
}

/// The socket that systemd gives a service as its stdout is like this, and so always polls as readable.
fn following_goes_on_into_a_socket_that_is_half_closed(world: &World) {
    serve(world, "echo ready $TENURE_GENERATION; exec fixture idle >/dev/null");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let line = format!("exec tenure logs web --session a --follow >/dev/tcp/127.0.0.1/{port}");
    let follower = world.command("bash -c").arg(line).start();
    let (socket, _) = listener.accept().unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "ready 1"));
    world.run("tenure restart web --session a").exits(0);
    world.run("tenure stop web --session a").exits(0);
    follower.finish().exits(0);
    assert!(lines.any(|line| line == "ready 2"));
}

/// The ballast is larger than what the pipe may still hold when the server has printed all, which is 1 MiB.
fn a_full_disk_does_not_stop_a_service(world: &World) {
    world.write(
        "server",
        "head -c 4000000 /dev/zero; touch printed; until [ -e go ]; do sleep 0.01; done; echo; echo after",
    );
    let script = r#"
        export TENURE_HOME=$PWD/small/state
        head -c 1400000 /dev/zero >small/ballast
        tenure serve web --ready none -- sh server || exit
        until [ -e printed ]; do sleep 0.01; done
        rm small/ballast; touch go
        tenure wait web >/dev/null && tenure logs web | grep -a -e '^after' -e 'could not be written'"#;
    std::fs::create_dir(world.path("small")).unwrap();
    let output = world.command("fixture with tmpfs=small:3m --").sh(script).run();
    assert!(output.exits(0).stdout.contains("could not be written") && output.stdout.contains("after"));
}
