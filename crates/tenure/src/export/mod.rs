//! `tenure export`: sends records to an OpenTelemetry collector, as spans.

mod answer;
mod collector;
mod exporter;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod otlp;
mod settings;

use std::time::Duration;

use clap::Args;
use tenure_core::api::caller::Caller;
use tenure_core::api::say;
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::text::{counted, printable};
use tenure_sys::fd;
use tenure_sys::interrupts::Interrupts;

use self::exporter::{Exporter, Tally};
use crate::cli::{Common, Format};

const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long an export that is about to exit waits in all, for a collector that asks it to.
const LONGEST_FINAL_WAIT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub(crate) struct Arguments {
    /// The collector's OTLP/HTTP address [default: $OTEL_EXPORTER_OTLP_ENDPOINT, else http://localhost:4318]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Go on sending new records; on TERM or Ctrl-C, send the rest and exit
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    if common.session.is_some() {
        return Err(Error::usage("export sends the records of every session: leave out --session"));
    }
    let (mut exporter, caller) = (Exporter::new(arguments.endpoint)?, common.caller()?);
    caller.require_state_folder()?;
    // The signals stay caught until this function returns, so that a second one does not cut the last batch short.
    let interrupts = if arguments.follow { Some(Interrupts::catch().cannot("catch signals")?) } else { None };
    if let Some(interrupts) = &interrupts {
        follow(&mut exporter, &caller, interrupts);
    }
    let sent = send_the_rest(&mut exporter, &caller);
    let tally = &exporter.tally;
    arguments.format.print(tally, || format!("Sent {}.\n", counted(tally.sent, "record", "records")))?;
    let code = print_losses(tally);
    if let Err(error) = sent {
        say(format_args!("{error}; the rest is kept for the next export"));
        return Ok(error.exit_code());
    }
    Ok(code)
}

fn follow(exporter: &mut Exporter, caller: &Caller, interrupts: &Interrupts) {
    let (mut backoff, mut told_of) = (PAUSE, 0);
    while interrupts.take().is_none() {
        let pause = match exporter.catch_up(caller) {
            Ok(()) => {
                backoff = PAUSE;
                if exporter.tally.rejected_spans > told_of {
                    told_of = exporter.tally.rejected_spans;
                    say_rejected(&exporter.tally);
                }
                PAUSE
            }
            Err(error) => {
                if backoff == PAUSE {
                    say(format_args!("{error}; trying again"));
                }
                backoff = (backoff * 2).min(LONGEST_PAUSE);
                exporter.retry_after.map_or_else(|| with_jitter(backoff), |asked| asked.max(PAUSE))
            }
        };
        fd::is_ready(interrupts, pause);
    }
}

/// From half of it to all of it, so that a fleet does not come back to a collector all at once.
fn with_jitter(pause: Duration) -> Duration {
    pause * (500 + (tenure_sys::random() % 501) as u32) / 1000
}

fn send_the_rest(exporter: &mut Exporter, caller: &Caller) -> Result<()> {
    let mut time_left = LONGEST_FINAL_WAIT;
    loop {
        let sent = exporter.catch_up(caller);
        match exporter.retry_after.map(|asked| asked.max(PAUSE)) {
            Some(pause) if pause <= time_left => {
                time_left -= pause;
                std::thread::sleep(pause);
            }
            _ => return sent,
        }
    }
}

/// Says what was lost on the way, and returns the exit code.
fn print_losses(tally: &Tally) -> u8 {
    if tally.damaged > 0 {
        say(format_args!("passed over {}", counted(tally.damaged, "damaged record", "damaged records")));
    }
    if tally.overtaken {
        say("the journal was full, and has dropped records that may not have been sent");
    }
    if tally.rejected_spans > 0 {
        say_rejected(tally);
        return 1;
    }
    if tally.damaged > 0 || tally.overtaken { 2 } else { 0 }
}

fn say_rejected(tally: &Tally) {
    say(format_args!("the collector discarded {} of the spans: {}", tally.rejected_spans, printable(&tally.rejection)));
}
