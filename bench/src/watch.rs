//! How soon after an edit a watched service is asked to stop.

use std::fs;
use std::time::Duration;

use crate::Result;
use crate::fixture::now;
use crate::measure::{Report, Target, median};
use crate::rig::Rig;

const ROUNDS: usize = 21;
const FOLDERS: usize = 100;
const FILES_IN_FOLDER: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(10);

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let file = |folder: usize, file: usize| rig.folder.path().join(format!("src/{folder}/{file}.py"));
    for folder in 0..FOLDERS {
        fs::create_dir_all(rig.folder.path().join(format!("src/{folder}")))?;
        for number in 0..FILES_IN_FOLDER {
            fs::write(file(folder, number), "pass\n".repeat(200))?;
        }
    }
    let serve = "serve web --json --watch --sources src -- FIXTURE listen 0";
    let mut times = Vec::new();
    for round in 0..ROUNDS {
        // After the first round this only waits until the next generation is ready.
        rig.json(serve)?;
        let server = format!("/proc/{}", rig.json("top --json")?[0]["processes"][0]["pid"]);
        let edited = now();
        fs::write(file(round, 0), "edited")?;
        // The server dies of the TERM at once, so its end is an upper bound.
        while fs::exists(&server)? {
            if now() > edited + TIMEOUT {
                return Err("an edit did not restart the service".into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        times.push(now() - edited);
        while rig.json("show web --json")?["lease"]["generation"] == round + 1 && now() < edited + TIMEOUT {}
    }
    let worst = times.iter().max().copied().unwrap_or_default();
    let what = format!("an edit to the restart's TERM, among {} files", FOLDERS * FILES_IN_FOLDER);
    report.figure(&what, median(times).as_secs_f64() * 1e3, "ms", Target::AtMost(200.0), &format!("worst {worst:.2?}"));
    Ok(())
}
