//! One fault at one point, and what a stage reports of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::calls::errno_name;

/// A system call, named so that it is found again in another run of the same scenario.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Point {
    /// The process's name, and how many of that name came before it.
    pub actor: String,
    pub call: String,
    /// Its path, with `N` for each number and id.
    pub object: String,
    /// How many such calls the actor has made before, since the injector was armed.
    pub repeat: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    /// The process dies before the call.
    Kill,
    /// The other guard does.
    KillPartner,
    KillBoth,
    /// A part of the private network does, or a container's init. The call then waits for the holder's next generation, if one is due.
    KillPart(Part),
    Fail(i32),
    /// So does every later call of that process which could fail in this way.
    KeepFailing(i32),
    /// The workload's processes die before the call. From then on, a stranger gets each PID that comes free.
    Reuse,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    /// The keeper of the holder.
    Keeper,
    /// That keeper and its front.
    Guards,
    Holder,
    Helper,
    Pasta,
    /// The first process of a container.
    Init,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Case {
    pub point: Point,
    pub fault: Fault,
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Point { actor, call, object, repeat } = &self.point;
        write!(out, "{actor} {call}({object})#{repeat} ")?;
        match self.fault {
            Fault::Fail(errno) => write!(out, "{}", errno_name(errno)),
            Fault::KeepFailing(errno) => write!(out, "lasting {}", errno_name(errno)),
            fault => write!(out, "{fault:?}"),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// From a run with no fault: every case that it offered.
    pub census: Vec<Case>,
    /// A run can take another course, and never come to the point.
    pub struck: bool,
    /// How many PIDs went to strangers.
    pub reused: usize,
    pub complaints: Vec<String>,
    pub transcript: String,
}
