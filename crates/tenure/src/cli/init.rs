//! `tenure init CLIENT`: adds Tenure's hooks to a client's settings, or removes them, and prints the change. With no
//! client it is `stack::init`.

use clap::Args;
use tenure_core::model::error::Result;
use tenure_core::model::text::printable;

use super::{Common, Format};
use crate::agents::client::Client;
use crate::agents::init::{self, Change, Request};

#[derive(Args)]
pub(super) struct Arguments {
    /// claude, codex or gemini; without one, tenure.toml is written
    client: Option<Client>,
    /// Change your own settings, for every project, instead of this project's
    #[arg(long, requires = "client")]
    user: bool,
    /// Take the hooks out again
    #[arg(long, requires = "client")]
    undo: bool,
    /// Show the change, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, _: &Common) -> Result<u8> {
    let Arguments { client, user, undo, dry_run, format } = arguments;
    let Some(client) = client else { return crate::stack::init::main(dry_run, format) };
    let request = Request { client, user, undo, dry_run };
    let change = init::init(&request)?;
    format.print(&change, || describe(&request, &change))?;
    Ok(0)
}

fn describe(request: &Request, change: &Change) -> String {
    let (file, client) = (printable(&change.file), request.client);
    let hooks = change.added.iter().map(|hook| ('+', hook)).chain(change.removed.iter().map(|hook| ('-', hook)));
    let lines: String = hooks
        .map(|(sign, hook)| format!("{sign} {:<19} {}\n", printable(&hook.event), printable(&hook.command)))
        .collect();
    let user = if request.user { " --user" } else { "" };
    match (lines.is_empty(), change.written, request.undo) {
        (true, _, true) => format!("{file} has no hooks of Tenure's.\n"),
        (true, _, false) => format!("{file} has Tenure's hooks already.\n"),
        (false, false, _) => format!("Would change the hooks in {file}:\n{lines}"),
        (false, true, true) => format!("Removed from {file}:\n{lines}"),
        (false, true, false) => {
            format!("Added to {file}:\n{lines}{}\nTo undo: tenure init {client}{user} --undo\n", client.next_step())
        }
    }
}
