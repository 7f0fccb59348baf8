//! `tenure logs`: prints or follows a service's output.

use std::io::{self, IsTerminal};

use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::logs;
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::text::printable_output;
use tenure_sys::fd::{self, AsFd};

use super::{Common, Format, output};

#[derive(Args)]
pub(super) struct Arguments {
    /// The service, live or ended
    #[arg(value_name = "NAME")]
    target: Target,
    /// Go on printing, through restarts, until the service ends
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
    /// Start with only the last N lines
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let mut log = logs::open(&caller, &arguments.target, arguments.follow)?;
    let so_far = log.so_far(arguments.tail).cannot("read the log")?;
    if arguments.format.json {
        let text = String::from_utf8_lossy(&so_far);
        return arguments
            .format
            .print(&serde_json::json!({ "lines": text.lines().collect::<Vec<_>>() }), String::new)
            .map(|()| 0);
    }
    let stdout = io::stdout();
    // A pipe or a file gets the bytes as they were written.
    let print = |bytes: Vec<u8>| {
        if stdout.is_terminal() {
            output::print(printable_output(&String::from_utf8_lossy(&bytes)))
        } else {
            output::print(bytes)
        }
    };
    print(so_far)?;
    // The write end of a pipe polls as ready only once its reader has gone.
    let sink = fd::is_pipe(&stdout).then(|| stdout.as_fd());
    while let Some(more) = log.more(sink).cannot("follow the log")? {
        print(more)?;
    }
    Ok(0)
}
