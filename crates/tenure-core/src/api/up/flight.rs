//! A service or a step that `up` has started and is waiting for.

use std::time::Duration;

use tenure_sys::fd::{AsFd, BorrowedFd};

use super::step::Step;
use crate::api::serve::{Served, Starting};
use crate::guard::launch::Launched;
use crate::model::error::Result;

pub(super) enum Flight<'a> {
    Service(Box<Starting<'a>>),
    Step(Box<Step>),
}

impl Flight<'_> {
    pub fn launched(&self) -> &Launched {
        match self {
            Self::Service(starting) => &starting.launched,
            Self::Step(step) => &step.launched,
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let pipe = if let Self::Step(step) = self { step.pipe.as_ref() } else { None };
        pipe.map(AsFd::as_fd).into_iter().chain([self.launched().as_fd()])
    }

    pub fn latest_line(&mut self) -> String {
        match self {
            Self::Service(starting) => starting.output.latest_line(),
            Self::Step(step) => step.output.latest_line(),
        }
    }

    /// The result if it has come, else the flight back.
    pub fn land(self) -> Result<Result<Served>, Self> {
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
