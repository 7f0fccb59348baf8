//! The cost of wrapping a command that does nothing, for one caller and for many.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

use crate::Result;
use crate::measure::{Report, Target, median, race, time};
use crate::rig::{Rig, installed};

const TARGET: Target = Target::AtMost(1.25);
const ALL_THREE: &str = "--name job --timeout 10 --quiet";
const ROUNDS: usize = 2000;
const CALLERS: usize = 16;
const RUNS_EACH: usize = 50;
const TURNS: usize = 9;

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let timeout = installed("timeout").ok_or("GNU timeout is not installed")?;
    let peer = || rig.command(&timeout, "10 /bin/true");
    let packaged = install(rig, &rig.tenure, "packaged")?;
    let plain = || rig.command(&packaged, "run -- /bin/true");
    let mut compare = |what: &str, command, target| -> Result {
        let times = race(ROUNDS, &mut [command, peer()])?;
        report.ratio(&format!("{what} / timeout"), times[0], times[1], target);
        Ok(())
    };

    println!("  The packaged executable, on the {} back end:", rig.backends()?[0]);
    for (flags, target) in [
        ("", TARGET),
        ("--name job", TARGET),
        ("--timeout 10", TARGET),
        ("--quiet", TARGET),
        (ALL_THREE, TARGET),
        // Any other flag is parsed by clap.
        ("--grace 5s", Target::None),
        ("--backend subreaper", Target::None),
    ] {
        let command = rig.command(&packaged, &format!("run {flags} -- /bin/true"));
        compare(format!("run {flags}").trim_end(), command, target)?;
    }
    let from_disk = install(rig, &rig.tenure, "from-disk")?;
    drop_from_page_cache(&from_disk)?;
    for flags in ["", ALL_THREE] {
        let command = rig.command(&from_disk, &format!("run {flags} -- /bin/true"));
        compare(format!("as after a reboot: run {flags}").trim_end(), command, TARGET)?;
    }
    if let Some(built) = std::env::var_os("TENURE_BENCH_INSTALLED") {
        let from_cargo = install(rig, Path::new(&built), "from-cargo")?;
        for flags in ["", ALL_THREE] {
            let command = rig.command(&from_cargo, &format!("run {flags} -- /bin/true"));
            compare(format!("cargo install: run {flags}").trim_end(), command, Target::None)?;
        }
    }

    let turns = (0..TURNS).map(|_| Ok((crowd(&plain)?, crowd(&peer)?)));
    let (ours, peers) = turns.collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let what = format!("runs a second from {CALLERS} callers / timeout's");
    report.ratio(&what, median(peers), median(ours), Target::AtLeast(0.9));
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
