//! The two processes, outside the sandbox and inside it.

mod init;
mod messages;
mod relay;

use std::ffi::OsString;

use crate::model::error::Error;

/// The whole of the relay's or init's process. `words` follow [`crate::policy::ROLE`].
pub fn run(words: &[OsString]) -> Error {
    match words {
        [side, policy, command @ ..] if side == crate::policy::OUTSIDE => relay::run(policy, command).unwrap_err(),
        [side, orders, reports] if side == init::INSIDE => init::run(orders, reports).unwrap_err(),
        _ => Error::usage(super::NOT_FOR_USERS),
    }
}
