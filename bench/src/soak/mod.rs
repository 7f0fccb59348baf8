//! Many runs and leases from many sessions, with random kills. What has leaked afterwards?
//!
//! It all happens in a PID namespace and a cgroup of its own, so whatever is in them at the end is a leak.

mod bystander;
mod session;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use self::bystander::Bystander;
use crate::Result;
use crate::measure::{Report, Target};
use crate::rig::{Rig, installed};

const SESSIONS: usize = 16;
/// What the journal keeps. It starts out full, so the soak shows that it is pruned.
const JOURNAL_RECORDS: usize = 100_000;
/// A sweep leaves the drafts and FIFOs of killed processes alone until they are a minute old.
const DEBRIS_AGE: Duration = Duration::from_secs(61);
const CGROUP_VARIABLE: &str = "SOAK_CGROUP";
/// For a shorter soak, which misses the counts.
const ROUNDS_VARIABLE: &str = "TENURE_SOAK_ROUNDS";

const SIGNALS: &str = "signals that reached a bystander";

type Counts = BTreeMap<String, f64>;

const FIGURES: [(&str, Target); 13] = [
    ("runs", Target::AtLeast(250_000.0)),
    ("leases", Target::AtLeast(10_000.0)),
    ("kills", Target::None),
    ("commands that failed without a kill", Target::AtMost(0.0)),
    (SIGNALS, Target::AtMost(0.0)),
    ("processes left", Target::AtMost(0.0)),
    ("cgroups left", Target::AtMost(0.0)),
    ("descriptors gained by long-lived guards", Target::AtMost(0.0)),
    ("kB of memory gained by long-lived guards, in all", Target::None),
    ("files left of live workloads", Target::AtMost(0.0)),
    ("records in the journal", Target::AtMost(105_000.0)),
    ("MB in the journal", Target::None),
    ("kB of other state", Target::AtMost(1024.0)),
];

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    fill_journal(rig)?;
    let cgroup = rig.backends()?.contains(&"cgroup").then(make_cgroup).transpose()?;
    let as_user = if rustix::process::geteuid().is_root() { "" } else { "--map-current-user" };
    let unshare = installed("unshare").ok_or("the soak needs `unshare`")?;
    let mut command = rig.command(unshare, &format!("{as_user} --pid --fork --kill-child --mount-proc sh -c"));
    // The shell stays as PID 1, to reap orphans.
    command.arg(r#"ulimit -n 256 && { [ -z "$SOAK_CGROUP" ] || echo 0 >"$SOAK_CGROUP/cgroup.procs"; } && "$@"; exit"#);
    command.arg("sh").arg(std::env::current_exe()?).args(["fixture", "soak", "all"]).arg(&rig.tenure);
    command.envs(cgroup.iter().map(|cgroup| (CGROUP_VARIABLE, cgroup)));
    command.envs(std::env::var_os(ROUNDS_VARIABLE).map(|rounds| (ROUNDS_VARIABLE, rounds)));
    let began = Instant::now();
    let counts = counts_of(command.stdout(Stdio::piped()).spawn()?);
    let left = cgroup.as_deref().map(folders_below).unwrap_or_default();
    left.iter().chain(&cgroup).try_for_each(fs::remove_dir)?;

    let mut counts = counts?;
    add(&mut counts, "cgroups left", left.len() as f64);
    measure_state(&rig.home(), &mut counts)?;
    for (what, target) in FIGURES {
        match cgroup {
            None if what == "cgroups left" => report.skipped(what, "no cgroup can be made here"),
            _ => report.figure(what, *counts.get(what).ok_or(format!("'{what}' was not counted"))?, "", target, ""),
        }
    }
    report.figure("time", began.elapsed().as_secs_f64(), "s", Target::None, "");
    Ok(())
}

/// `fixture soak …`: the parts that run inside the namespace. Each prints its counts.
pub fn fixture(words: &[&str]) -> Result {
    let counts = match *words {
        ["all", tenure] => all_sessions(tenure)?,
        ["session", tenure, seed] => session::work(tenure, seed.parse()?)?,
        _ => return Err(format!("unknown part of the soak {words:?}").into()),
    };
    println!("{}", serde_json::to_string(&counts)?);
    Ok(())
}

