//! The library in unusual programs. The host is `fixture odd-host`.

use std::fs;

use crate::fixture::odd_host::STARTS;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_host_with_closed_streams_starts_once,
        a_finished_handle_raises_no_sigpipe,
        current_dir_takes_the_defaults_of_that_folder,
        current_dir_leaves_the_defaults_of_the_hosts_folder,
    ]);
    suite.add(tests![the_guards_do_not_get_the_builders_variables].needs(Need::Linux));
    suite.add(tests![a_host_with_a_file_capability_starts_once].by(User::Root).needs(Need::FileCapabilities));
    let with_cc = |tests: Tests| tests.needs(Need::SharedLibraries).needs(Need::Program("cc"));
    suite.add(with_cc(tests![ld_preload_is_the_commands_alone]));
    let linked = tests![env_clear_works_in_a_host_that_needs_ld_library_path, a_library_may_start_a_thread_before_main];
    suite.add(with_cc(linked).needs(Need::Program("patchelf")));
}

fn host<'a>(world: &'a World, line: &str) -> Launch<'a> {
    world.write("starts", "");
    world.command(line).env(STARTS, world.path("starts"))
}

/// Runs the host to its end, and returns the outcome of its workload, or `error: …`.
#[track_caller]
fn result_of(world: &World, host: Launch<'_>) -> String {
    let finished = host.run();
    assert_eq!(world.read("starts").lines().count(), 1, "how often the host's `main` ran");
    finished.exits(0);
    world.read("result")
}

#[track_caller]
fn assert_one_run_or_an_error(world: &World, result: &str) {
    if result.starts_with("error: ") {
        assert_eq!(world.read("runs"), "", "the command ran, and the host was told {result:?}");
    } else {
        assert_eq!((result, world.read("runs").as_str()), ("succeeded", "ran\n"));
    }
}

fn a_host_with_closed_streams_starts_once(world: &World) {
    for descriptors in ["0", "1", "2", "0 1 2"] {
        world.write("runs", "");
        let result = result_of(world, host(world, &format!("fixture odd-host close {descriptors}")));
        assert_one_run_or_an_error(world, &result);
    }
}

/// The capability changes nothing for root, so the host runs as `nobody`.
fn a_host_with_a_file_capability_starts_once(world: &World) {
    world.write("runs", "");
    let host = host(world, "setpriv --reuid 65534 --regid 65534 --clear-groups ./fixture odd-host plain");
    let prepare =
        r#"chown 65534 .. . runs starts && cp "$(command -v fixture)" . && setcap cap_net_bind_service+p fixture"#;
    world.sh(prepare).run().exits(0);
    assert_one_run_or_an_error(world, &result_of(world, host));
}

fn a_finished_handle_raises_no_sigpipe(world: &World) {
    for (action, result) in [("drop", "nothing"), ("stop", "succeeded"), ("request-stop", "succeeded")] {
        assert_eq!(result_of(world, host(world, &format!("fixture odd-host finished {action}"))), result);
    }
}

fn build_library(world: &World, source: &str) {
    world.write("tiny.c", source);
    world.run("cc -shared -fPIC -pthread -o libtiny.so tiny.c").exits(0);
}

/// A copy of the host that can't start without the library, which only `LD_LIBRARY_PATH` leads to.
fn linked_host<'a>(world: &'a World, source: &str, scenario: &str) -> Launch<'a> {
    build_library(world, source);
    world.sh(r#"cp "$(command -v fixture)" . && patchelf --add-needed libtiny.so fixture"#).run().exits(0);
    world.run("env ./fixture idle").exits(127);
    host(world, &format!("env ./fixture odd-host {scenario}")).env("LD_LIBRARY_PATH", world.path(""))
}

fn env_clear_works_in_a_host_that_needs_ld_library_path(world: &World) {
    assert_eq!(result_of(world, linked_host(world, "int tiny;", "env-clear")), "succeeded");
    let environment = world.read("environment");
    assert!(environment.contains("OWN=the command's\n"), "{environment}");
    for line in environment.lines() {
        assert!(line.starts_with("OWN=") || line.starts_with("TENURE_"), "the command got {line}");
    }
}

const STARTS_A_THREAD: &str = r#"
#include <pthread.h>
#include <unistd.h>

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, 0, idle, 0);
}
"#;

fn a_library_may_start_a_thread_before_main(world: &World) {
    assert_eq!(result_of(world, linked_host(world, STARTS_A_THREAD, "plain")), "succeeded");
    assert_eq!(world.read("runs"), "ran\n");
}

const NOTES_WHO_LOADS_IT: &str = r#"
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>

__attribute__((constructor)) static void note(void) {
    FILE *file = fopen("loaded-by", "a");
    fprintf(file, "%s\n", program_invocation_short_name);
    fclose(file);
}
"#;

fn ld_preload_is_the_commands_alone(world: &World) {
    build_library(world, NOTES_WHO_LOADS_IT);
    assert_eq!(result_of(world, host(world, "fixture odd-host preload ./libtiny.so")), "succeeded");
    assert_eq!(world.read("loaded-by"), "sh\n");
}

fn the_guards_do_not_get_the_builders_variables(world: &World) {
    let host = host(world, "fixture odd-host variables").env("HIDDEN", "the host's");
    assert_eq!(result_of(world, host), "succeeded");
    let environment = world.read("environment");
    assert!(environment.contains("OWN=the command's\n") && !environment.contains("HIDDEN="), "{environment}");
    assert!(!world.read("keepers-environment").contains("OWN="), "the keeper got the command's variable");
}

fn current_dir_takes_the_defaults_of_that_folder(world: &World) {
    fs::create_dir(world.path("project")).unwrap();
    world.write("project/tenure.toml", "defaults.timeout = '10ms'");
    let line = "fixture odd-host in-folder project sleep $FOREVER";
    assert_eq!(result_of(world, host(world, line)), "timed_out");
}

fn current_dir_leaves_the_defaults_of_the_hosts_folder(world: &World) {
    fs::create_dir(world.path("../elsewhere")).unwrap();
    world.write("tenure.toml", "defaults.no_such_key = 1");
    assert!(result_of(world, host(world, "fixture odd-host in-folder . true")).contains("no_such_key"));
    assert_eq!(result_of(world, host(world, "fixture odd-host in-folder ../elsewhere true")), "succeeded");
}
