use clap::Args;
use tenure_core::model::error::Result;

use super::Common;
use crate::agents::mcp;

#[derive(Args)]
pub(super) struct Arguments {}

pub(super) fn main(_: Arguments, common: &Common) -> Result<u8> {
    mcp::serve(common.session.clone()).map(|()| 0)
}
