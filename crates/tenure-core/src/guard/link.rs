//! The pipes between front and keeper. Each also learns from them that the other has died.

use serde::{Deserialize, Serialize};
use tenure_sys::fd::Pipe;
use tenure_sys::log::LogFailure;

use crate::model::process::Pid;
use crate::model::signal::Signal;
use crate::wire::{self, Inbox};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum ToKeeper {
    /// This witness is in place, and every signal that came before it has been passed on. The command may run only
    /// after the first of these, or a signal to the caller's group could reach it twice.
    Watching { witness: Option<Pid> },
    /// The caller has sent this signal, to front alone or to its whole process group.
    Signal { signal: Signal, sender: Pid, to_group: bool },
    /// The answer to [`ToFront::Flush`].
    Flushed,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum ToFront {
    /// Pass on every signal that has arrived.
    Flush {
        /// No command follows, so the witness is not needed any more.
        is_last: bool,
        /// The keeper waits for [`ToKeeper::Flushed`].
        wants_answer: bool,
    },
    /// The command has been stopped, so front is to stop too.
    Stopped {
        signal: Signal,
        leader: Option<Pid>,
    },
    Continued,
}

/// One end of the link. It receives messages of type `In`.
pub(super) struct Link<In> {
    /// It must not block, because the other side may be dead or stopped.
    pub outgoing: Pipe,
    pub incoming: Inbox<In>,
}

impl<In> Link<In> {
    pub fn send(&self, message: impl Serialize) {
        wire::send(&self.outgoing, &message).log_failure();
    }
}
