//! The cost of wrapping a command that does nothing, for one caller and for many.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

use crate::Result;
use crate::measure::{Report, Target, median, race, time};
use crate::rig::{Rig, installed};

const TARGET: Target = Target::AtMost(1.15);
const FLAGS: &str = "--name job --timeout 10 --grace 5s --label a=b --session s --quiet";
/// These two add work of their own: a fifth process, and a sync to disk.
const COSTLY_FLAGS: [&str; 2] = ["--attempts 2", "--record record"];
const ROUNDS: usize = 2000;
const CALLERS: usize = 16;
const RUNS_EACH: usize = 50;
const TURNS: usize = 9;

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let timeout = installed("timeout").ok_or("GNU timeout is not installed")?;
    let peer = || rig.command(&timeout, "10 /bin/true");
    let mut executables = vec![("", install(rig, &rig.tenure, "packaged")?, TARGET)];
    let from_disk = install(rig, &rig.tenure, "from-disk")?;
    drop_from_page_cache(&from_disk)?;
    executables.push(("as after a reboot: ", from_disk, TARGET));
    if let Some(built) = std::env::var_os("TENURE_BENCH_INSTALLED") {
        executables.push(("cargo install: ", install(rig, Path::new(&built), "from-cargo")?, Target::None));
    }

    for (index, backend) in rig.backends()?.into_iter().enumerate() {
        println!("  On the {backend} back end:");
        // The first is the one that Tenure chooses by itself.
        let choice = if index == 0 { String::new() } else { format!("--backend {backend}") };
        let ours =
            |executable: &Path, flags: &str| rig.command(executable, &format!("run {choice} {flags} -- /bin/true"));
        for (prefix, executable, target) in &executables {
            for (what, flags) in [("run", ""), ("run with six flags", FLAGS)] {
                let times = race(ROUNDS, &mut [ours(executable, flags), peer()])?;
                report.ratio(&format!("{prefix}{what} / timeout"), times[0], times[1], *target);
            }
        }
        for flags in COSTLY_FLAGS {
            let times = race(ROUNDS, &mut [ours(&executables[0].1, flags), peer()])?;
            report.ratio(&format!("run {flags} / timeout"), times[0], times[1], TARGET);
        }
        let with_flags = || ours(&executables[0].1, FLAGS);
        let turns = (0..TURNS).map(|_| Ok((crowd(&with_flags)?, crowd(&peer)?)));
        let (own_times, peers) = turns.collect::<Result<(Vec<_>, Vec<_>)>>()?;
        let what = format!("runs a second from {CALLERS} callers, with six flags / timeout's");
        report.ratio(&what, median(peers), median(own_times), Target::AtLeast(0.8));
    }
    Ok(())
}

/// Copies an executable, as a package does. How a file came into the page cache decides the size of its pieces there,
/// and so what mapping it costs. A copy gives each run of the benchmark the same start.
pub fn install(rig: &Rig, executable: &Path, name: &str) -> Result<PathBuf> {
    let copy = rig.folder.path().join(name);
    fs::copy(executable, &copy)?;
    File::open(&copy)?.sync_all()?;
    Ok(copy)
}

/// The next start then reads the file from disk, which leaves it in single pages.
fn drop_from_page_cache(executable: &Path) -> Result {
    Ok(fadvise(File::open(executable)?, 0, None, Advice::DontNeed)?)
}

/// The time that all the callers take together.
fn crowd(command: &(dyn Fn() -> Command + Sync)) -> Result<Duration> {
    let caller = || (0..RUNS_EACH).try_for_each(|_| time(&mut command()).map(drop)).map_err(|error| error.to_string());
    let began = Instant::now();
    std::thread::scope(|scope| {
        let callers: Vec<_> = (0..CALLERS).map(|_| scope.spawn(caller)).collect();
        callers.into_iter().try_for_each(|caller| caller.join().map_err(|_| "a caller panicked")?)
    })?;
    Ok(began.elapsed())
}
