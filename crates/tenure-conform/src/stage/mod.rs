//! One trial, in a process of its own: what a scenario's script has to work with.
//!
//! The process leads an OS session and is a subreaper. So a subject that kills its group or its
//! parent costs one trial, and whatever a subject starts can be found again by ancestry.

mod agent;
mod browser;
mod calls;
mod children;
mod cleanup;
mod collector;
mod isolation;
mod observe;
mod operations;
mod project;
mod receiver;
mod worktree;

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fs, io, thread};

pub use agent::Setting;
pub use browser::{Browser, Engine, Tab};
pub use calls::Running;
use children::Children;
pub use collector::Span;
pub use observe::{PROBE_INTERVAL, Sight};
pub use operations::{BACKOFF, Lease, Service, Task};
pub use project::{PERSON, Project, Setup};
use receiver::Receiver;
use serde::{Deserialize, Serialize};
pub use worktree::{SERVICE_NAME, SERVICE_ROLE, ServeOptions, Tested};

use crate::evidence::{Began, Finished, Halt, Mark, Writer};
use crate::fixture::{Behaviour, Fixture};
use crate::kernel::procs::Process;
use crate::scenarios::{Supervisor, Trial};
use crate::subject::{Ability, Adapter, STAND_IN, Source, find_program, systemd};
use crate::sys;
use crate::text::Context;

/// Scaled with the scenario, or a slow machine would spend its time on looking.
const TICK: Duration = Duration::from_millis(10);

/// Set once the coordinator has closed the trial's stdin, or has died.
static ABANDONED: AtomicBool = AtomicBool::new(false);

/// What the coordinator tells a trial's process.
#[derive(Clone, Serialize, Deserialize)]
pub struct TrialConfig {
    pub trial: String,
    /// Random, and on everything that the trial makes.
    pub label: String,
    pub evidence: PathBuf,
    pub time_scale: f64,
    pub browser: Option<Engine>,
    /// Only clean up, after the trial's first process: it had this PID, and died.
    pub rescue: Option<u32>,
}

/// The variable that holds the subject's [`Source`]. It would crowd a command line.
pub const SUBJECT_VARIABLE: &str = "TENURE_CONFORM_SUBJECT";

/// How many seconds a script may take in all, before scaling.
pub fn time_limit(patience: f64, browser: Option<Engine>) -> f64 {
    30.0 + 4.0 * patience + if browser.is_some() { 210.0 } else { 0.0 }
}

pub struct Stage {
    pub log: Arc<Writer>,
    pub adapter: Adapter,
    /// The subject's working folder, removed afterwards.
    pub home: PathBuf,
    config: TrialConfig,
    supervisor: Supervisor,
    sight: Sight,
    program: String,
    adapter_folder: PathBuf,
    children: Children,
    receiver: Receiver,
    calls_made: AtomicUsize,
    cleaning: AtomicBool,
}

/// Plays a trial and cleans up after it, however it went.
pub fn play(config: TrialConfig, trial: &Trial) -> Result<(), String> {
    rustix::process::setsid().cannot("start an OS session")?;
    // Before any thread: a process with several can't enter a user namespace.
    let admitted = if trial.isolated && config.rescue.is_none() { isolation::enter()? } else { Ok(()) };
    sys::catch_interruptions();
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        ABANDONED.store(true, Ordering::Relaxed);
    });
    let stage = Stage::new(config, trial)?;
    if stage.config.rescue.is_none() {
        match admitted.and_then(|()| stage.begin()).and_then(|()| (trial.script)(&stage)) {
            Ok(()) if stage.log.failure().is_none() => stage.log.note(&Finished {}),
            Ok(()) => {}
            Err(halt) => stage.log.note(&halt),
        }
    }
    stage.clean_up();
    stage.log.failure().cloned().map_or(Ok(()), Err)
}

impl Stage {
    fn new(config: TrialConfig, trial: &Trial) -> Result<Self, String> {
        let source = env::var(SUBJECT_VARIABLE).cannot("learn the subject")?;
        let source: Source = serde_json::from_str(&source).cannot("learn the subject")?;
        let log = Arc::new(Writer::new(config.evidence.clone()));
        let program = env::current_exe().cannot("find this program")?;
        let home = env::temp_dir().join(format!("tenure-conform-{}", config.label));
        let tick = TICK.mul_f64(config.time_scale);
        let blind = trial.sight == Sight::PortAndPid;
        Ok(Self {
            adapter: match trial.supervisor {
                Supervisor::Subject => source.parse()?,
                Supervisor::StandIn(_) => Adapter::parse(STAND_IN)?,
                Supervisor::Systemd(kill_mode) => systemd::adapter(kill_mode)?,
            },
            home: std::path::absolute(home).cannot("locate the temp folder")?,
            supervisor: trial.supervisor,
            sight: trial.sight,
            program: program
                .to_str()
                .map(str::to_owned)
                .ok_or("this program's path is not UTF-8; copy it elsewhere")?,
            adapter_folder: source.folder,
            children: Children::adopt_orphans().cannot("become a subreaper")?,
            receiver: Receiver::start(&config.label, log.clone(), blind, 4 * tick).cannot("listen")?,
            calls_made: AtomicUsize::new(0),
            cleaning: AtomicBool::new(false),
            log,
            config,
        })
    }

