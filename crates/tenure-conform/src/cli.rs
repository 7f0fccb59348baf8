//! The command line.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::text::{Context, complain};
use crate::{fixture, report, run, scenarios, stage, standin};

/// Bad usage, or the observer or its cleanup failed.
pub const OBSERVER_FAILED: u8 = 125;

/// Grade a process supervisor from outside, with evidence that can be verified.
#[derive(Parser)]
#[command(name = "tenure-conform", version)]
enum Verb {
    /// Play the scenarios against a subject, and write the evidence and the verdicts
    ///
    /// Exits 0 when every row is as expected, 1 when a verdict differs, 2 when a row is
    /// inconclusive or was not run, and 125 when the observer or its cleanup failed.
    Run(run::Options),
    /// Check a run's files, and grade it again from its evidence
    ///
    /// Exits 0 when the evidence is whole and gives the recorded verdicts, whatever those are,
    /// and 1 when it does not.
    Verify {
        /// The folder that `run` wrote
        dir: PathBuf,
    },
    #[command(hide = true)]
    Trial { config: String },
    #[command(hide = true)]
    Fixture(fixture::Fixture),
    #[command(hide = true, subcommand)]
    StandIn(standin::Verb),
}

pub fn main() -> ExitCode {
    let result = match Verb::try_parse() {
        Ok(Verb::Run(options)) => run::run(&options),
        Ok(Verb::Verify { dir }) => Ok(report::verify(&dir)),
        Ok(Verb::Trial { config }) => play(&config).map(|()| 0),
        Ok(Verb::Fixture(fixture)) => fixture.play().cannot(format!("play {}", fixture.role)),
        Ok(Verb::StandIn(verb)) => standin::run(verb).cannot("stand in"),
        Err(usage) => {
            let _ = usage.print();
            Ok(if usage.use_stderr() { OBSERVER_FAILED } else { 0 })
        }
    };
    ExitCode::from(result.unwrap_or_else(|problem| {
        complain(&problem);
        OBSERVER_FAILED
    }))
}

fn play(config: &str) -> Result<(), String> {
    let config: stage::TrialConfig = serde_json::from_str(config).cannot("read the trial's config")?;
    let trial = scenarios::catalogue().into_iter().find(|t| t.name == config.trial);
    stage::play(config, &trial.ok_or("there is no such trial")?)
}
