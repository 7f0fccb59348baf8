//! `run`: the coordinator. It starts a process for each trial, a few at a time.
//!
//! Each covers the other's death. A trial cleans up when its stdin, a pipe from here, closes; and
//! a trial that dies is followed by another process that only cleans up after it.

use std::io::{PipeReader, PipeWriter};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::cli::OBSERVER_FAILED;
use crate::progress::Progress;
use crate::report::{self, Report};
use crate::scenarios::{BrowserNeed, Selection, Trial};
use crate::score::Score;
use crate::stage::{self, SUBJECT_VARIABLE, TrialConfig};
use crate::subject::{Adapter, Source, find_program};
use crate::text::{Context, complain, printable, say};
use crate::{grade, kernel, sys};

/// Trials at a time. They mostly wait, but each holds descriptors.
const LANES: usize = 3;
const TICK: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Options {
    /// tenure, tenure-docker, timeout, systemd-run, pm2, stand-in, or an adapter file
    #[arg(long, value_name = "NAME|FILE", default_value = "tenure")]
    subject: String,
    #[command(flatten)]
    selection: Selection,
    /// Where the evidence goes: a new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Multiply every time in the scenarios, for a slow machine or subject (0.1 to 100)
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = time_scale)]
    time_scale: f64,
    /// Run this many times, into DIR/1, DIR/2, …
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeat: Option<u16>,
    /// Allow an arm that changes the whole machine, as stepped-clock does. For a throwaway guest
    #[arg(long)]
    disposable_machine: bool,
}

fn time_scale(text: &str) -> Result<f64, &'static str> {
    let factor = text.parse().ok().filter(|f| (0.1..=100.0).contains(f));
    factor.ok_or("give a number from 0.1 to 100")
}

pub fn run(options: &Options) -> Result<u8, String> {
    let source = Source::find(&options.subject)?;
    let adapter = source.parse()?;
    let trials = options.selection.trials()?;
    if !options.disposable_machine && trials.iter().any(|trial| trial.disruptive) {
        let fix = "run it in a throwaway guest, with --disposable-machine";
        return Err(format!("this arm changes the whole machine; {fix}"));
    }
    check_installed(&adapter)?;
    let out = std::path::absolute(&options.out).cannot("use --out")?;
    if fs::read_dir(&out).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(format!("{} is not empty; give --out a new folder", out.display()));
    }
    sys::catch_interruptions();
    sys::withhold_inherited_descriptors();

    let mut codes = Vec::new();
    for round in 1..=options.repeat.unwrap_or(1) {
        let dir = if options.repeat.is_some() { out.join(round.to_string()) } else { out.clone() };
        codes.push(run_once(options, &source, &adapter, &trials, &dir)?);
        if let Some(signal) = sys::interruption() {
            sys::die_of(signal);
        }
    }
    Ok([OBSERVER_FAILED, 1, 2].into_iter().find(|code| codes.contains(code)).unwrap_or(0))
}

/// A missing program would make every row inconclusive, which is a slow way to learn of it.
fn check_installed(adapter: &Adapter) -> Result<(), String> {
    let commands = adapter.version.iter().chain([&adapter.task.command]);
    for program in commands.filter_map(|command| command.words().next()) {
        let is_bare_name = !program.contains(['/', '{']);
        if is_bare_name && find_program(program).is_none() {
            return Err(format!("{program} is not on PATH; add its folder, or give --subject"));
        }
    }
    Ok(())
}

fn run_once(options: &Options, source: &Source, adapter: &Adapter, trials: &[Trial], dir: &Path) -> Result<u8, String> {
    fs::create_dir_all(dir.join("evidence")).cannot(format!("create {}", dir.display()))?;
    let mut report = Report::begin(&adapter.name, &options.selection, options.time_scale)?;
    let (lifeline, lifeline_end) = std::io::pipe().cannot("make a pipe")?;
    // The script's limit, and then the cleanup's four commands and two rounds of killing.
    let seconds = stage::time_limit(adapter.patience(), options.selection.browser) + 4.0 * adapter.patience() + 30.0;
    let mut pool = Pool {
        dir,
        subject: serde_json::to_string(source).cannot("pass on the adapter")?,
        lifeline,
        lifeline_end: Some(lifeline_end),
        limit: Duration::from_secs_f64(seconds * options.time_scale),
        lanes: Vec::new(),
        progress: Progress::new(trials.len()),
    };
    pool.play(trials, &mut report)?;

    let rows = report::write(dir, &mut report, source, trials)?;
    let (score, seconds) = (Score::of(trials, &rows), report.wall_ms as f64 / 1000.0);
    let (matching, page) = (rows.iter().filter(|row| row.matches()).count(), dir.join(report::PAGE));
    say(&format!("{matching} of {} rows as expected, in {seconds:.1} s: {}", rows.len(), page.display()));
    say(&score.of_observer());
    say(&score.of_subject(&printable(&adapter.name)));
    for problem in &report.cleanup_problems {
        complain(&format!("cleanup failed: {problem}"));
    }
    Ok(if report.cleanup_problems.is_empty() { grade::exit_code(&rows) } else { OBSERVER_FAILED })
}

