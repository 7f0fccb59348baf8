use clap::Args;
use tenure_core::model::error::Result;

use super::Common;
use crate::agents::mcp::{self, Options};

#[derive(Args)]
pub(super) struct Arguments {
    /// For Codex: run every command in the sandbox that its call brings, and refuse a call that brings none
    #[arg(long)]
    sandbox: bool,
}

pub(super) fn main(Arguments { sandbox }: Arguments, common: &Common) -> Result<u8> {
    let is_read_only = std::env::var_os("TENURE_MCP_READ_ONLY").is_some_and(|value| value == "1");
    mcp::serve(Options { session: common.session.clone(), keeps_sandbox: sandbox, is_read_only }).map(|()| 0)
}
