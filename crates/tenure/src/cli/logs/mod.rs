//! `tenure logs`: prints or follows the output of services.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod line;
mod printer;

use std::io::{self, IsTerminal};

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::find::Target;
use tenure_core::api::logs::{self, Interleaved};
use tenure_core::api::say;
use tenure_core::model::error::{Cannot, Result};
use tenure_core::model::text::printable_output;
use tenure_sys::fd::{self, AsFd};

pub(crate) use self::printer::Printer;
use super::{Common, Format, output};

#[derive(Args)]
pub(super) struct Arguments {
    /// The services and steps, live or ended [default: all of this stack]
    #[arg(value_name = "NAME")]
    targets: Vec<Target>,
    /// Go on printing, through restarts, until the named services have ended
    #[arg(long, short)]
    follow: bool,
    /// Start with only the last N lines of each
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
    /// Put the time before each line
    #[arg(long, short)]
    timestamps: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let needs_times = arguments.timestamps || (arguments.follow && arguments.format.json);
    match &arguments.targets[..] {
        [target] if !needs_times => print_as_written(&caller, target, &arguments)?,
        _ => print_interleaved(&caller, &arguments)?,
    }
    Ok(0)
}

fn print_as_written(caller: &Caller, target: &Target, arguments: &Arguments) -> Result<()> {
    let mut log = logs::open(caller, target, arguments.follow)?;
    let so_far = match arguments.tail {
        Some(lines) if arguments.format.json || !io::stdout().is_terminal() => log.tail_for_script(lines),
        tail => log.so_far(tail),
    };
    let so_far = so_far.cannot("read the log")?;
    if arguments.format.json {
        let text = String::from_utf8_lossy(&so_far);
        return arguments.format.print(&serde_json::json!({ "lines": text.lines().collect::<Vec<_>>() }), String::new);
    }
    let stdout = io::stdout();
    // A pipe or a file gets the bytes as they were written.
    let print = |bytes: Vec<u8>| {
        if stdout.is_terminal() {
            output::print_unless_closed(printable_output(&String::from_utf8_lossy(&bytes)))
        } else {
            output::print_unless_closed(bytes)
        }
    };
    // The write end of a pipe polls as ready only once its reader has gone.
    let sink = fd::is_write_end_of_pipe(&stdout).then(|| stdout.as_fd());
    let mut is_read = print(so_far)?;
    while is_read && let Some(more) = log.more(sink).cannot("follow the log")? {
        is_read = print(more)?;
    }
    Ok(())
}

fn print_interleaved(caller: &Caller, arguments: &Arguments) -> Result<()> {
    let Arguments { ref targets, follow, tail, timestamps, format } = *arguments;
    let mut logs = Interleaved::open(caller, targets, follow)?;
    let so_far = logs.so_far(tail)?;
    if format.json && !follow {
        #[derive(serde::Serialize)]
        struct All<'a> {
            entries: Vec<printer::Entry<'a>>,
        }
        let entries = so_far.iter().flat_map(|lines| printer::entries(logs.labels(), lines)).collect();
        return format.print(&All { entries }, String::new);
    }
    if logs.labels().is_empty() && !format.json {
        let next = if follow { "waiting for one to start" } else { "`tenure ps --all` shows what runs elsewhere" };
        say(format_args!("no service of session {} has a log here; {next}", caller.scope()));
    }
    let printer = if format.json { Printer::Json } else { Printer::text(targets.len() != 1, timestamps) };
    if printer.print(logs.labels(), &so_far)? {
        drop(so_far);
        printer.follow(&mut logs, None)?;
    }
    Ok(())
}
