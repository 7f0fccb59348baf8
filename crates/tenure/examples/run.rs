//! Runs a command with a timeout, and reads what happened.
//!
//!     cargo run --example run -- sh -c 'sleep 600 & echo hello'

use std::process::ExitCode;
use std::time::Duration;

use tenure::{Verdict, Workload};

fn main() -> Result<ExitCode, tenure::Error> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().unwrap_or("true".into());
    let record = Workload::new(program).args(words).timeout(Duration::from_secs(600)).run()?;

    println!("outcome: {}", record.outcome);
    for process in record.cleanup.iter().flat_map(|cleanup| &cleanup.ended) {
        println!("ended a leftover: {}", process.command);
    }
    // The outcome alone is not enough: a command can succeed and leave processes that could not be ended.
    let verdict = Verdict::of(&record);
    println!("verdict: {verdict}");
    Ok(verdict.exit_code().into())
}
