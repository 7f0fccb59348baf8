use clap::Args;
use tenure_core::api::say;
use tenure_core::model::error::Result;

use super::{Common, output};
use crate::agents::client::Client;
use crate::agents::hook;

#[derive(Args)]
pub(super) struct Arguments {
    /// claude, codex, gemini or opencode
    pub(super) client: Client,
}

/// Always exits 0: to a client, another status may mean "block".
pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let answer = hook::answer(arguments.client, common.session.clone(), std::io::stdin().lock());
    let printed = match answer {
        Ok(Some(json)) => output::print(format!("{json}\n")),
        Ok(None) => Ok(()),
        Err(error) => Err(error),
    };
    if let Err(error) = printed {
        say(error);
    }
    Ok(0)
}
