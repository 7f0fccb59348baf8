//! A one-shot step: a task whose output goes to a log, as a service's does.

use std::process::{Command, Stdio};

use tenure_sys::fd::{self, Pipe};
use tenure_sys::log::LogFailure;

use crate::api::serve::{Output, Served};
use crate::guard::launch::{self, Launched};
use crate::model::error::{Cannot, Result};
use crate::model::names::Name;
use crate::model::record::{Outcome, Record};
use crate::plan::Plan;
use crate::store::Store;
use crate::store::log::{LogReader, LogWriter};

pub(super) struct Step {
    pub launched: Launched,
    /// `None` once every writer has closed it.
    pub pipe: Option<Pipe>,
    log: LogWriter,
    pub output: Output,
}

impl Step {
    pub fn begin(store: &Store, name: &Name, plan: Plan, mut command: Command) -> Result<Self> {
        let folder = store.service_folder(&plan.session, name, plan.place.as_ref());
        let log = LogWriter::open(&folder).cannot("open the step's log")?;
        let (pipe, writer) = fd::pipe().cannot("make a pipe")?;
        let second = fd::set_nonblocking(&pipe).and_then(|()| writer.try_clone()).cannot("make a pipe")?;
        command.stdin(Stdio::null()).stdout(writer).stderr(second);
        let output = Output::new(LogReader::from_end(&folder).log_failure());
        Ok(Self { launched: launch::launch(command, plan, Ok(store), None)?, pipe: Some(pipe), log, output })
    }

    /// The last record, if it has come. This does not wait.
    pub fn poll(&mut self) -> Option<Result<Record>> {
        if let Some(pipe) = &self.pipe
            && !self.log.copy_from(pipe, |_| {})
        {
            self.pipe = None;
        }
        while self.launched.has_record(std::time::Duration::ZERO) {
            match self.launched.next_record() {
                Ok(record) if record.outcome == Outcome::Running => {}
                last => return Some(last),
            }
        }
        None
    }

    pub fn finish(mut self, record: Result<Record>) -> Result<Served> {
        match self.pipe.take() {
            Some(pipe) => self.log.copy_rest(&pipe),
            None => self.log.end_line(),
        }
        self.launched.front.wait().log_failure();
        Ok(Served { log_tail: self.output.tail(), ..Served::new(record?) })
    }
}