struct Lane<'a> {
    trial: &'a Trial,
    config: TrialConfig,
    process: Child,
    since: Instant,
    /// The process before a rescue. While it is not reaped, nobody else can get its number.
    dead: Option<Child>,
}

struct Pool<'a> {
    dir: &'a Path,
    subject: String,
    /// Each trial's stdin. Closing its other end tells them all to clean up.
    lifeline: PipeReader,
    lifeline_end: Option<PipeWriter>,
    /// After this long, a trial's process is itself taken to be stuck.
    limit: Duration,
    lanes: Vec<Lane<'a>>,
    progress: Progress,
}

impl<'a> Pool<'a> {
    fn play(&mut self, trials: &'a [Trial], report: &mut Report) -> Result<(), String> {
        let began = Instant::now();
        let mut waiting = trials.iter().enumerate().peekable();
        loop {
            if sys::interruption().is_some() {
                self.lifeline_end = None;
            } else if let Some((index, trial)) = waiting.next_if(|(_, t)| self.has_room_for(t)) {
                let config = TrialConfig {
                    trial: trial.name.clone(),
                    label: format!("{}x{index}", report.label),
                    evidence: self.dir.join(trial.evidence_path()),
                    time_scale: report.time_scale,
                    browser: if trial.browser == BrowserNeed::No { None } else { report.selection.browser },
                    rescue: None,
                };
                self.start(trial, config, None)?;
                continue;
            }
            if self.lanes.is_empty() {
                self.progress.clear();
                report.wall_ms = began.elapsed().as_millis() as u64;
                return Ok(());
            }
            report.open_files.peak = report.open_files.peak.max(self.open_descriptors());
            self.progress.show(self.lanes.iter().map(|lane| lane.trial.name.as_str()));
            thread::sleep(TICK.mul_f64(report.time_scale));
            for lane in std::mem::take(&mut self.lanes) {
                self.tend(lane)?;
            }
        }
    }

    fn has_room_for(&self, trial: &Trial) -> bool {
        let alone = trial.disruptive || self.lanes.iter().any(|lane| lane.trial.disruptive);
        self.lanes.len() < if alone { 1 } else { LANES }
    }

    /// Over all of the observer's processes together.
    fn open_descriptors(&self) -> usize {
        let trials = self.lanes.iter().map(|lane| lane.process.id());
        trials.chain([std::process::id()]).map(kernel::open_descriptors).sum()
    }

    fn start(&mut self, trial: &'a Trial, config: TrialConfig, dead: Option<Child>) -> Result<(), String> {
        let spawn = || {
            Command::new(env::current_exe()?)
                .args(["trial", &serde_json::to_string(&config)?])
                .env(SUBJECT_VARIABLE, &self.subject)
                .stdin(self.lifeline.try_clone()?)
                .stdout(Stdio::null())
                .spawn()
        };
        let process = spawn().cannot(format!("start the trial {}", trial.name))?;
        let since = Instant::now();
        self.lanes.push(Lane { trial, config, process, since, dead });
        Ok(())
    }

    fn tend(&mut self, mut lane: Lane<'a>) -> Result<(), String> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&lane.process)), peek);
        let Some(status) = status.cannot("wait for a trial")? else {
            if lane.since.elapsed() > self.limit {
                let _ = lane.process.kill();
            }
            self.lanes.push(lane);
            return Ok(());
        };
        if status.exit_status() != Some(0) && lane.dead.is_none() {
            let rescue = Some(lane.process.id());
            return self.start(lane.trial, TrialConfig { rescue, ..lane.config }, Some(lane.process));
        }
        for mut process in lane.dead.into_iter().chain([lane.process]) {
            process.wait().cannot("reap a trial")?;
        }
        let log = report::read_log(self.dir, lane.trial);
        self.progress.finish(&lane.trial.grade(log.as_ref()));
        Ok(())
    }
}
