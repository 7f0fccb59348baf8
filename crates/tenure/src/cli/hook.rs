use clap::Args;

use super::{Common, output};
use crate::agent::client::Client;
use crate::agent::hook;
use crate::keeper::say;
use crate::model::error::Result;

#[derive(Args)]
pub(super) struct Arguments {
    /// claude, codex or gemini
    pub(super) client: Client,
}

/// Always exits 0: to a client, another status may mean "block".
pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let answer = hook::answer(arguments.client, common.session.clone(), std::io::stdin().lock());
    if let Err(error) = answer.and_then(|answer| answer.map_or(Ok(()), |json| output::print(format!("{json}\n")))) {
        say(error);
    }
    Ok(0)
}