    fn begin(&self) -> Result<(), Halt> {
        self.log.note(&Began {
            label: self.config.label.clone(),
            subject: match self.supervisor {
                Supervisor::Subject => self.adapter.name.clone(),
                Supervisor::StandIn(quirk) => format!("stand-in ({})", quirk.name()),
                Supervisor::Systemd(kill_mode) => format!("systemd-run (KillMode={kill_mode})"),
            },
            abilities: self.adapter.abilities(),
            time_scale: self.config.time_scale,
            unix_ms: jiff::Timestamp::now().as_millisecond() - self.log.now() as i64,
            cgroup: Process::find(std::process::id()).and_then(|me| me.cgroup()),
        });
        if let Supervisor::Systemd(_) = self.supervisor {
            systemd::needs_user_manager()?;
        }
        fs::DirBuilder::new().mode(0o700).create(&self.home).cannot(format!("create {}", self.home.display()))?;
        if let Some(setup) = &self.adapter.setup {
            self.call_for_success("setup", setup.command.fill(&self.values()))?;
        }
        if let Some(version) = &self.adapter.version {
            self.call("version", version.fill(&self.values()))?;
        }
        Ok(())
    }

    pub fn can(&self, ability: Ability) -> bool {
        self.adapter.abilities().contains(&ability)
    }

    pub fn needs(&self, abilities: &[Ability]) -> Result<(), Halt> {
        match abilities.iter().find(|&&ability| !self.can(ability)) {
            Some(lacking) => Err(lacking.not_run()),
            None => Ok(()),
        }
    }

    pub fn needs_programs(&self, programs: &[&str]) -> Result<(), Halt> {
        match programs.iter().find(|program| find_program(program).is_none()) {
            Some(missing) => Err(Halt::NotRun(format!("{missing} is not on PATH"))),
            None => Ok(()),
        }
    }

    /// Two free ports that are this trial's alone.
    pub fn ports(&self) -> [u16; 2] {
        self.receiver.spare_ports()
    }

    /// The command line of a fixture.
    pub fn fixture(&self, role: &str, behaviour: Behaviour) -> Result<Vec<String>, Halt> {
        self.fixture_with_socket(role, behaviour, None)
    }

    fn fixture_with_socket(
        &self,
        role: &str,
        behaviour: Behaviour,
        socket: Option<PathBuf>,
    ) -> Result<Vec<String>, Halt> {
        let fixture = Fixture {
            label: self.config.label.clone(),
            role: role.to_owned(),
            receiver: self.receiver.port,
            // Longer than any script, so a fixture's own end is never credited to the subject.
            lifetime_seconds: self.ms(time_limit(self.adapter.patience(), self.config.browser)) / 1000 + 1,
            behaviour,
            socket,
        };
        Ok(self.own_command(fixture.arguments().cannot("describe a fixture")?))
    }

    pub fn own_command(&self, arguments: Vec<String>) -> Vec<String> {
        [vec![self.program.clone()], arguments].concat()
    }

    /// Notes that the script is here, and returns the time.
    pub fn mark(&self, step: &str) -> u64 {
        self.log.note(&Mark { step: step.into() });
        self.log.now()
    }

    /// A time of the scenario in this trial's milliseconds.
    pub fn ms(&self, seconds: f64) -> u64 {
        (seconds * self.config.time_scale * 1000.0) as u64
    }

    /// The time on the trial's clock, this many of the scenario's seconds from now.
    pub fn after(&self, seconds: f64) -> u64 {
        self.log.now() + self.ms(seconds)
    }

    pub fn sleep_until(&self, ms: u64) -> Result<(), Halt> {
        self.wait_until(ms, || None::<()>).map(drop)
    }

    /// Asks until there is an answer, or the trial's clock reads `deadline`. Every wait of a script
    /// comes through here, which is what lets it be interrupted.
    pub fn wait_until<T>(&self, deadline: u64, mut ask: impl FnMut() -> Option<T>) -> Result<Option<T>, Halt> {
        loop {
            let late = self.log.now() >= deadline;
            self.check_interruption()?;
            match ask() {
                None if !late => thread::sleep(TICK.mul_f64(self.config.time_scale)),
                answer => return Ok(answer),
            }
        }
    }

    fn check_interruption(&self) -> Result<(), Halt> {
        if self.cleaning.load(Ordering::Relaxed) {
            Ok(())
        } else if ABANDONED.load(Ordering::Relaxed) || sys::interruption().is_some() {
            Err("the observer was interrupted".into())
        } else if self.log.now() > self.ms(time_limit(self.adapter.patience(), self.config.browser)) {
            Err("the trial ran out of time".into())
        } else {
            Ok(())
        }
    }
}
