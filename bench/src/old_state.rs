//! Whether years of conversations slow a new one down, and how much memory the readers of a long journal take.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::measure::{Report, Target, median, race, time};
use crate::rig::{Rig, installed};
use crate::{Result, journal};

const CONVERSATIONS: usize = 20_000;
const RECORDS: usize = 100_000;
const ROUNDS: usize = 100;
const FLAT: Target = Target::AtMost(1.5);

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    for (how, is_ended) in [("ended", true), ("abandoned", false)] {
        let rigs = [Rig::new(&rig.tenure)?, Rig::new(&rig.tenure)?];
        fill(&rigs[0], CONVERSATIONS, RECORDS, is_ended)?;
        fill(&rigs[1], CONVERSATIONS / 10, RECORDS / 10, is_ended)?;
        compare(&rigs, how, report)?;
    }
    measure_memory(rig, report)
}

fn passed_test() -> Value {
    json!({"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {"command": "npm test"}, "tool_response": {}})
}

/// Copies of a real conversation's file and of its record.
fn fill(rig: &Rig, conversations: usize, records: usize, is_ended: bool) -> Result {
    time(&mut rig.hook("first", passed_test())?)?;
    if is_ended {
        time(&mut rig.tenure("session end claude@first"))?;
    }
    let sessions = rig.home().join("sessions");
    for number in 0..conversations {
        let folder = sessions.join(format!("claude@old-{number}"));
        fs::create_dir(&folder)?;
        fs::copy(sessions.join("claude@first/session.json"), folder.join("session.json"))?;
    }
    journal::add_copies(rig, records, |number, record| {
        record.replace("claude@first", &format!("claude@old-{}", number * conversations / records))
    })
}

fn compare(rigs: &[Rig; 2], how: &str, report: &mut Report) -> Result {
    let (mut stops, mut reports) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for round in 0..ROUNDS {
        let conversation = format!("new-{round}");
        for (index, rig) in rigs.iter().enumerate() {
            time(&mut rig.hook(&conversation, passed_test())?)?;
            stops[index].push(time(&mut rig.hook(&conversation, json!({"hook_event_name": "Stop"}))?)?);
            reports[index].push(time(&mut rig.tenure(&format!("report --session claude@{conversation}")))?);
        }
    }
    let runs = race(ROUNDS, &mut rigs.each_ref().map(|rig| rig.tenure("session run -- /bin/true")))?;
    let rows = [
        ("session run", [runs[0], runs[1]]),
        ("a new conversation's stop", stops.map(median)),
        ("its report", reports.map(median)),
    ];
    for (what, [large, small]) in rows {
        report.ratio(&format!("{what}: 20,000 {how} / 2,000"), large, small, FLAT);
    }
    let mut turns = [Vec::new(), Vec::new()];
    for (index, rig) in rigs.iter().enumerate().cycle().take(20) {
        fs::remove_file(rig.home().join("pruned"))?;
        turns[index].push(time(&mut rig.tenure("session run -- /bin/true"))?);
    }
    let [large, small] = turns.map(median);
    report.ratio("session run, when it has the hourly turn at pruning", large, small, Target::None);
    Ok(())
}

/// No record repeats another, which is the most that a report has to remember.
fn measure_memory(rig: &Rig, report: &mut Report) -> Result {
    let Some(timer) = installed("time") else {
        report.skipped("memory with 100,000 records", "GNU time is not installed");
        return Ok(());
    };
    time(&mut rig.tenure("run -- /bin/true NUMBER"))?;
    journal::add_copies(rig, RECORDS, |number, record| record.replace("NUMBER", &number.to_string()))?;
    for verb in ["report", "history --json"] {
        let mut timed = rig.command(&timer, "--format=%M");
        let output = timed.arg(&rig.tenure).args(verb.split(' ')).stdout(Stdio::null()).output()?;
        let kilobytes: f64 = String::from_utf8_lossy(&output.stderr).trim().parse()?;
        report.figure(
            &format!("{verb}: 100,000 records in the session"),
            kilobytes / 1000.0,
            "MB",
            Target::AtMost(30.0),
            "",
        );
    }
    Ok(())
}
