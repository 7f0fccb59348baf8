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
use crate::fixture::{Fixture, Part};
use crate::kernel::procs::Process;
use crate::scenarios::{Cast, Trial};
use crate::subject::{Ability, Adapter, STAND_IN, Source, systemd};
use crate::sys;
use crate::text::Context;

/// Scaled with the scenario, or a slow machine would spend its time on looking.
const TICK: Duration = Duration::from_millis(10);

/// Set once the coordinator has closed the trial's stdin, or has died.
static ABANDONED: AtomicBool = AtomicBool::new(false);

/// What the coordinator tells a trial's process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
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
    30.0 + 4.0 * patience + browser.map_or(0.0, |_| 210.0)
}

pub struct Stage {
    pub log: Arc<Writer>,
    pub adapter: Adapter,
    /// The subject's working folder, removed afterwards.
    pub home: PathBuf,
    order: Order,
    cast: Cast,
    sight: Sight,
    program: String,
    adapter_folder: PathBuf,
    children: Children,
    receiver: Receiver,
    calls_made: AtomicUsize,
    cleaning: AtomicBool,
}

/// Plays a trial and cleans up after it, however it went.
pub fn play(order: Order, trial: &Trial) -> Result<(), String> {
    rustix::process::setsid().cannot("start an OS session")?;
    // Before any thread: a process with several can't enter a user namespace.
    let admitted = if trial.isolated && order.rescue.is_none() { isolation::enter()? } else { Ok(()) };
    sys::catch_interruptions();
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        ABANDONED.store(true, Ordering::Relaxed);
    });
    let stage = Stage::new(order, trial)?;
    if stage.order.rescue.is_none() {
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
    fn new(order: Order, trial: &Trial) -> Result<Self, String> {
        let source = env::var(SUBJECT_VARIABLE).cannot("learn the subject")?;
        let source: Source = serde_json::from_str(&source).cannot("learn the subject")?;
        let log = Arc::new(Writer::new(order.evidence.clone()));
        let program = env::current_exe().cannot("find this program")?;
        let home = env::temp_dir().join(format!("tenure-conform-{}", order.label));
        let tick = TICK.mul_f64(order.time_scale);
        let blind = trial.sight == Sight::PortAndPid;
        Ok(Self {
            adapter: match trial.cast {
                Cast::Subject => source.parse()?,
                Cast::StandIn(_) => Adapter::parse(STAND_IN)?,
                Cast::Systemd(kill_mode) => systemd::adapter(kill_mode)?,
            },
            home: std::path::absolute(home).cannot("locate the temp folder")?,
            cast: trial.cast,
            sight: trial.sight,
            program: (program.to_str().map(str::to_owned))
                .ok_or("this program's path is not UTF-8; copy it elsewhere")?,
            adapter_folder: source.folder,
            children: Children::adopt_orphans().cannot("become a subreaper")?,
            receiver: Receiver::start(&order.label, log.clone(), blind, 4 * tick).cannot("listen")?,
            calls_made: AtomicUsize::new(0),
            cleaning: AtomicBool::new(false),
            log,
            order,
        })
    }

    fn begin(&self) -> Result<(), Halt> {
        self.log.note(&Began {
            label: self.order.label.clone(),
            subject: match self.cast {
                Cast::Subject => self.adapter.name.clone(),
                Cast::StandIn(quirk) => format!("stand-in ({})", quirk.name()),
                Cast::Systemd(kill_mode) => format!("systemd-run (KillMode={kill_mode})"),
            },
            abilities: self.adapter.abilities(),
            time_scale: self.order.time_scale,
            unix_ms: jiff::Timestamp::now().as_millisecond() - self.log.now() as i64,
            cgroup: Process::find(std::process::id()).and_then(|me| me.cgroup()),
        });
        if let Cast::Systemd(_) = self.cast {
            systemd::needs_user_manager()?;
        }
        (fs::DirBuilder::new().mode(0o700).create(&self.home)).cannot(format!("create {}", self.home.display()))?;
        if let Some(setup) = &self.adapter.setup {
            self.demand("setup", setup.command.fill(&self.values()))?;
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
        let lacking = abilities.iter().find(|&&ability| !self.can(ability));
        lacking.map_or(Ok(()), |ability| Err(ability.not_run()))
    }

    /// Two free ports that are this trial's alone.
    pub fn ports(&self) -> [u16; 2] {
        self.receiver.spare_ports()
    }

    /// The command line of a fixture.
    pub fn fixture(&self, role: &str, part: Part) -> Result<Vec<String>, Halt> {
        self.fixture_with_socket(role, part, None)
    }

    fn fixture_with_socket(&self, role: &str, part: Part, socket: Option<PathBuf>) -> Result<Vec<String>, Halt> {
        let fixture = Fixture {
            label: self.order.label.clone(),
            role: role.to_owned(),
            receiver: self.receiver.port,
            // Longer than any script, so a fixture's own end is never credited to the subject.
            lifetime_seconds: self.ms(time_limit(self.adapter.patience(), self.order.browser)) / 1000 + 1,
            part,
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
        (seconds * self.order.time_scale * 1000.0) as u64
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
                None if !late => thread::sleep(TICK.mul_f64(self.order.time_scale)),
                answer => return Ok(answer),
            }
        }
    }

    fn check_interruption(&self) -> Result<(), Halt> {
        if self.cleaning.load(Ordering::Relaxed) {
            Ok(())
        } else if ABANDONED.load(Ordering::Relaxed) || sys::interruption().is_some() {
            Err("the observer was interrupted".into())
        } else if self.log.now() > self.ms(time_limit(self.adapter.patience(), self.order.browser)) {
            Err("the trial ran out of time".into())
        } else {
            Ok(())
        }
    }
}
