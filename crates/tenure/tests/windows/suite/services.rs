//! Sessions, services and leases.

use std::fs;

use serde_json::{Value, json};

use super::endings::press_ctrl_c;
use super::sys::{Job, Watched};
use super::world::{FIXTURE, PATIENCE, Remote, Said, World, server_at, until};

super::tests![
    a_service_is_served_restarted_and_stopped,
    a_service_that_ignores_ctrl_c_is_killed_after_its_grace,
    a_launcher_may_leave_its_server_behind,
    a_service_outlives_the_task_that_asked_for_it,
    a_service_outlives_a_task_that_is_terminated,
    a_session_takes_its_services_with_it,
    a_session_that_is_terminated_takes_its_services_with_it,
    a_lease_expires_unless_it_is_renewed,
    one_session_cannot_stop_anothers_service,
    callers_of_one_name_get_one_server,
    a_lease_in_a_foreign_job_is_said_not_to_last,
    a_lease_leaves_a_foreign_job_that_allows_it,
    up_starts_what_the_project_lists,
    a_worktrees_stack_is_tested_watched_and_ends_with_it,
    a_conversation_ends_with_its_client,
];

pub const SERVE_WEB: [&str; 6] = ["serve", "web", "--json", "--", FIXTURE, "server"];

pub fn url(record: &Value) -> &str {
    record["lease"]["url"].as_str().unwrap_or_else(|| panic!("{record}"))
}

/// The record that `serve` gave, and the server that answers at its URL.
pub fn served(said: Said) -> (Value, Watched) {
    let record = said.exits(0).json();
    let server = server_at(url(&record));
    (record, server)
}

fn a_service_is_served_restarted_and_stopped(world: &World) {
    let (first, old) = served(world.run(&SERVE_WEB));
    world.run(&["probe", "web"]).exits(0);
    let (second, new) = served(world.run(&["restart", "web", "--json"]));
    assert_eq!((old.status(), url(&second), &second["lease"]["generation"]), (Some(0), url(&first), &json!(2)));

    let follower = world.start(&["logs", "web", "--follow"]);
    let stopped = world.run(&["stop", "web", "--json"]).exits(0).json();
    assert_eq!(new.status(), Some(0), "it is asked with Ctrl-C, and exits by itself");
    assert_eq!([&stopped["outcome"], &stopped["cleanup"]["state"]], ["stopped", "clean"]);
    assert_eq!(follower.finish().exits(0).stdout.matches("farewell").count(), 2);
}

fn a_service_that_ignores_ctrl_c_is_killed_after_its_grace(world: &World) {
    world
        .run(&[
            "serve",
            "deaf",
            "--ready",
            "cmd:if not exist leader.pid exit 1",
            "--grace",
            "2s",
            "--",
            FIXTURE,
            "survivor",
        ])
        .exits(0);
    let service = world.watch("leader");
    let asked = std::time::Instant::now();
    world.run(&["stop", "deaf"]).exits(0);
    assert!(asked.elapsed().as_millis() >= 1900 && world.path("interrupted").exists());
    assert_eq!(service.status(), Some(137));
}

fn a_launcher_may_leave_its_server_behind(world: &World) {
    let (record, server) = served(world.run(&["serve", "web", "--json", "--", FIXTURE, "spawn", "server"]));
    let port = world.run(&["port", &record["lease"]["port"].to_string(), "--json"]).json();
    assert_eq!([&port["listeners"][0]["owner"], &port["listeners"][0]["pid"]], [&json!("mine"), &json!(server.pid)]);
    server.terminate();
    let ended = world.run(&["wait", "web", "--json"]).exits(1).json();
    assert_eq!([&ended[0]["outcome"], &ended[0]["exit"]["code"]], [&json!("failed"), &json!(99)]);
}

fn a_service_outlives_the_task_that_asked_for_it(world: &World) {
    let mut task = world.remote(&["run", "--", super::world::TENURE, "run"]);
    let (record, service) = served(task.tenure(&SERVE_WEB));
    let (unleased, _) = task.start_server();
    assert_eq!(task.leave(), 0);
    assert!(unleased.has_ended());
    let ended = world.last_record();
    assert_eq!([&ended["retained"][0]["id"], &ended["cleanup"]["state"]], [&record["id"], &json!("clean")]);
    assert!(super::world::http_get(url(&record)).ends_with(&service.pid.to_string()));
    world.run(&["session", "end"]).exits(0);
    assert!(service.has_ended());
}

fn a_service_outlives_a_task_that_is_terminated(world: &World) {
    let mut task = world.remote(&["run"]);
    let (_, service) = served(task.tenure(&SERVE_WEB));
    let mut interrupted = world.remote(&["run"]);
    let (_, other) = served(interrupted.tenure(&["serve", "other", "--json", "--", FIXTURE, "server"]));
    task.running.process.terminate();
    press_ctrl_c(world, &interrupted.process);
    assert!(task.process.ends_within(PATIENCE) && interrupted.running.process.ends_within(PATIENCE));
    ["web", "other"].into_iter().for_each(|name| drop(world.run(&["probe", name]).exits(0)));
    assert!(!service.has_ended() && !other.has_ended());
}

/// A session's command, and a service that a task of it has left.
fn session_with_service(world: &World) -> (Remote, Watched) {
    let mut session = world.remote(&["session", "run", "--session", "a"]);
    let (record, service) = served(session.tenure(&[&["run", "--", super::world::TENURE][..], &SERVE_WEB].concat()));
    assert_eq!(record["session"], "a");
    (session, service)
}

