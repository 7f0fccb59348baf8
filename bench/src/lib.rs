//! Tenure's speed and memory, each as a ratio to a peer in the same run. `bench/run` builds and calls this.
#![cfg(target_os = "linux")]

mod fixture;
mod fresh;
mod hook;
mod idle;
mod journal;
mod logs;
mod measure;
mod network;
mod old_state;
mod peers;
mod port;
mod proxy;
mod rig;
mod serve;
mod sessions;
mod soak;
mod stack;
mod start;
mod teardown;
mod watch;

use std::process::ExitCode;

use measure::Report;
use rig::Rig;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Benchmark = fn(&Rig, &mut Report) -> Result;

const BENCHMARKS: [(&str, Benchmark); 17] = [
    ("start", start::run),
    ("peers", peers::run),
    ("teardown", teardown::run),
    ("idle", idle::run),
    ("journal", journal::run),
    ("old-state", old_state::run),
    ("port", port::run),
    ("proxy", proxy::run),
    ("network", network::run),
    ("serve", serve::run),
    ("logs", logs::run),
    ("fresh", fresh::run),
    ("watch", watch::run),
    ("stack", stack::run),
    ("sessions", sessions::run),
    ("hook", hook::run),
    ("soak", soak::run),
];

pub fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let passed = match words.split_first() {
        Some((first, rest)) if first == "fixture" => fixture::main(rest).map(|()| true),
        Some((tenure, chosen)) => run(tenure, chosen),
        None => Err("usage: tenure-bench TENURE [BENCHMARK]...".into()),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("tenure-bench: {error}");
            ExitCode::from(2)
        }
    }
}

fn run(tenure: &str, chosen: &[String]) -> Result<bool> {
    if let Some(unknown) = chosen.iter().find(|name| BENCHMARKS.iter().all(|(known, _)| known != name)) {
        return Err(format!("there is no benchmark '{unknown}'").into());
    }
    let mut report = Report::default();
    for (name, benchmark) in BENCHMARKS {
        let is_chosen = if chosen.is_empty() { name != "soak" } else { chosen.iter().any(|it| it == name) };
        if is_chosen {
            println!("\n{name}");
            benchmark(&Rig::new(tenure)?, &mut report)?;
        }
    }
    Ok(report.all_met())
}
