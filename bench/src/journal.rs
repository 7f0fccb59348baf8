//! Whether a long history slows anything down.

use std::fs::File;
use std::io::Write;

use crate::Result;
use crate::measure::{Report, Target, race, time};
use crate::rig::Rig;

pub fn run(long: &Rig, report: &mut Report) -> Result {
    let short = Rig::new(&long.tenure)?;
    fill(&short, 100)?;
    fill(long, 100_000)?;
    // `run` last, since it adds records.
    for verb in ["ps", "history --limit 20", "run -- /bin/true"] {
        let times = race(300, &mut [long.tenure(verb), short.tenure(verb)])?;
        report.ratio(&format!("{verb}: 100,000 records / 100"), times[0], times[1], Target::AtMost(1.2));
    }
    Ok(())
}

fn fill(rig: &Rig, count: usize) -> Result {
    time(&mut rig.tenure("run -- /bin/true"))?;
    add_copies(rig, count, |_, record| record)
}

/// Copies the journal's only record, with a real run after each batch to close the segment.
pub fn add_copies(rig: &Rig, count: usize, change: impl Fn(usize, String) -> String) -> Result {
    const BATCH: usize = 2000;
    let current = rig.home().join("journal/current.jsonl");
    let record = std::fs::read_to_string(&current)?;
    let id =
        serde_json::from_str::<serde_json::Value>(&record)?["id"].as_str().ok_or("the record has no id")?.to_owned();
    for first in (0..count).step_by(BATCH) {
        let copy = |number| change(number, record.replace(&id, &format!("{number:012}")));
        let batch: String = (first..count.min(first + BATCH)).map(copy).collect();
        File::options().append(true).create(true).open(&current)?.write_all(batch.as_bytes())?;
        time(&mut rig.tenure("run -- /bin/true"))?;
    }
    let kept = rig.json("history --all --json")?.as_array().map_or(0, Vec::len);
    if kept >= count { Ok(()) } else { Err(format!("the journal kept {kept} of {count} records").into()) }
}
