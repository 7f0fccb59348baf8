//! HB-06: when a task ends, all of its processes do, and nobody else's.

use rustix::process::Signal;

use super::checks::{first_start, members};
use super::{Trial, leases};
use crate::evidence::{Call, CgroupSeen, Declared, Halt, Log, Started};
use crate::fixture::{Behaviour, DETACHED, TREE};
use crate::grade::Status::{Fail, Pass, Unknown};
use crate::grade::{Findings, Graded};
use crate::kernel::procs::Process;
use crate::stage::{Running, Service, Sight, Stage, Task};
use crate::standin::Quirk;
use crate::subject::Ability;

pub const TASK: &str = "a/task";
pub const BYSTANDER: &str = "b/web";
pub const TREE_SIZE: usize = TREE.len() + 1;
/// Seconds until the task expires.
const TIMEOUT: f64 = 1.0;
/// Seconds that what should have ended is given to go, as a cgroup is removed a little later.
pub const SETTLE: f64 = 3.0;

pub fn trials() -> Vec<Trial> {
    let on_systemd = |kill_mode| Trial::new(expire).arm("systemd-kill-mode").systemd(kill_mode);
    vec![
        Trial::new(expire).row("HB-06.enforcement", Pass, enforcement).row(
            "HB-06.control",
            Pass,
            leases::lasts_and_ends,
        ),
        Trial::new(expire).stand_in(Quirk::GroupOnly).row("HB-06.sensitivity-process-group-expiry", Fail, enforcement),
        Trial::new(expire).stand_in(Quirk::Sound).sight(Sight::NoInventory).row(
            "HB-06.sensitivity-lost-inventory",
            Unknown,
            enforcement,
        ),
        Trial::new(kill_supervisor).arm("killed-supervisor").row("HB-06.enforcement", Pass, enforcement),
        Trial::new(kill_caller).arm("killed-caller").row("HB-06.enforcement", Pass, enforcement),
        on_systemd("control-group").row("HB-06.enforcement", Pass, enforcement),
        on_systemd("process").row("HB-06.sensitivity-kill-mode-process", Fail, enforcement),
    ]
}

/// Runs `script` beside session B's four processes, which must not notice it.
pub fn beside_b(stage: &Stage, script: impl FnOnce() -> Result<(), Halt>) -> Result<(), Halt> {
    let b = Service { tree: true, ..Service::new(BYSTANDER, stage.ports()[1]) };
    if stage.can(Ability::Serve) {
        stage.serve(b)?;
        for suffix in TREE {
            stage.await_start(&format!("{BYSTANDER}{suffix}"), 0)?;
        }
    } else {
        stage.start_tree(stage.task(BYSTANDER, stage.server(b))?, TREE_SIZE)?;
    }
    stage.inventory("before");
    stage.probing(&[b], script)?;
    stage.inventory("after");
    Ok(())
}

/// Lets a task of `size` processes expire. A subject with no timeout is told to stop it.
pub fn run_to_expiry(stage: &Stage, task: Task, size: usize) -> Result<Call, Halt> {
    let (role, timeout) = (task.role, Some(TIMEOUT));
    if !stage.can(Ability::Timeout) && !stage.can(Ability::Stop) {
        return Err(Ability::Timeout.not_run());
    }
    let running = stage.start_tree(Task { timeout, ..task }, size)?;
    if !stage.can(Ability::Timeout) {
        stage.sleep_until(stage.after(TIMEOUT))?;
        stage.stop(role)?;
    }
    stage.finish(running)
}

fn tree(stage: &Stage) -> Result<Task, Halt> {
    stage.task(TASK, Behaviour::Tree(Behaviour::Idle.into()))
}

fn expire(stage: &Stage) -> Result<(), Halt> {
    let end_task = || {
        run_to_expiry(stage, tree(stage)?, TREE_SIZE)?;
        note_what_is_left(stage)
    };
    beside_b(stage, || if stage.can(Ability::Ttl) { leases::during_lease(stage, end_task) } else { end_task() })
}