fn a_session_takes_its_services_with_it(world: &World) {
    let (mut session, service) = session_with_service(world);
    assert_eq!(session.leave(), 0);
    assert_eq!(service.status(), Some(0));
    let (owner, lease) = (world.last_record(), world.run(&["show", "web", "--session", "a", "--json"]).json());
    assert_eq!([&owner["cleanup"]["state"], &lease["outcome"]], ["clean", "stopped"], "{owner}");
    assert_eq!(owner["cleanup"]["ended"], json!([]));
}

fn a_session_that_is_terminated_takes_its_services_with_it(world: &World) {
    let (session, service) = session_with_service(world);
    session.running.process.terminate();
    assert!(service.ends_within(PATIENCE));
}

fn a_lease_expires_unless_it_is_renewed(world: &World) {
    let (_, service) = served(world.run(&SERVE_WEB));
    let (_, other) = served(world.run(&["serve", "other", "--json", "--", FIXTURE, "server"]));
    world.run(&["renew", "web", "--ttl", "500ms"]).exits(0);
    assert!(service.ends_within(PATIENCE) && !other.has_ended());
    assert_eq!(world.run(&["wait", "web", "--json"]).json()[0]["outcome"], "expired");
}

fn one_session_cannot_stop_anothers_service(world: &World) {
    let (_a, service) = session_with_service(world);
    let mut b = world.remote(&["session", "run", "--session", "b"]);
    b.tenure(&["stop", "web", "--session", "a"]).exits(3);
    b.tenure(&["session", "end", "a"]).exits(3);
    assert_eq!(b.leave(), 0);
    assert!(!service.has_ended());
    world.run(&["stop", "web", "--session", "a"]).exits(0);
    assert!(service.has_ended());
}

fn callers_of_one_name_get_one_server(world: &World) {
    let callers = ["a", "a", "a", "b"].map(|session| world.start(&[&["--session", session][..], &SERVE_WEB].concat()));
    let [a, second, third, b] = callers.map(|caller| caller.finish().exits(0).json());
    assert_eq!([&second["id"], &third["id"]], [&a["id"]; 2]);
    assert_ne!(server_at(url(&a)).pid, server_at(url(&b)).pid);
}

fn serve_from(world: &World, job: &Job) -> (String, Watched) {
    let mut sandboxed = Remote::start(world.fixture(&["remote"]));
    job.add(&sandboxed.process);
    let said = sandboxed.tenure(&SERVE_WEB);
    (said.stderr.clone(), served(said).1)
}

fn a_lease_in_a_foreign_job_is_said_not_to_last(world: &World) {
    let sandbox = Job::new(false);
    let (warning, service) = serve_from(world, &sandbox);
    assert!(warning.contains("can't last") && warning.contains("outside the sandbox"), "{warning}");
    drop(sandbox);
    assert!(service.ends_within(PATIENCE));
}

fn a_lease_leaves_a_foreign_job_that_allows_it(world: &World) {
    let sandbox = Job::new(true);
    let (_, service) = serve_from(world, &sandbox);
    assert!(!sandbox.holds(&service));
    drop(sandbox);
    world.run(&["probe", "web"]).exits(0);
}

fn up_starts_what_the_project_lists(world: &World) {
    let fixture = std::env::current_exe().unwrap();
    let project = format!(
        "[services.step]\ncommand = 'echo \"one two\"&& echo>stepped'\noneshot = true\n\
         [services.web]\ncommand = '\"{}\" fixture server %WHERE%'\nneeds = ['step']\nready = 'http:/'\n\
         env = {{ WHERE = '{{port}}' }}\ngrace = '500ms'\n",
        fixture.display()
    );
    fs::write(world.path("tenure.toml"), project).unwrap();
    let server = server_at(url(&world.run(&["up", "--json"]).exits(0).json()[1]));
    assert!(world.path("stepped").exists());
    assert!(world.run(&["logs", "step"]).stdout.contains("\"one two\""));
    world.run(&["down"]).exits(0);
    assert!(server.has_ended());
}

fn a_worktrees_stack_is_tested_watched_and_ends_with_it(world: &World) {
    let project = format!(
        "scope = 'worktree'\n[services.web]\ncommand = ['{}', 'fixture', 'server']\nhealth = 'http:/'\n\
         sources = 'code'\nwatch = true\ngrace = '500ms'\n",
        std::env::current_exe().unwrap().display()
    );
    for (name, text) in [("tenure.toml", &project[..]), ("code", "one"), (".git", "")] {
        fs::write(world.path(name), text).unwrap();
    }
    let first = server_at(url(&world.run(&["up", "--json"]).exits(0).json()[0]));
    fs::write(world.path("code"), "two").unwrap();
    assert!(first.ends_within(PATIENCE));
    let second = until("the next generation is healthy", || {
        let record = world.run(&["show", "web", "--json"]).json();
        (record["lease"]["generation"] == 2 && record["lease"]["health"] == "healthy").then(|| server_at(url(&record)))
    });
    assert!(world.run(&["logs"]).stdout.contains("web | tenure: generation 1 ended"));
    fs::remove_file(world.path(".git")).unwrap();
    assert!(second.ends_within(PATIENCE));
    world.run(&["stop", "proxy", "--session", "@shared"]).exits(0);
}

fn a_conversation_ends_with_its_client(world: &World) {
    let event = json!({"hook_event_name": "SessionStart", "session_id": "one", "source": "startup"});
    fs::write(world.path("event"), event.to_string()).unwrap();
    let mut client = world.fixture(&["client"]);
    let _client = super::world::Running::start(client.stdin(fs::File::open(world.path("event")).unwrap()));
    let client = world.watch("client");
    let (_, service) = served(world.run(&[&["--session", "claude@one"][..], &SERVE_WEB].concat()));
    client.terminate();
    assert!(service.ends_within(PATIENCE));
    until("its record", || (world.last_record()["outcome"] == "stopped").then_some(()));
}
