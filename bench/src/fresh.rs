//! What it costs `with` to see that a service is fresh.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::measure::{Report, Target, race, time};
use crate::rig::Rig;

const FILES_IN_A_FOLDER: usize = 25;
const ROUNDS: usize = 30;
/// Each service's name and flags.
const SERVICES: [(&str, &str); 3] = [("sources", "--sources src/**"), ("reloads", "--reloads"), ("neither", "")];

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let (small, _) = measure(&Rig::new(&rig.tenure)?, 5_000)?;
    let (large, git) = measure(rig, 50_000)?;
    for (index, (name, _)) in SERVICES.iter().enumerate() {
        report.ratio(&format!("{name}: with adds / git status, 50,000 files"), large[index], git, Target::AtMost(1.5));
        let what = format!("{name}: with adds, 50,000 files / 5,000");
        report.ratio(&what, large[index], small[index], Target::AtMost(10.0));
    }
    let empty = Rig::new(&rig.tenure)?;
    let plain = race(300, &mut [rig.tenure("run -- /bin/true"), empty.tenure("run -- /bin/true")])?;
    report.ratio("run: beside those 50,000 files / in an empty folder", plain[0], plain[1], Target::None);
    Ok(())
}

/// How much longer than a plain `run` a `with` takes for each service, and the time of `git status`.
fn measure(rig: &Rig, files: usize) -> Result<(Vec<Duration>, Duration)> {
    make_repository(rig, files)?;
    let mut commands: Vec<Command> = Vec::new();
    for (name, flags) in SERVICES {
        rig.json(&format!("serve {name} {flags} --quiet --json -- FIXTURE listen 0"))?;
        commands.push(rig.tenure(&format!("with {name} -- /bin/true")));
    }
    commands.extend([rig.tenure("run -- /bin/true"), rig.command("git", "status")]);
    let mut times = race(ROUNDS, &mut commands)?;
    let (git, plain) = (times.pop().unwrap_or_default(), times.pop().unwrap_or_default());

    // A quick answer is worth nothing unless it was the right one.
    for (name, fresh) in [("sources", Some(true)), ("reloads", None), ("neither", Some(true))] {
        time(&mut rig.tenure(&format!("with {name} -- /bin/true")))?;
        let seen = &rig.json("history --limit 1 --json")?[0]["attribution"][0];
        if seen["fresh"].as_bool() != fresh || seen["generation"] != 1 {
            return Err(format!("{name} was not found fresh: {seen}").into());
        }
    }
    Ok((times.into_iter().map(|with| with.saturating_sub(plain)).collect(), git))
}

pub fn make_repository(rig: &Rig, files: usize) -> Result {
    let root = rig.folder.path();
    for number in 0..files {
        let index = number / FILES_IN_A_FOLDER;
        let folder = root.join(format!("src/package{}/module{}", index / 40, index % 40));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("file{number}.py")), format!("value = {number}\n").repeat(20))?;
    }
    fs::write(root.join(".gitignore"), "/state\n/listened-*\n")?;
    // Git reads a file again at each status if it is as new as the index.
    std::thread::sleep(Duration::from_secs(2));
    for words in ["init -q", "add -A", "-c gc.auto=0 -c user.name=bench -c user.email=bench@localhost commit -qm files"]
    {
        time(&mut rig.command("git", words))?;
    }
    Ok(())
}
