//! What the relay and init tell each other. After an upgrade, init is of a later release than the relay.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use tenure_sys::environment::Environment;

use crate::model::record::Exit;
use crate::wire::Version;

/// The relay's first message. Each later one is a signal for the command.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub version: Version,
    pub command: Vec<OsString>,
    pub environment: Environment,
    pub folder: OsString,
}

/// Init's only message.
#[derive(Serialize, Deserialize)]
pub(super) struct Ended {
    pub exit: Exit,
    /// The sandbox stays until they have ended too.
    pub has_leftovers: bool,
}
