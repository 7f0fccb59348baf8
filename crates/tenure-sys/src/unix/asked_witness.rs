//! A witness for systems where no process can see the pending signals of another, which are macOS and gVisor.
//!
//! A witness is an idle process in front's process group, with every signal blocked. What is pending there was sent
//! to the whole group. This kind reads its own pending signals whenever front asks it to.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use super::{fd, helper, process, procfs, signals};
use crate::identity::Pid;
use crate::signal::Signal;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct AskedWitness {
    pid: Pid,
    questions: File,
    answers: File,
}

/// Returns when front has ended, which closes the other end of `questions`.
fn answer(helper: &helper::Forked, mut questions: File, mut answers: File) {
    helper.silence_all_but(&[questions.as_fd(), answers.as_fd()]);
    signals::keep_discarded_signals();
    while questions.read_exact(&mut [0]).is_ok() {
        let bits: u64 = signals::pending().iter().map(|signal| 1 << (signal.number() - 1)).sum();
        if answers.write_all(&bits.to_ne_bytes()).is_err() {
            return;
        }
    }
}

impl AskedWitness {
    /// Every signal must be blocked, because the witness inherits the mask.
    pub fn start() -> io::Result<Self> {
        let (asked, questions) = fd::pipe()?;
        let (answers, answering) = fd::pipe()?;
        let pid = helper::fork(c"tenure-witness", |helper| answer(helper, asked, answering))?;
        Ok(Self { pid, questions, answers })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// `None` if it has been killed or stopped, and so can't say.
    pub fn seen(&self) -> Option<Vec<Signal>> {
        let stat = procfs::stat(self.pid)?;
        if stat.dying || stat.halted {
            return None;
        }
        (&self.questions).write_all(&[0]).ok()?;
        if !fd::is_ready(&self.answers, ANSWER_TIMEOUT) {
            return None;
        }
        let mut bits = [0; 8];
        (&self.answers).read_exact(&mut bits).ok()?;
        Some(signals::from_bits(u64::from_ne_bytes(bits)))
    }
}

impl Drop for AskedWitness {
    fn drop(&mut self) {
        process::end_child(self.pid);
    }
}
