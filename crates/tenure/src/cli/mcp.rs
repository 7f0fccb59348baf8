use clap::Args;

use super::Common;
use crate::agent::mcp;
use crate::model::error::Result;

#[derive(Args)]
pub(super) struct Arguments {}

pub(super) fn main(_: Arguments, common: &Common) -> Result<u8> {
    mcp::serve(common.session.clone()).map(|()| 0)
}
