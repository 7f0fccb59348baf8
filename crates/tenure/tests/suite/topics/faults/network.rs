//! The steps of a private network's life, on the machine of [`host`]. All commands are in one worktree.

use std::fs;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, kill_process};

use super::case::Part;
use super::scenarios::{Control, Scenario, expect_success, is_noted, judge_task};
use super::stage::Stage;
use super::{host, table, work};

pub const SCENARIOS: &[(&str, Scenario)] = &[
    ("network_start", |stage| start(stage, "")),
    ("network_best_effort", |stage| start(stage, "--best-effort")),
    ("network_join", join),
    ("network_recovery", recovery),
    ("network_end", end),
];

pub const BROKEN: &[Control] = &[
    ("network_pretended", pretended, &["says private falsely"]),
    ("network_divided", divided, &["are in two networks"]),
    ("network_littered", littered, &["pasta is left"]),
];

/// The command that keeps the network in being.
struct First {
    front: i32,
    /// Whether the network must go on sharing the host's port.
    shares: bool,
}

impl First {
    /// Returns when its command is up, or will never be.
    fn start(stage: &Stage, flags: &str) -> Self {
        let front = stage.start(&format!("tenure run --private-ports {flags} -- WORK task stay"));
        stage.until("the first command is up", || is_noted("up task") || stage.has_ended(front));
        Self { front, shares: flags.contains("--share-port") }
    }

    /// The PID of its command, while that runs in a private network and has its front.
    fn inside(&self, stage: &Stage) -> Option<i32> {
        let is_inside = namespace_of("task").is_some_and(|it| it != host::own_namespace());
        let command = table::tagged("task").pop()?;
        (is_inside && !stage.has_ended(self.front)).then_some(command.pid)
    }

    fn end(self, stage: &Stage) {
        if is_noted("up task") {
            for command in table::tagged("task") {
                let _ = kill_process(Pid::from_raw(command.pid).unwrap(), Signal::USR1);
            }
        }
        let code = stage.finish(self.front);
        expect_success(stage, code);
        judge_task(stage, code);
        expect_ended(stage);
    }
}

fn share() -> String {
    format!("--share-port {}", host::PORT)
}

/// The network namespace of the latest command with this tag.
pub fn namespace_of(tag: &str) -> Option<String> {
    work::noted(&format!("namespace {tag}")).pop()
}

/// The first command of a network starts the holder's service, the helper and pasta.
fn start(stage: &Stage, flags: &str) {
    stage.arm();
    let first = First::start(stage, &format!("{} {flags}", share()));
    stage.disarm();
    if flags.is_empty() || stage.fault().is_none() {
        expect_not_on_host(stage, "task");
    }
    expect_whole(stage, &first);
    first.end(stage);
}

/// A second command enters, has a port shared, and connects through it.
fn join(stage: &Stage) {
    let mut first = First::start(stage, "");
    stage.arm();
    let code = stage.run(&format!("tenure run --private-ports {} -- WORK second reach", share()));
    stage.disarm();
    expect_success(stage, code);
    expect_beside(stage, &first, "second");
    if stage.fault().is_none() && !is_noted("shared second") {
        stage.complain("a shared port leads nowhere without a fault");
    }
    first.shares = is_noted("ran second");
    expect_running(stage, &first);
    expect_whole(stage, &first);
    first.end(stage);
}

/// pasta is killed, and then the holder. The fault hits those who replace them.
fn recovery(stage: &Stage) {
    let first = First::start(stage, &share());
    let command = first.inside(stage).expect("a command inside");
    stage.arm();
    for part in [Part::Pasta, Part::Holder] {
        // A case has one fault, so no other part is killed after it.
        if stage.fault().is_none()
            && let Some(victim) = table::part(part)
        {
            table::kill(victim.pid);
            stage.until("the part is dead", || table::part(part).is_none_or(|it| it.pid != victim.pid));
            stage.until("the part is replaced", || is_served(command) || stage.fault().is_some());
        }
    }
    // A fault that lasts has to meet the rest of the holder's start.
    stage.until("the network is served or given up", || is_served(command) || !is_held(stage));
    stage.disarm();
    expect_running(stage, &first);
    expect_whole(stage, &first);
    first.end(stage);
}

/// The last workload ends.
fn end(stage: &Stage) {
    let first = First::start(stage, &share());
    stage.arm();
    first.end(stage);
}

