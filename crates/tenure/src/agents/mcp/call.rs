//! The server's side of one call: it starts a worker, collects what that prints, and waits for the answer.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use tenure_core::api::{self, Launched};
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::record::{Outcome, Record};
use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::shell;

use super::answer::Answer;
use super::tail::Tail;
use super::tools::tasks;
use super::worker::{Message, Request};

const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Observer<'a> {
    pub is_cancelled: &'a dyn Fn() -> bool,
    /// Gets the latest line that the call's work has printed.
    pub on_line: &'a dyn Fn(String),
}

struct Worker<'a> {
    launched: Launched,
    /// Its stdout and stderr. `None` once they have closed.
    pipe: Option<Pipe>,
    printed: Tail,
    observer: &'a Observer<'a>,
}

pub(super) fn carry_out(request: &Request, observer: &Observer<'_>) -> Result<Answer> {
    let mut worker = Worker::start(request, observer)?;
    let answer = worker.answer();
    // The pipe is closed before the wait, because a guard that prints a message could block on a full pipe.
    worker.pipe = None;
    worker.launched.front.wait().log_failure();
    answer
}

impl<'a> Worker<'a> {
    fn start(request: &Request, observer: &'a Observer<'a>) -> Result<Self> {
        let (pipe, writer) = fd::pipe().cannot("make a pipe")?;
        fd::set_nonblocking(&pipe).cannot("make a pipe")?;
        let mut command = api::own_command();
        command.stdin(Stdio::null()).stdout(writer.try_clone().cannot("make a pipe")?).stderr(writer);
        // In this server's process group, a script's `kill 0` would reach the server and its client.
        shell::in_own_group(&mut command);
        let launched = api::mcp::start_worker(command, request)?;
        Ok(Self { launched, pipe: Some(pipe), printed: Tail::default(), observer })
    }

    fn answer(&mut self) -> Result<Answer> {
        let finished = loop {
            while !self.has_message() {}
            match self.launched.next_message()? {
                Message::Line(line) => (self.observer.on_line)(line),
                Message::Answer(answer) => break Some(answer.unwrap_or_else(|error| Answer::refusal(&error))),
                Message::TaskIsPrepared => break None,
            }
        };
        // The model does not see stderr. All that has been printed so far is Tenure's own.
        let notes = notes_in(&self.take_printed().text());
        let mut answer = match finished {
            Some(answer) => answer,
            None => {
                let record = self.await_task()?;
                tasks::answer(&record, &self.take_printed())
            }
        };
        if !notes.is_empty() {
            answer.value["notes"] = json!(notes);
        }
        Ok(answer)
    }

    /// The task is over when its record arrives. The pipe can't show that, since a kept program may hold it open for
    /// hours.
    fn await_task(&mut self) -> Result<Record> {
        let mut was_stopped = false;
        if !(self.observer.is_cancelled)() {
            self.launched.go_on();
        }
        loop {
            if (self.observer.is_cancelled)() && !was_stopped {
                was_stopped = true;
                self.launched.stop(true);
            }
            if self.has_message() {
                let record = self.launched.next_record()?;
                if record.outcome != Outcome::Running {
                    return Ok(record);
                }
            }
        }
    }

    /// Waits for a short time, and takes in what is printed meanwhile.
    fn has_message(&mut self) -> bool {
        if self.launched.has_record(Duration::ZERO) {
            return true;
        }
        let sources = [Some(self.launched.as_fd()), self.pipe.as_ref().map(AsFd::as_fd)];
        if let Some([_, true]) = fd::wait(sources, Some(CANCELLATION_POLL_INTERVAL)).log_failure() {
            self.read_pipe();
            if let Some(line) = self.printed.latest_line() {
                (self.observer.on_line)(line);
            }
        }
        false
    }

    fn read_pipe(&mut self) {
        if let Some(pipe) = &self.pipe
            && !self.printed.read(pipe)
        {
            self.pipe = None;
        }
    }

    fn take_printed(&mut self) -> Tail {
        self.read_pipe();
        std::mem::take(&mut self.printed)
    }
}

/// Each of Tenure's lines is a note. The lines that follow it, such as the end of a log, are part of that note.
fn notes_in(printed: &str) -> Vec<String> {
    let mut notes: Vec<String> = Vec::new();
    for line in printed.lines() {
        match (line.strip_prefix("tenure: "), notes.last_mut()) {
            (None, Some(note)) => *note += &format!("\n{line}"),
            (own, _) => notes.push(own.unwrap_or(line).into()),
        }
    }
    notes
}
