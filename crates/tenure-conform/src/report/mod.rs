//! A run's folder. All but `report.json` and the adapter is computed from the evidence, by the same
//! code whether `run` writes it or `verify` checks it.

mod manifest;
mod page;
mod timeline;
mod verify;

use std::fs;
use std::io::Read;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
pub use verify::verify;

use crate::evidence::{Call, Cleanup, Exit, Halt, Log, Reading};
use crate::grade::RowResult;
use crate::scenarios::{Selection, Supervisor, Trial};
use crate::subject::Source;
use crate::text::{Context, printable};

pub const PAGE: &str = "report.html";
const REPORT: &str = "report.json";
const RESULTS: &str = "results.json";
const ADAPTER: &str = "adapter.toml";
const SCHEMA: u32 = 1;
/// The most that is read of one file. A trial writes well under 1 MiB.
const FILE_LIMIT: u64 = 64 << 20;

/// `report.json`: the circumstances of a run.
#[derive(Serialize, Deserialize)]
pub struct Report {
    schema: u32,
    pub label: String,
    started: jiff::Timestamp,
    pub wall_ms: u64,
    observer: Observer,
    subject: Subject,
    host: Host,
    pub selection: Selection,
    pub time_scale: f64,
    pub open_files: OpenFiles,
    pub cleanup_problems: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Observer {
    version: String,
    /// Both are none for a build outside a git checkout.
    commit: Option<String>,
    dirty: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct Subject {
    name: String,
    version: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Host {
    kernel: String,
    arch: String,
    cpus: usize,
    uid: u32,
}

#[derive(Serialize, Deserialize)]
pub struct OpenFiles {
    /// None is no limit.
    soft_limit: Option<u64>,
    hard_limit: Option<u64>,
    /// The highest sample of the sum over the observer's processes.
    pub peak: usize,
}

impl Observer {
    fn this() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            commit: option_env!("CONFORM_COMMIT").map(str::to_owned),
            dirty: option_env!("CONFORM_DIRTY").map(|dirty| dirty == "true"),
        }
    }

    fn describe(&self) -> String {
        let commit: String = self.commit.iter().flat_map(|id| id.chars().take(12)).collect();
        match (commit.is_empty(), self.dirty) {
            (true, _) => self.version.clone(),
            (false, Some(true)) => format!("{} ({commit}, dirty)", self.version),
            (false, _) => format!("{} ({commit})", self.version),
        }
    }
}

impl Report {
    pub fn begin(subject: &str, selection: &Selection, time_scale: f64) -> Result<Self, String> {
        let mut random = [0; 5];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty()).cannot("make a label")?;
        let limit = getrlimit(Resource::Nofile);
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        Ok(Self {
            schema: SCHEMA,
            label: format!("c{}", manifest::hex(&random)),
            started: jiff::Timestamp::now(),
            wall_ms: 0,
            observer: Observer::this(),
            subject: Subject { name: subject.to_owned(), version: None },
            host: Host {
                kernel: format!("Linux {}", kernel.trim()),
                arch: std::env::consts::ARCH.to_owned(),
                cpus: std::thread::available_parallelism().map_or(0, usize::from),
                uid: rustix::process::geteuid().as_raw(),
            },
            selection: selection.clone(),
            time_scale,
            open_files: OpenFiles { soft_limit: limit.current, hard_limit: limit.maximum, peak: 0 },
            cleanup_problems: Vec::new(),
        })
    }
}

/// A trial, graded.
struct Played<'a> {
    trial: &'a Trial,
    log: Result<Log, Halt>,
    rows: Vec<RowResult>,
    cleanup_problem: Option<String>,
}

fn grade<'a>(dir: &Path, trials: &'a [Trial]) -> Vec<Played<'a>> {
    let played = |trial: &'a Trial| {
        let log = read_log(dir, trial);
        let rows = trial.grade(log.as_ref());
        let cleanup_problem = cleanup_problem(dir, trial);
        Played { trial, log, rows, cleanup_problem }
    };
    trials.iter().map(played).collect()
}

fn read(dir: &Path, name: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    fs::File::open(dir.join(name))
        .and_then(|f| f.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
        .cannot(format!("read {name}"))?;
    if bytes.len() as u64 > FILE_LIMIT {
        return Err(format!("{name} is larger than 64 MiB"));
    }
    Ok(bytes)
}

pub fn read_log(dir: &Path, trial: &Trial) -> Result<Log, Halt> {
    Log::parse(&String::from_utf8_lossy(&read(dir, &trial.evidence_path())?))
}

/// Every trial that began must prove that it left nothing. The proof is one line, which stands
/// even if others are damaged.
fn cleanup_problem(dir: &Path, trial: &Trial) -> Option<String> {
    let path = trial.evidence_path();
    if !dir.join(&path).exists() {
        return None;
    }
    let bytes = read(dir, &path).unwrap_or_default();
    let cleanup = String::from_utf8_lossy(&bytes)
        .lines()
        .rev()
        .find_map(|line| Log::parse(line).ok()?.require::<Cleanup>(|_| true).ok());
    let problem = match cleanup.map(|cleanup| cleanup.what.left) {
        Some(Reading::Got(left)) if left.is_empty() => return None,
        Some(Reading::Got(left)) => format!("it left {}", left.join(", ")),
        Some(Reading::Failed(why)) => why,
        None => "there is no evidence of a cleanup".to_owned(),
    };
    Some(format!("{}: {problem}", trial.name))
}

fn cleanup_problems(played: &[Played]) -> Vec<String> {
    played.iter().filter_map(|played| played.cleanup_problem.clone()).collect()
}

fn subject_version(played: &[Played]) -> Option<String> {
    let own = played.iter().filter(|played| matches!(played.trial.supervisor, Supervisor::Subject));
    own.filter_map(|played| played.log.as_ref().ok()).find_map(|log| {
        let answered = |call: &Call| call.step == "version" && call.exit == Exit::Code(0);
        Some(printable(log.require(answered).ok()?.stdout.lines().next()?))
    })
}

fn json(value: &impl Serialize) -> Result<String, String> {
    Ok(serde_json::to_string_pretty(value).cannot("write JSON")? + "\n")
}

/// Grades the evidence in `dir`, and writes the other files beside it.
pub fn write(dir: &Path, report: &mut Report, source: &Source, trials: &[Trial]) -> Result<Vec<RowResult>, String> {
    let played = grade(dir, trials);
    report.subject.version = subject_version(&played);
    report.cleanup_problems = cleanup_problems(&played);
    let page = page::render(report, &played);
    let rows: Vec<_> = played.into_iter().flat_map(|played| played.rows).collect();
    let put = |name: &str, text: &str| {
        let path = dir.join(name);
        fs::write(&path, text).cannot(format!("write {}", path.display()))
    };
    put(ADAPTER, &source.text)?;
    put(RESULTS, &json(&rows)?)?;
    put(REPORT, &json(report)?)?;
    put(PAGE, &page)?;
    put(manifest::NAME, &json(&manifest::Manifest::of(dir)?)?)?;
    Ok(rows)
}
