//! A service or a step that `up` has started and is waiting for.

use std::time::Duration;

use tenure_sys::fd::{AsFd, BorrowedFd};

use super::step::Step;
use crate::api::serve::{Served, Starting};
use crate::guard::launch::Launched;
use crate::model::error::Result;

pub(super) enum Pending<'a> {
    Service(Box<Starting<'a>>),
    Step(Box<Step>),
}

impl Pending<'_> {
    pub fn launched(&self) -> &Launched {
        match self {
            Self::Service(starting) => &starting.launched,
            Self::Step(step) => &step.launched,
        }
    }

    /// The descriptors that become readable when there is output or a record.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let mut descriptors = Vec::new();
        if let Self::Step(step) = self
            && let Some(pipe) = &step.pipe
        {
            descriptors.push(pipe.as_fd());
        }
        descriptors.push(self.launched().as_fd());
        descriptors
    }

    pub fn latest_line(&mut self) -> String {
        match self {
            Self::Service(starting) => starting.output.latest_line(),
            Self::Step(step) => step.output.latest_line(),
        }
    }

    /// Returns the result if it has come, and otherwise gives `self` back. This does not wait for the command.
    pub fn try_finish(self) -> Result<Result<Served>, Self> {
        match self {
            Self::Service(starting) if starting.launched.has_record(Duration::ZERO) => {
                Ok(starting.finish().map(|(served, _front)| served))
            }
            Self::Service(_) => Err(self),
            Self::Step(mut step) => match step.poll() {
                Some(record) => Ok(step.finish(record)),
                None => Err(Self::Step(step)),
            },
        }
    }
}