fn add(counts: &mut Counts, what: &str, amount: f64) {
    *counts.entry(what.into()).or_default() += amount;
}

fn counts_of(child: Child) -> Result<Counts> {
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(format!("a part of the soak ended with {}", output.status).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn all_sessions(tenure: &str) -> Result<Counts> {
    let start = |number: usize| -> Result<Child> {
        let backend = if number.is_multiple_of(2) && std::env::var_os(CGROUP_VARIABLE).is_some() {
            "cgroup"
        } else {
            "subreaper"
        };
        let mut command = Command::new(tenure);
        command.args(["session", "run", "--session", &format!("s{number}"), "--"]).arg(std::env::current_exe()?);
        command
            .args(["fixture", "soak", "session", tenure, &number.to_string()])
            .env("TENURE_DEFAULT_BACKEND", backend);
        Ok(command.stdout(Stdio::piped()).spawn()?)
    };
    let mut counts = Counts::new();
    let bystanders = [Bystander::beside_caller()?, Bystander::in_own_session()?];
    for session in (0..SESSIONS).map(start).collect::<Result<Vec<_>>>()? {
        counts_of(session)?.iter().for_each(|(what, amount)| add(&mut counts, what, *amount));
    }
    for bystander in bystanders {
        add(&mut counts, SIGNALS, bystander.signals()?.into());
    }
    let processes = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    add(&mut counts, "processes left", processes.filter(|pid| ![1, std::process::id()].contains(pid)).count() as f64);
    std::thread::sleep(DEBRIS_AGE);
    Command::new(tenure).arg("sweep").stdout(Stdio::null()).status()?;
    Ok(counts)
}

fn make_cgroup() -> Result<PathBuf> {
    let (own, mounts) = (fs::read_to_string("/proc/self/cgroup")?, fs::read_to_string("/proc/self/mounts")?);
    let own = own.lines().find_map(|line| line.strip_prefix("0::")).ok_or("no cgroup v2")?;
    let mount = mounts.lines().find(|line| line.contains(" cgroup2 ")).and_then(|line| line.split(' ').nth(1));
    let path =
        Path::new(&format!("{}{own}", mount.ok_or("no cgroup v2")?)).join(format!("soak-{}", std::process::id()));
    fs::create_dir(&path)?;
    Ok(path)
}

/// Deepest first.
fn folders_below(folder: &Path) -> Vec<PathBuf> {
    let folders = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).filter(|it| it.is_dir());
    folders.flat_map(|path| [folders_below(&path), vec![path]].concat()).collect()
}

fn fill_journal(rig: &Rig) -> Result {
    rig.tenure("run --session earlier -- true").status()?;
    let folder = rig.home().join("journal");
    let record = fs::read(folder.join("current.jsonl"))?;
    let each = (1 << 20) / record.len();
    for number in 1..=JOURNAL_RECORDS.div_ceil(each) {
        fs::write(folder.join(format!("{number:08}-{each}.jsonl")), record.repeat(each))?;
    }
    Ok(())
}

fn measure_state(home: &Path, counts: &mut Counts) -> Result {
    add(counts, "files left of live workloads", 0.0);
    for folder in folders_below(home).into_iter().chain([home.into()]) {
        for file in fs::read_dir(&folder)?.flatten().filter(|file| !file.path().is_dir()) {
            let bytes = file.metadata()?.len() as f64;
            if folder == home.join("journal") {
                add(counts, "MB in the journal", bytes / 1e6);
                let records = fs::read_to_string(file.path())?.lines().filter(|line| !line.is_empty()).count();
                add(counts, "records in the journal", records as f64);
            } else if folder == home.join("live") || folder == home.join("cgroups") {
                eprintln!("left: {}", file.path().display());
                add(counts, "files left of live workloads", 1.0);
            } else {
                add(counts, "kB of other state", bytes / 1e3);
            }
        }
    }
    Ok(())
}
