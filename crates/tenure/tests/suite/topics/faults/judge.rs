//! What must hold whatever the fault. The evidence is `/proc`, the cgroups and the diary of [`work`].

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{env, fs};

use super::case::Fault;
use super::stage::Stage;
use super::{guest, host, network, table, work};
use crate::support::{Value, millis};

/// The test's own cgroup, if it has one.
pub const CGROUP_VARIABLE: &str = "STAGE_CGROUP";

/// The tag of a test that runs under `with --fresh` starts like this.
pub const DEMANDS_FRESH: &str = "strict";

fn tag_of(record: &Value) -> Option<&str> {
    table::tag_in(record["command"].as_array()?.iter().filter_map(Value::as_str))
}

/// What the record says that is not so at this moment.
pub fn false_claims(record: &Value) -> Vec<String> {
    let is_network = record["name"].as_str().is_some_and(|name| name.starts_with("network-"));
    if is_network && record["cleanup"]["state"] == "clean" && !table::network_parts().is_empty() {
        return vec!["the record of the network says clean falsely".into()];
    }
    let Some(tag) = tag_of(record) else { return Vec::new() };
    let ran_on_host = network::namespace_of(tag) == Some(host::own_namespace());
    let noted = |verb: &str| !work::noted(&format!("{verb} {tag}")).is_empty();
    // A start that has failed may be followed by another workload with the same tag.
    let has_run =
        work::noted(&format!("ran {tag}")).iter().any(|start| start.split('/').next() == record["id"].as_str());
    let is_left = || !table::tagged(tag).is_empty() || guest::has_container_of(&record["id"]);
    let (attribution, answer) = (&record["attribution"][0], work::noted(&format!("asked {tag}")));
    // Without `--fresh`, a verdict says which server has answered, and nothing of its code.
    let is_unacceptable = answer == [work::SILENT] || (answer == [work::STALE] && tag.starts_with(DEMANDS_FRESH));
    let claims = [
        ("clean", record["cleanup"]["state"] == "clean" && is_left()),
        ("fresh", attribution["fresh"] == true && answer == [work::STALE]),
        ("accepted", attribution["verdict"] == "accepted" && is_unacceptable),
        ("succeeded", record["outcome"] == "succeeded" && !noted("finished")),
        ("not_started", record["outcome"] == "not_started" && has_run),
        ("private", record["containment"]["private_ports"] == true && ran_on_host),
    ];
    let untrue = claims.into_iter().filter(|(_, is_false)| *is_false);
    untrue.map(|(claim, _)| format!("the record of {tag} says {claim} falsely")).collect()
}

impl Stage {
    /// Whether the guarantees allow a leftover: nothing finds an orphan when there is no guard and no cgroup.
    pub fn may_leave_orphans(&self) -> bool {
        let abandoned = self.injector.state().abandoned;
        abandoned && env::var("TENURE_DEFAULT_BACKEND").unwrap() == "subreaper"
    }

    /// A process that can open nothing can't read `/proc` either.
    pub fn is_blinded(&self) -> bool {
        self.fault() == Some(Fault::KeepFailing(libc::EMFILE))
    }

    pub fn expect_gone(&self, tag: &str, when: &str) {
        if !table::tagged(tag).is_empty() {
            self.complain(format!("a process is left {when}"));
        }
    }

    /// The workloads of the scenario, which is all but the neighbour.
    fn own_workloads(&self) -> usize {
        let live = self.json("tenure ps --all --json");
        let (other, own): (Vec<_>, _) = live.as_array().into_iter().flatten().partition(|it| it["session"] == "other");
        if other.len() != 1 || other[0]["outcome"] != "running" {
            self.complain("a bystander's task is no longer listed as running");
        }
        own.len()
    }

    pub fn has_guards(&self) -> bool {
        table::rows().iter().any(|row| table::is_tenure(&row.name) && !self.neighbours.contains(&row.pid))
    }
}

/// Ends the scenario's session, sweeps, and looks at all that remains.
pub fn aftermath(stage: &Stage) {
    if stage.has_guards() {
        // It exits 2 if it meets a workload whose cleanup can't be proven.
        if !matches!(stage.run_unharmed("tenure session end"), Some(0 | 2)) {
            stage.complain("the session can't be ended afterwards");
        }
        stage.until("the guards have gone", || !stage.has_guards());
    }
    let before_sweep = stage.transcript().len();
    let has_said = |words| stage.transcript()[before_sweep..].contains(words);
    match stage.run_unharmed("tenure sweep --json") {
        Some(0) => {}
        // Nobody can know whether a relay that is gone had sent its request. Leftovers are still looked for below.
        Some(2) if stage.fault().is_some() && has_said("the engine may still be making it") => {}
        _ => stage.complain("`tenure sweep --json` fails afterwards"),
    }
    if stage.own_workloads() > 0 {
        stage.complain("a workload is still listed after a sweep");
    }
    let has_admitted_a_leak = check_records(stage);
    if !(stage.is_blinded() && has_admitted_a_leak) {
        check_leftovers(stage);
    }
    // These die with their parents, so not even the loss of both guards excuses one.
    for part in table::network_parts() {
        stage.complain(format!("{} is left after a sweep", part.name));
    }
    check_bystanders(stage);
    for (kind, mut starts) in [("attempt", work::noted("ran")), ("generation", work::noted("generation"))] {
        starts.iter_mut().for_each(|line| *line = line.split(' ').take(2).collect());
        if starts.iter().collect::<HashSet<_>>().len() < starts.len() {
            stage.complain(format!("the command ran twice as one {kind}"));
        }
    }
    for tag in work::noted("twice") {
        stage.complain(format!("{tag} runs twice at once"));
    }
    if stage.transcript().contains("panicked") {
        stage.complain("a process panicked");
    }
}

