//! Runs a command with a timeout, and reads what happened.
//!
//!     cargo run --example run -- sh -c 'sleep 600 & echo hello'

use std::process::ExitCode;
use std::time::Duration;

use tenure::{Outcome, Workload};

fn main() -> Result<ExitCode, tenure::Error> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().unwrap_or("true".into());
    let record = Workload::new(program).args(words).timeout(Duration::from_secs(600)).run()?;

    println!("outcome: {}", record.outcome);
    for process in record.cleanup.iter().flat_map(|cleanup| &cleanup.ended) {
        println!("ended a leftover: {}", process.command);
    }
    Ok(if record.outcome == Outcome::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
