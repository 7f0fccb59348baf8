//! Runs the targets that `FUZZ_TARGET` names, for `FUZZ_SECONDS` of CPU time. Their seeds and files go under
//! `FUZZ_FOLDER`. Without `FUZZ_TARGET`, it lists the names.
#![no_main]

mod watchdog;
mod windows;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, process};

use tenure::fuzz::Target;

static CHOSEN: LazyLock<(Vec<Target>, PathBuf)> = LazyLock::new(|| {
    let mut targets = tenure::fuzz::targets();
    targets.push(windows::COMMAND_LINE);
    let Ok(name) = env::var("FUZZ_TARGET") else {
        for name in BTreeSet::from_iter(targets.iter().map(|target| target.name)) {
            println!("{name}");
        }
        process::exit(0);
    };
    targets.retain(|target| target.name == name);
    assert!(!targets.is_empty(), "there is no target {name}");

    let folder = PathBuf::from(env::var_os("FUZZ_FOLDER").expect("FUZZ_FOLDER is set"));
    for (number, seed) in targets.iter().flat_map(|target| target.seeds).enumerate() {
        fs::write(folder.join(format!("seeds/{number}")), seed).expect("the seeds' folder is writable");
    }
    let seconds = env::var("FUZZ_SECONDS").ok().and_then(|text| text.parse().ok()).expect("FUZZ_SECONDS is a number");
    watchdog::start(Duration::from_secs(seconds));
    (targets, folder.join("state"))
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |input: &[u8]| {
    let (targets, folder) = &*CHOSEN;
    watchdog::note_next_input();
    for target in targets {
        (target.check)(input, folder);
    }
});
