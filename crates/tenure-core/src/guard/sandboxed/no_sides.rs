//! Windows has neither process, since `mcp --sandbox` is refused there.

use std::ffi::OsString;

use crate::model::error::Error;

pub fn run(_: &[OsString]) -> Error {
    Error::usage(super::NOT_FOR_USERS)
}
