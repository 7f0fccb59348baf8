//! Running a task for a client, which gets the end of its output.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

use tenure_core::api::{self, Plan};
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::record::{Outcome, Record};
use tenure_core::model::text::without_colours;
use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::shell;

use super::tools::Call;

/// The output is kept short, because all of it goes into a model's context.
const MAX_OUTPUT: usize = 16 * 1024;
const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The most that an unprivileged process can make a pipe hold, by default.
const LARGEST_PIPE: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Tail {
    bytes: Vec<u8>,
    pub was_cut: bool,
}

impl Tail {
    pub fn add(&mut self, more: &[u8]) {
        self.bytes.extend(more);
        let excess = self.bytes.len().saturating_sub(MAX_OUTPUT);
        self.bytes.drain(..excess);
        self.was_cut |= excess > 0;
    }

    pub fn text(&self) -> String {
        without_colours(&String::from_utf8_lossy(&self.bytes))
    }

    /// Takes what is in the pipe now. `false` once it has no writer.
    fn read(&mut self, pipe: &Pipe) -> bool {
        let mut more = Vec::new();
        let is_closed = pipe.take(LARGEST_PIPE).read_to_end(&mut more).is_ok() && more.is_empty();
        self.add(&more);
        !is_closed
    }
}

pub(super) fn run(call: &Call<'_>, mut front: Command, plan: Plan) -> Result<(Record, Tail)> {
    let (pipe, writer) = fd::pipe().cannot("make a pipe")?;
    fd::set_nonblocking(&pipe).cannot("make a pipe")?;
    front.stdin(Stdio::null()).stdout(writer.try_clone().cannot("make a pipe")?).stderr(writer);
    // In this server's process group, a script's `kill 0` would reach the server and its client.
    shell::in_own_group(&mut front);
    let mut launched = api::run::launch(&call.caller, front, plan)?;
    let (mut output, mut is_open, mut was_stopped) = (Tail::default(), true, false);
    // The task is over when its record arrives. The pipe can't show that, since a kept program may hold it open for
    // hours.
    let record = loop {
        if launched.has_record(Duration::ZERO) {
            match launched.next_record() {
                Ok(record) if record.outcome == Outcome::Running => continue,
                ended => break ended,
            }
        }
        fd::wait([Some(launched.as_fd()), is_open.then(|| pipe.as_fd())], Some(CANCELLATION_POLL_INTERVAL))
            .log_failure();
        is_open = is_open && output.read(&pipe);
        if (call.is_cancelled)() && !was_stopped {
            was_stopped = true;
            launched.stop(true);
        }
    };
    output.read(&pipe);
    // The pipe is closed before the wait, because a guard that prints a message could block on a full pipe.
    drop(pipe);
    launched.front.wait().log_failure();
    Ok((record?, output))
}