/// Whether the network of this command has all of its parts.
fn is_served(command: i32) -> bool {
    let has_way_out = || table::part(Part::Pasta).is_some() && host::has_route(command);
    table::part(Part::Holder).is_some()
        && table::part(Part::Helper).is_some()
        && (!host::has_route(1) || has_way_out())
        && knock()
}

/// Whether the network's service still has a guard. The only others are the neighbour's and the first command's.
fn is_held(stage: &Stage) -> bool {
    let command = table::tagged("task").pop();
    let keeper = command.and_then(|command| table::row(command.parent));
    let is_firsts = |pid: i32| keeper.as_ref().is_some_and(|keeper| [keeper.pid, keeper.parent].contains(&pid));
    let is_guard = |row: &table::Row| ["tenure", "tenure-keeper"].contains(&&*row.name) && row.state != 'Z';
    let is_networks =
        |row: &table::Row| !stage.neighbours.contains(&row.pid) && !is_firsts(row.pid) && !is_firsts(row.parent);
    table::rows().iter().any(|row| is_guard(row) && is_networks(row))
}

/// What the holders and pasta have said.
pub fn logs() -> impl Iterator<Item = String> {
    let services = fs::read_dir("state/sessions/@shared/services").into_iter().flatten().flatten();
    services.filter_map(|service| fs::read_to_string(service.path().join("log")).ok())
}

/// Connects to the holder and leaves at once. Returns whether one listens.
fn knock() -> bool {
    for folder in fs::read_dir("state/networks").into_iter().flatten().flatten() {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap();
        if net::connect(&socket, &SocketAddrUnix::new(folder.path().join("socket")).unwrap()).is_ok() {
            return true;
        }
    }
    false
}

fn expect_not_on_host(stage: &Stage, tag: &str) {
    if namespace_of(tag) == Some(host::own_namespace()) {
        stage.complain("a command that must have private ports ran on the host");
    }
}

/// The first command began before the other. So if it is still alive, the two were alive at once.
fn expect_beside(stage: &Stage, first: &First, tag: &str) {
    expect_not_on_host(stage, tag);
    if first.inside(stage).is_some() && namespace_of(tag).is_some_and(|it| Some(it) != namespace_of("task")) {
        stage.complain("two commands of one worktree are in two networks");
        stage.give_up();
    }
}

/// No fault of the network or of another command may end a workload.
fn expect_running(stage: &Stage, first: &First) {
    if first.inside(stage).is_none() {
        stage.complain("the first command was ended");
    }
}

/// The network mends itself unless the fault hit one of its guards. Then the next command mends it.
fn expect_whole(stage: &Stage, first: &First) {
    let spared_the_guards = stage.fault().is_none() || stage.injector.state().hit_a_part;
    if spared_the_guards {
        stage.until("the network has mended itself", || first.inside(stage).is_none_or(is_served));
    }
    // A command may still meet a holder that is on its way out, so only a failure that stays counts.
    let mut tries = 0;
    stage.until("a further command joins, and reaches the shared port and the outside", || {
        tries += 1;
        let tag = format!("later-{tries}");
        let code = stage.run_unharmed(&format!("tenure run --private-ports -- WORK {tag} reach"));
        expect_beside(stage, first, &tag);
        let must_share = first.shares && first.inside(stage).is_some();
        code == Some(0)
            && (!must_share || is_noted(&format!("shared {tag}")))
            && (!host::has_route(1) || is_noted(&format!("outside {tag}")))
    });
}

/// The network ends by itself, before any sweep.
fn expect_ended(stage: &Stage) {
    let mut greeted = None;
    stage.until("the network has ended with its last workload", || {
        // A new holder waits 10 s for its first client, whom a fault may have taken. A knock saves that time.
        let holder = table::part(Part::Holder).map(|row| row.pid);
        if stage.fault().is_some() && holder != greeted && knock() {
            greeted = holder;
        }
        !stage.has_guards() && table::network_parts().is_empty()
    });
}

/// The caller is told that it has entered the network.
fn pretended(stage: &Stage) {
    stage.injector.state().sabotage = Some(("setns", 0));
    stage.arm();
    stage.run("tenure run --private-ports -- WORK task");
}

/// The second command is given the network of another worktree.
fn divided(stage: &Stage) {
    let first = First::start(stage, "");
    fs::create_dir_all("other/.git").unwrap();
    stage.run("env -C other tenure run --private-ports -- env -C .. WORK second");
    expect_beside(stage, &first, "second");
}

fn littered(stage: &Stage) {
    std::os::unix::fs::symlink("/bin/sh", "pasta").unwrap();
    fs::write("script", "kill -STOP $$").unwrap();
    stage.start("./pasta script");
}