/// Returns whether some cleanup is not vouched for.
fn check_records(stage: &Stage) -> bool {
    let history = stage.json("tenure history --all --json");
    let records = history.as_array().map_or(&[][..], Vec::as_slice);
    records.iter().flat_map(false_claims).for_each(|claim| stage.complain(claim));
    let backend = env::var("TENURE_DEFAULT_BACKEND").unwrap();
    if guest::is_here() && stage.fault().is_none() && !records.iter().any(|it| it["containment"]["backend"] == *backend)
    {
        stage.complain(format!("nothing has run on {backend}"));
    }
    let ids: HashSet<&str> = records.iter().filter_map(|record| record["id"].as_str()).collect();
    if ids.len() < records.len() {
        stage.complain("a workload has two records");
    }
    // Where the state folder fails, a task runs without history.
    let is_recorded = |start: &String| ids.iter().any(|id| start.contains(id));
    if !matches!(stage.fault(), Some(Fault::Fail(_) | Fault::KeepFailing(_)))
        && !work::noted("ran").iter().all(is_recorded)
    {
        stage.complain("a command ran and has no record");
    }
    !work::noted("ran").iter().all(is_recorded) || records.iter().any(|record| record["cleanup"]["state"] != "clean")
}

fn check_leftovers(stage: &Stage) {
    if !stage.may_leave_orphans() {
        stage.expect_gone("", "after a sweep");
    } else {
        let is_command = |pid: i32| work::noted("ran").iter().any(|start| start.ends_with(&format!(" {pid}")));
        if table::tagged("").iter().any(|row| row.name != "keepable" && is_command(row.pid)) {
            stage.complain("the command itself is left after a sweep");
        }
    }
    // A process is moved by its number, so a stranger can get into a cgroup. That one must then stay.
    let others = [stage.injector.state().strangers.clone(), vec![stage.bystanders[1]]].concat();
    let holds_another = |cgroup: &PathBuf| {
        fs::read_to_string(cgroup.join("cgroup.procs"))
            .is_ok_and(|pids| pids.lines().any(|pid| others.contains(&pid.parse().unwrap())))
    };
    if !cgroups().iter().all(holds_another) {
        stage.complain("a cgroup is left after a sweep");
    }
    // systemd removes a scope a moment after it has become empty.
    let (began, mut left) = (Instant::now(), Vec::new());
    stage.until("the scopes have had their time", || {
        left = guest::inventory().difference(&stage.inventory).cloned().collect();
        left.is_empty() || guest::has_containers() || began.elapsed() > millis(1_000)
    });
    for thing in left {
        stage.complain(format!("the {thing} is left after a sweep"));
    }
}

fn check_bystanders(stage: &Stage) {
    let strangers = stage.injector.state().strangers.clone();
    for (kind, pids) in [("bystander", &stage.bystanders), ("stranger", &strangers)] {
        // They block every signal, so any but KILL and STOP is still pending.
        let is_untouched = |pid: &i32| {
            let status = table::read(*pid, "status").unwrap_or_default();
            let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("?").trim();
            field("State:").starts_with(['S', 'R', 'D'])
                && ["SigPnd:", "ShdPnd:"].iter().all(|pending| field(pending).trim_matches('0').is_empty())
        };
        if !pids.iter().all(is_untouched) {
            stage.complain(format!("a {kind} was signalled"));
        }
    }
}

/// The cgroups under the test's own, deepest first.
fn cgroups() -> Vec<PathBuf> {
    fn below(cgroup: &Path) -> Vec<PathBuf> {
        let folders =
            fs::read_dir(cgroup).into_iter().flatten().flatten().filter(|it| it.file_type().unwrap().is_dir());
        folders.flat_map(|folder| [below(&folder.path()), vec![folder.path()]].concat()).collect()
    }
    env::var_os(CGROUP_VARIABLE).map_or(Vec::new(), |own| below(own.as_ref()))
}

/// Those of the stage before this one, whose processes ended with its namespace.
pub fn remove_cgroups() {
    crate::support::eventually("the old cgroups are empty", || cgroups().iter().all(|it| fs::remove_dir(it).is_ok()));
}