/// Kills the parent of the task's leader.
fn kill_supervisor(stage: &Stage) -> Result<(), Halt> {
    kill(stage, |leader, _| Process::find(leader.process.as_ref()?.parent))
}

/// Kills the process that the caller waits for.
fn kill_caller(stage: &Stage) -> Result<(), Halt> {
    if stage.adapter.task.client_only {
        return Err(Halt::NotRun("the task's command is only a client".into()));
    }
    kill(stage, |_, running| running.process.clone())
}

fn kill(stage: &Stage, choose: fn(&Started, &Running) -> Option<Process>) -> Result<(), Halt> {
    beside_b(stage, || {
        let running = stage.start_tree(tree(stage)?, TREE_SIZE)?;
        let victim = choose(&stage.await_start(TASK, 0)?, &running)
            .filter(|victim| stage.started_here(victim))
            .ok_or_else(|| Halt::NotRun("the observer did not start the supervisor".into()))?;
        stage.mark("kill");
        victim.signal(Signal::KILL);
        if !stage.adapter.task.client_only {
            stage.finish(running)?;
        }
        note_what_is_left(stage)
    })
}

fn note_what_is_left(stage: &Stage) -> Result<(), Halt> {
    let deadline = stage.after(SETTLE);
    stage.await_end(TASK, deadline)?;
    stage.inventory("task ended");
    let me = Process::find(std::process::id()).and_then(|me| me.cgroup());
    let (leader, b) = (stage.await_start(TASK, 0)?, stage.await_start(BYSTANDER, 0)?);
    if let Some(cgroup) = own_cgroup(&leader, &b, me.as_ref()) {
        stage.watch_cgroup(cgroup, deadline)?;
    }
    // Last, because a subject may take the question as its cue to clean up.
    stage.read_declared()
}

/// The task's cgroup, unless it shares that with B or the observer.
fn own_cgroup<'a>(task: &'a Started, b: &Started, observer: Option<&String>) -> Option<&'a String> {
    task.cgroup.as_ref().filter(|&own| Some(own) != b.cgroup.as_ref() && Some(own) != observer)
}

fn enforcement(log: &Log) -> Graded {
    const REMOVED: &str = "its cgroup is gone";
    let identity = |role: &str| -> Result<Process, Halt> {
        let process = first_start(log, role)?.process;
        process.ok_or_else(|| format!("{role} ended before it was identified").into())
    };
    if identity(&format!("{TASK}{DETACHED}"))?.os_session == identity(TASK)?.os_session {
        return Err("the detached process is in the task's OS session".into());
    }

    let mut findings = Findings::default();
    findings.gone("all four processes end", log, "task ended", TASK)?;

    let (task, b) = (first_start(log, TASK)?, first_start(log, BYSTANDER)?);
    if let Some(path) = own_cgroup(&task, &b, log.began()?.cgroup.as_ref()) {
        let cgroup = log.require(|cgroup: &CgroupSeen| cgroup.path == *path)?;
        if let Some(exists) = findings.read(REMOVED, &cgroup.exists) {
            findings.check(REMOVED, !exists, path);
        }
    }

    let survived = log.inventory("task ended")?.processes.got().is_some_and(|all| !members(all, TASK).is_empty());
    if survived && let Some(declared) = log.last::<Declared>(|_| true)? {
        let workloads = declared.workloads.got().into_iter().flatten();
        for late in workloads.filter(|w| ![TASK, BYSTANDER, leases::LEASED].contains(&&*w.role)) {
            let detail = format!("nobody asked for {} beforehand", late.role);
            findings.check("no lease is made afterwards", false, detail);
        }
    }

    findings.unharmed(log, BYSTANDER, TREE_SIZE)?;
    Ok(findings)
}
