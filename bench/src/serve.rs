//! How soon `serve` returns after its server has begun to listen.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::Result;
use crate::fixture::now;
use crate::measure::{Report, Target, median};
use crate::rig::Rig;

const ROUNDS: u64 = 31;

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    // The delays differ, so that the listen falls at every point of a polling period.
    let pairs = (0..ROUNDS).map(|round| Ok((by_serve(rig, 100 + round)?, by_connecting(rig, 100 + round)?)));
    let (ours, peers) = pairs.collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let worst = ours.iter().max().copied().unwrap_or_default();
    let (ours, peer) = (median(ours), median(peers));
    let more = ours.saturating_sub(peer).as_secs_f64() * 1e3;
    report.figure(
        "listen to return, more than a tight connect loop",
        more,
        "ms",
        Target::AtMost(20.0),
        &format!("{ours:.2?} - {peer:.2?}; worst {worst:.2?}"),
    );
    Ok(())
}

fn since_listen(rig: &Rig, port: &str, seen: Duration) -> Result<Duration> {
    Ok(seen
        - Duration::from_nanos(std::fs::read_to_string(rig.folder.path().join(format!("listened-{port}")))?.parse()?))
}

fn by_serve(rig: &Rig, delay: u64) -> Result<Duration> {
    let record = rig.json(&format!("serve web --json -- FIXTURE listen {delay}"))?;
    let took = since_listen(rig, &record["lease"]["port"].to_string(), now());
    rig.json("stop web --json")?;
    took
}

fn by_connecting(rig: &Rig, delay: u64) -> Result<Duration> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let port = address.port().to_string();
    let mut server = rig.fixture(&format!("listen {delay}"))?.env("PORT", &port).spawn()?;
    let deadline = now() + Duration::from_secs(5);
    while TcpStream::connect(address).is_err() && now() < deadline {}
    let took = since_listen(rig, &port, now());
    server.kill()?;
    server.wait()?;
    took
}
