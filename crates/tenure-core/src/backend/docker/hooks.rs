//! Runs the `post_start` and `pre_stop` commands of a Compose service in its container. They run in a thread, so that
//! the relay goes on passing signals meanwhile.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, fd};

use super::background::Background;
use super::engine::Engine;
use super::streams;
use crate::model::teardown::Time;
use crate::model::time::format_duration;

/// How long the engine may take to learn the status of a command whose output has ended.
const STATUS_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stage {
    PostStart,
    PreStop,
}

/// The commands of one stage, in order.
pub(super) struct Hooks {
    stage: Stage,
    engine: Engine,
    container: String,
    /// Each as the engine is asked for it.
    commands: Vec<Value>,
}

pub(super) struct RunningHooks {
    pub stage: Stage,
    work: Background,
    began: Time,
    limit: Option<Duration>,
}

impl Hooks {
    /// `None` if there are no commands.
    pub fn of(stage: Stage, engine: &Engine, container: &str, commands: Vec<Value>) -> Option<Self> {
        if commands.is_empty() {
            return None;
        }
        Some(Self { stage, engine: engine.clone(), container: container.into(), commands })
    }

    pub fn start(self, limit: Option<Duration>) -> io::Result<RunningHooks> {
        let stage = self.stage;
        let work = Background::start(move || {
            for command in &self.commands {
                self.run(command)?;
            }
            Ok(())
        })?;
        Ok(RunningHooks { stage, work, began: clock::awake(), limit })
    }

    fn run(&self, command: &Value) -> io::Result<()> {
        let exec = self.engine.create_exec(&self.container, command)?;
        streams::copy_output(self.engine.start_exec(&exec)?).log_failure();
        let deadline = clock::awake() + STATUS_TIMEOUT;
        loop {
            let program = command["Cmd"][0].as_str().unwrap_or_default();
            match self.engine.exec_status(&exec)? {
                Some(0) => return Ok(()),
                Some(code) => return Err(io::Error::other(format!("{program} exited with {code}"))),
                None if clock::awake() >= deadline => {
                    return Err(io::Error::other(format!("the engine does not say how {program} ended")));
                }
                None => thread::sleep(Duration::from_millis(50)),
            }
        }
    }
}

impl RunningHooks {
    /// Becomes readable when the last command has ended, or one has failed.
    pub fn event_source(&self) -> BorrowedFd<'_> {
        self.work.as_fd()
    }

    pub fn time_left(&self) -> Option<Duration> {
        Some(self.limit?.saturating_sub(clock::awake() - self.began))
    }

    /// Call this once [`Self::event_source`] is readable or no time is left. A command that still runs ends with
    /// the container.
    pub fn result(self) -> io::Result<()> {
        if !fd::is_ready(&self.work, Duration::ZERO) {
            let limit = format_duration(self.limit.unwrap_or_default());
            return Err(io::Error::other(format!("it was still running after {limit}")));
        }
        self.work.result()
    }
}
