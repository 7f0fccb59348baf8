//! The `systemd` and `docker` back ends, which are put under faults only in the guest of `scripts/check-guest`.
//!
//! A manager or an engine is outside any PID namespace that a test makes, and from inside one the judge could not see a
//! container's processes. So here a stage has none. It is a subreaper instead, and has the machine to itself.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use rustix::process::geteuid;

use super::scenarios::{self, Control, Scenario, expect_leased, expect_success, is_noted, start_service};
use super::stage::Stage;
use super::{table, work};
use crate::support::{Backend, Value, text};

pub const DOCKER: Backend = Backend { name: "docker", needs: &[], outlives_the_pair: true };

/// The others call `tenure` from inside the workload, or keep a program, and a container allows neither.
pub const IN_CONTAINERS: [&str; 9] =
    ["task", "retry", "stop", "serve", "renewal", "restart", "expiry", "release", "sweep"];

pub const SCENARIOS: &[(&str, Scenario)] = &[("container_exec", exec)];

pub const BROKEN_SYSTEMD: &[Control] =
    &[("scope_left", scope_left, &["the unit tenure-left.scope is left", "the cgroup tenure-left.scope is left"])];
pub const BROKEN_DOCKER: &[Control] =
    &[("container_left", container_left, &["says clean falsely", "the container /left is left"])];

/// `scripts/guest-checks/docker-faults` makes it. It has only the libraries that this executable needs.
const IMAGE: &str = "faults";
const WORKLOAD_LABEL: &str = "tenure.workload";

pub fn is_here() -> bool {
    rustix::system::uname().nodename() == c"guest" && Path::new("/payload/run").exists()
}

fn is_on(backend: Backend) -> bool {
    env::var("TENURE_DEFAULT_BACKEND").is_ok_and(|name| name == backend.name)
}

pub fn has_containers() -> bool {
    is_on(DOCKER)
}

/// Moves the `WORK` of a line into a container, which has the stage's folder and so the diary.
pub fn in_container(line: &str) -> String {
    if line.starts_with("tenure exec ") {
        return line.into();
    }
    let mounts = format!("--mount {}:/bin/fixture --mount .:/stage:rw", env::current_exe().unwrap().display());
    let options = format!("--image {IMAGE} {mounts} --workdir /stage --network host --env TENURE_TEST_PATIENCE");
    line.replace(" -- WORK ", &format!(" {options} -- WORK "))
}

fn ask_engine(request: &str, body: &str) -> Value {
    let mut engine = UnixStream::connect("/var/run/docker.sock").unwrap();
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    write!(engine, "{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").unwrap();
    let mut answer = String::new();
    engine.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 2"), "{answer}");
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
}

/// All that the engine has, in any state.
fn containers() -> Vec<Value> {
    if !has_containers() {
        return Vec::new();
    }
    serde_json::from_value(ask_engine("GET /containers/json?all=1", "")).unwrap()
}

pub fn has_container_of(workload: &Value) -> bool {
    containers().iter().any(|container| container["Labels"][WORKLOAD_LABEL] == *workload)
}

fn manager_flag() -> &'static str {
    if geteuid().is_root() { "--system" } else { "--user" }
}

fn runtime_folder() -> String {
    format!("/run/user/{}", geteuid().as_raw())
}

/// Every container, and every unit of Tenure's with its cgroup. It is empty on the other back ends.
pub fn inventory() -> BTreeSet<String> {
    let mut found: BTreeSet<_> = containers().iter().map(|it| format!("container {}", text(&it["Names"][0]))).collect();
    if is_on(Backend::SYSTEMD) {
        let mut list = Command::new("systemctl");
        list.args([manager_flag(), "list-units", "--all", "--plain", "--no-legend", "tenure-*"]);
        let listed = list.env("XDG_RUNTIME_DIR", runtime_folder()).output().unwrap();
        assert!(listed.status.success(), "{listed:?}");
        for line in String::from_utf8_lossy(&listed.stdout).lines() {
            found.extend(line.split_whitespace().next().map(|unit| format!("unit {unit}")));
        }
        let user = geteuid().as_raw();
        let manager =
            if user == 0 { String::new() } else { format!("user.slice/user-{user}.slice/user@{user}.service") };
        for entry in fs::read_dir(format!("/sys/fs/cgroup/{manager}/agent.slice")).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                found.insert(format!("cgroup {}", entry.file_name().display()));
            }
        }
    }
    found
}

/// A task runs in a service's container.
fn exec(stage: &Stage) {
    start_service(stage, "web");
    stage.arm();
    let code = stage.run("tenure exec web -- WORK task litter");
    expect_success(stage, code);
    if code == Some(0) {
        scenarios::judge_task(stage, code);
    }
    // No process outside the container can wait for the tree, so after a fault it may end a moment later.
    stage.until("the task has ended in the container", || table::tagged("task").is_empty());
    if is_noted("ran task") {
        expect_leased(stage, "web");
    }
}

fn scope_left(stage: &Stage) {
    let run = format!("env XDG_RUNTIME_DIR={} systemd-run {}", runtime_folder(), manager_flag());
    stage.start_until_up(&format!("{run} --scope --slice agent --unit tenure-left -- WORK left stay"), "left");
}

/// Tenure removes only the container that it has made, so one more with the workload's label stays.
fn container_left(stage: &Stage) {
    stage.start_until_up("tenure run --name job -- WORK task stay", "task");
    let started = work::noted("ran task").remove(0);
    let workload = started.split('/').next().unwrap();
    let container = serde_json::json!({"Image": IMAGE, "Cmd": ["none"], "Labels": {WORKLOAD_LABEL: workload}});
    ask_engine("POST /containers/create?name=left", &container.to_string());
    stage.run("tenure stop job");
}
