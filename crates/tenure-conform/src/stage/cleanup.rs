//! Removing what a trial made, and proving it.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::{fs, io};

use rustix::process::Signal;

use super::Stage;
use crate::evidence::{Call, Cleanup, Halt};
use crate::kernel::procs::{self, PROC, Process};
use crate::subject::Template;
use crate::text::Context;

/// Seconds that killed processes have to go.
const KILL_PATIENCE: f64 = 10.0;

impl Stage {
    pub(super) fn clean_up(&self) {
        self.cleaning.store(true, Ordering::Relaxed);
        let mut killed = Vec::new();
        let left = self.remove_everything(&mut killed).into();
        self.log.note(&Cleanup { killed, left });
    }

    fn remove_everything(&self, killed: &mut Vec<Process>) -> Result<Vec<String>, String> {
        // Without its folder the trial ran nothing, and the adapter's commands could not run.
        let began = self.home.exists();
        if began {
            self.ask_subject_to_clean_up();
        }
        let mut left = self.kill_ours(killed)?;
        let mut leftovers = Ok(Vec::new());
        if began && let Some(template) = &self.adapter.cleanup.leftovers {
            leftovers = self.subject_leftovers(template);
            // That command may itself have left something.
            left = self.kill_ours(killed)?;
        }
        match fs::remove_dir_all(&self.home) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                left.push(format!("{} ({cause})", self.home.display()));
            }
            _ => {}
        }
        Ok([left, leftovers?].concat())
    }

    /// The subject goes first: only it can remove its cgroups, units and containers. What it says
    /// does not matter, because the inventories come after.
    fn ask_subject_to_clean_up(&self) {
        let cleanup = &self.adapter.cleanup;
        for session in ["a", "b"] {
            if let Some(template) = &cleanup.each_session {
                let _ = self.call("cleanup", template.fill(&self.session_values(session)));
            }
        }
        if let Some(template) = &cleanup.command {
            let _ = self.call("cleanup", template.fill(&self.values()));
        }
    }

    fn subject_leftovers(&self, template: &Template) -> Result<Vec<String>, String> {
        match self.call_for_success("leftovers", template.fill(&self.values())) {
            Ok(Call { stdout, .. }) => Ok(stdout.lines().map(str::to_owned).collect()),
            Err(Halt::Inconclusive(why) | Halt::NotRun(why)) => Err(why),
        }
    }

    /// Kills until an inventory shows nothing of ours, and names what outlasted that.
    fn kill_ours(&self, killed: &mut Vec<Process>) -> Result<Vec<String>, String> {
        let _ = self.wait_until(self.after(KILL_PATIENCE), || {
            let ours = self.ours().ok()?;
            for process in &ours {
                if process.signal(Signal::KILL) && !killed.iter().any(|p| p.is(process)) {
                    killed.push(process.clone());
                }
            }
            ours.is_empty().then_some(())
        });
        self.children.reap();
        let survivors = self.ours()?.into_iter();
        Ok(survivors.map(|p| format!("process {}", p.pid)).collect())
    }

    /// The trial's descendants, and the fixtures with its label that a daemon started. In a rescue
    /// also the dead trial's OS session, whose number the coordinator keeps from being reused.
    fn ours(&self) -> Result<Vec<Process>, String> {
        let mut table = procs::table(Path::new(PROC), Some(&self.config.label)).cannot("read the process table")?;
        let descendants = procs::descendants(&table, std::process::id());
        table.retain(|process| {
            descendants.contains(&process.pid)
                || process.role.is_some()
                || Some(process.os_session) == self.config.rescue
        });
        Ok(table)
    }
}
