//! `tenure init CLIENT`: adds Tenure to a client's settings, or takes it out, and prints the change. With no
//! client it is `stack::init`.

use clap::Args;
use tenure_core::api::say;
use tenure_core::model::error::Result;
use tenure_core::model::text::printable;

use super::{Common, Format};
use crate::agents::client::Client;
use crate::agents::init::{self, Change, Request};

#[derive(Args)]
pub(super) struct Arguments {
    /// claude, codex, gemini or opencode; without one, tenure.toml is written
    client: Option<Client>,
    /// Change your own settings, for every project, instead of this project's
    #[arg(long, requires = "client")]
    user: bool,
    /// Also let the agent keep a server inside its sandbox (claude, codex); --dry-run says what that allows
    #[arg(long, requires = "client")]
    sandbox: bool,
    /// Also let the agent run `tenure ps`, `report` and `history` without asking (claude)
    #[arg(long, requires = "client")]
    allow_reads: bool,
    /// Take out the hooks, and all else that was added
    #[arg(long, requires = "client")]
    undo: bool,
    /// Show the change, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, _: &Common) -> Result<u8> {
    let Arguments { client, user, sandbox, allow_reads, undo, dry_run, format } = arguments;
    let Some(client) = client else { return crate::stack::init::main(dry_run, format) };
    let request = Request { client, user, sandbox, allow_reads, undo, dry_run };
    let change = init::init(&request)?;
    format.print(&change, || describe(&request, &change))?;
    for warning in &change.warnings {
        say(printable(warning));
    }
    Ok(0)
}

fn describe(request: &Request, change: &Change) -> String {
    let mut text = describe_hooks(request, change) + &describe_settings(change);
    if !change.allows.is_empty() {
        text += "What this allows:\n";
        text.extend(change.allows.iter().map(|line| format!("- {line}\n")));
    }
    if request.undo || !change.written {
        return text;
    }
    let (client, user) = (request.client, if request.user { " --user" } else { "" });
    text += &format!("{}\n", client.next_step());
    match client {
        Client::Claude if request.sandbox && !request.user => {
            text += "settings.local.json names a folder of yours, so keep it out of git.\n";
        }
        Client::Codex if request.sandbox && !request.user => {
            text += "It reads this config.toml only in a project that you trust. If you commit the file, it changes \
                     the sandbox of all who trust the project.\n";
        }
        _ => {}
    }
    if client == Client::Claude && !request.allow_reads {
        text +=
            &format!("To let it run `tenure ps` and the like without asking: tenure init claude{user} --allow-reads\n");
    }
    text + &format!("To undo: tenure init {client}{user} --undo\n")
}

fn describe_hooks(request: &Request, change: &Change) -> String {
    let file = printable(&change.file);
    let hooks = change.added.iter().map(|hook| ('+', hook)).chain(change.removed.iter().map(|hook| ('-', hook)));
    let lines: String = hooks
        .map(|(sign, hook)| format!("{sign} {:<19} {}\n", printable(&hook.event), printable(&hook.command)))
        .collect();
    match (lines.is_empty(), change.written, request.undo) {
        (true, _, true) => format!("{file} has no hooks of Tenure's.\n"),
        (true, _, false) => format!("{file} has Tenure's hooks already.\n"),
        (false, false, _) => format!("Would change the hooks in {file}:\n{lines}"),
        (false, true, true) => format!("Removed from {file}:\n{lines}"),
        (false, true, false) => format!("Added to {file}:\n{lines}"),
    }
}

fn describe_settings(change: &Change) -> String {
    let mut text = String::new();
    for settings in change.settings.chunk_by(|one, next| one.file == next.file) {
        let verb = if change.written { "Changed" } else { "Would change" };
        text += &format!("{verb} the settings in {}:\n", printable(&settings[0].file));
        for setting in settings {
            for (sign, value) in [('-', &setting.removed), ('+', &setting.added)] {
                if let Some(value) = value {
                    text += &format!("{sign} {}: {}\n", printable(&setting.key), printable(value));
                }
            }
        }
    }
    text
}
