//! Tells a signal sent to front's process group from one sent to front alone.
//!
//! A witness is an idle process in that group with every signal blocked: what is pending there was
//! sent to the group. Only a thread can read its own pending signals here, so the witness is asked.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use super::{procfs, signals};
use crate::fd;
use crate::identity::Pid;
use crate::process::{self, Alone};
use crate::signal::Signal;

const PATIENCE: Duration = Duration::from_secs(1);

pub struct Witness {
    pid: Pid,
    questions: File,
    answers: File,
}

extern "C" fn never_called(_: libc::c_int) {}

/// Ends with front, whose end of the pipe then closes.
fn stand_by(mut questions: File, mut answers: File) -> ! {
    process::set_name(c"tenure-witness");
    let own = [questions.as_raw_fd(), answers.as_raw_fd()];
    // SAFETY: this process uses no other descriptor again, and drops nothing. The handler does nothing.
    unsafe {
        procfs::own_descriptors().into_iter().filter(|fd| !own.contains(fd)).for_each(|fd| _ = libc::close(fd));
        // Without a handler these would be discarded, blocked or not (kern_sig.c).
        for number in [libc::SIGWINCH, libc::SIGINFO, libc::SIGURG, libc::SIGIO] {
            libc::signal(number, never_called as *const () as libc::sighandler_t);
        }
    }
    while questions.read_exact(&mut [0]).is_ok() {
        let bits: u32 = signals::pending().iter().map(|signal| 1 << signal.number()).sum();
        let _ = answers.write_all(&bits.to_ne_bytes());
    }
    process::exit_now(0)
}

impl Witness {
    /// Every signal must be blocked: the witness inherits the mask.
    pub fn start(alone: Alone) -> io::Result<Self> {
        let ((asked, questions), (answers, answering)) = (fd::pipe()?, fd::pipe()?);
        match alone.fork()? {
            Some(pid) => Ok(Self { pid, questions, answers }),
            None => stand_by(asked, answering),
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// The keeper can't ask, and so waits for front's word.
    pub fn has_seen_nothing(_: Pid) -> bool {
        false
    }

    /// `None` if it has been killed or stopped, and so can't say.
    pub fn seen(&self) -> Option<Vec<Signal>> {
        procfs::stat(self.pid).filter(|stat| !stat.dying && !stat.halted)?;
        (&self.questions).write_all(&[0]).ok()?;
        let mut bits = [0; 4];
        fd::is_ready(&self.answers, PATIENCE).then(|| (&self.answers).read_exact(&mut bits).ok())??;
        let bits = u32::from_ne_bytes(bits);
        Some((1..32).filter(|number| bits >> number & 1 == 1).map(Signal::from_number).collect())
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        process::end_child(self.pid);
    }
}
