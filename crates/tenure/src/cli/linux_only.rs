//! Stands in on Windows for the verbs that work on systemd's slices.

use std::ffi::OsString;

use clap::Args;
use tenure_core::model::error::{Error, Result};

use super::Common;

#[derive(Args)]
pub(super) struct Arguments {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _words: Vec<OsString>,
}

pub(super) fn main(_: Arguments, _: &Common) -> Result<u8> {
    Err(Error::usage(
        "this verb is for systemd's slices, and Windows has none; cap a run with --memory, --pids or --cpus",
    ))
}
