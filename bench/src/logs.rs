//! What keeping a service's output costs, beside a pipe to a file.

use std::time::{Duration, Instant};

use crate::Result;
use crate::measure::{Report, Target, median, time};
use crate::rig::Rig;

const ROUNDS: usize = 5;
const DEFAULT_BYTES: u64 = 1_000_000_000;
/// A line of 100 bytes.
const LINE: &str =
    "2026-01-01T00:00:00.000Z INFO GET /api/orders/1234567 200 3 ms user=someone@example.test size=98765";

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let bytes = std::env::var("TENURE_BENCH_LOG_BYTES").map_or(Ok(DEFAULT_BYTES), |text| text.parse())?;
    // `head` writes a few kilobytes at a time, as a program with a buffered stdout does.
    let producers = [
        ("small writes", format!("yes '{LINE}' | head -c {bytes}")),
        ("1 MB writes", format!("dd if=/dev/zero bs=1000000 count={} status=none", bytes / 1_000_000)),
    ];
    for (what, producer) in producers {
        let (mut ours, mut peers) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(to_log(rig, &producer)?);
            peers.push(to_file(rig, &producer)?);
        }
        let what = format!("logging {} MB in {what} / a pipe to a file", bytes / 1_000_000);
        report.ratio(&what, median(ours), median(peers), Target::AtMost(1.2));
    }
    Ok(())
}

/// From the call of `serve` until the service has ended, so the start and the record count too.
fn to_log(rig: &Rig, producer: &str) -> Result<Duration> {
    let began = Instant::now();
    time(rig.tenure("serve flood --quiet --ready none -- sh -c").arg(producer))?;
    time(&mut rig.tenure("wait flood"))?;
    Ok(began.elapsed())
}

fn to_file(rig: &Rig, producer: &str) -> Result<Duration> {
    let took = time(rig.command("sh", "-c").arg(format!("{producer} | cat > output")))?;
    std::fs::remove_file(rig.folder.path().join("output"))?;
    Ok(took)
}
