//! A process that nobody has a reason to signal. It blocks every signal, so the kernel keeps each one that is sent.

use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use crate::Result;
use crate::rig::word_in_proc;

/// Longer than any soak.
const LIFETIME: &str = "6h";

pub struct Bystander(Child);

impl Bystander {
    /// It is in the caller's process group, OS session and cgroup.
    pub fn beside_caller() -> Result<Self> {
        Self::start(Command::new("env"))
    }

    pub fn in_own_session() -> Result<Self> {
        let mut command = Command::new("setsid");
        command.arg("env");
        Self::start(command)
    }

    fn start(mut env: Command) -> Result<Self> {
        env.args(["--block-signal", "sleep", LIFETIME]).stdin(Stdio::null()).stdout(Stdio::null());
        let mut bystander = Self(env.spawn()?);
        while bystander.status("Name:")? != "sleep" {
            if let Some(status) = bystander.0.try_wait()? {
                return Err(format!("`env --block-signal` ended with {status}; it needs GNU coreutils 8.31").into());
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(bystander)
    }

    /// A signal that came twice counts once. KILL and STOP can't be blocked, and show in the state instead.
    pub fn signals(&self) -> Result<u32> {
        let mut pending = 0;
        for set in ["SigPnd:", "ShdPnd:"] {
            pending |= u64::from_str_radix(&self.status(set)?, 16)?;
        }
        let is_stopped_or_dead = self.status("State:")?.starts_with(['T', 'Z']);
        Ok(pending.count_ones() + u32::from(is_stopped_or_dead))
    }

    fn status(&self, name: &str) -> Result<String> {
        word_in_proc(self.0.id(), "status", name)
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

    use super::*;

    #[test]
    fn every_kind_of_signal_is_counted() {
        for signal in [Signal::TERM, Signal::CONT, Signal::WINCH, Signal::STOP, Signal::KILL] {
            let bystander = Bystander::in_own_session().unwrap();
            assert_eq!(bystander.signals().unwrap(), 0);
            let pid = Pid::from_child(&bystander.0);
            kill_process(pid, signal).unwrap();
            if [Signal::STOP, Signal::KILL].contains(&signal) {
                let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                waitid(WaitId::Pid(pid), options).unwrap();
            }
            assert!(bystander.signals().unwrap() > 0, "{signal:?}");
        }
    }
}
