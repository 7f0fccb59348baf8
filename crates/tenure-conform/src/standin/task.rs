//! The stand-in's tasks.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, process, thread};

use super::service::Lease;
use super::{Quirk, pause};
use crate::sys;

const TIMED_OUT: u8 = 124;
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Task {
    session: String,
    record: PathBuf,
    #[arg(long)]
    timeout: Option<f64>,
    #[arg(long, default_value_t = 1)]
    attempts: usize,
    #[arg(long, default_value_t = 0)]
    backoff_ms: u64,
    #[arg(last = true)]
    command: Vec<String>,
}

impl Task {
    pub fn supervise(&self, quirk: Quirk) -> io::Result<u8> {
        sys::catch_interruptions();
        super::adopt_orphans()?;
        let mut attempts = 1;
        let mut status = self.attempt(quirk)?;
        while status != 0 && attempts < self.attempts {
            if quirk == Quirk::Vanish {
                sys::die_of(libc::SIGKILL);
            }
            thread::sleep(Duration::from_millis(self.backoff_ms));
            attempts += 1;
            status = self.attempt(quirk)?;
        }
        if quirk == Quirk::SuccessSummary {
            status = 0;
        }
        let outcome = if status == 0 { "succeeded" } else { "failed" };
        let record = serde_json::json!({"outcome": outcome, "attempts": attempts});
        fs::write(&self.record, record.to_string())?;
        Ok(status)
    }

    fn attempt(&self, quirk: Quirk) -> io::Result<u8> {
        let began = Instant::now();
        let mut leader =
            super::command(&self.command)?.env("STAND_IN_KEY", process::id().to_string()).process_group(0).spawn()?;
        let status = loop {
            if let Some(status) = leader.try_wait()? {
                break status.code().map_or(INTERRUPTED, |code| code as u8);
            } else if sys::interruption().is_some() {
                break INTERRUPTED;
            } else if self.timeout.is_some_and(|limit| began.elapsed().as_secs_f64() >= limit) {
                break TIMED_OUT;
            }
            pause(1);
        };
        super::kill(|process| match quirk {
            Quirk::GroupOnly => process.group == leader.id(),
            Quirk::LeaderOnly => process.pid == leader.id(),
            _ => true,
        })?;
        if quirk == Quirk::GroupOnly {
            for survivor in super::unleased_descendants()? {
                Lease::new(&self.session, "survivor", survivor).write()?;
            }
        }
        Ok(status)
    }
}
