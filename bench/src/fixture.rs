//! The programs that the benchmarks run. None lives longer than [`LIFETIME`].

use std::io::Read;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::{Result, network};

const LIFETIME: Duration = Duration::from_secs(300);

/// A clock that two processes can compare.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

pub fn main(words: &[String]) -> Result {
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["sleepers", count, placement] => sleepers(count.parse()?, placement == "apart"),
        ["listen", delay] => listen(Duration::from_millis(delay.parse()?)),
        ["far-end", address] => {
            network::serve(TcpListener::bind(address)?);
            std::thread::sleep(LIFETIME);
            Ok(())
        }
        [direction @ ("download" | "upload"), address] => network::transfer(address, direction == "download"),
        ["loopback"] => network::transfer_over_loopback(),
        ["soak", ref words @ ..] => crate::soak::fixture(words),
        _ => Err(format!("unknown fixture {words:?}").into()),
    }
}

/// Says "ready" once `count` children sleep, and exits without them when its input ends.
fn sleepers(count: usize, own_sessions: bool) -> Result {
    let seconds = LIFETIME.as_secs().to_string();
    let line = &["setsid", "sleep", &seconds][usize::from(!own_sessions)..];
    let start = |_| {
        Command::new(line[0])
            .args(&line[1..])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn()
            .map(|child| child.id())
    };
    for pid in (0..count).map(start).collect::<std::io::Result<Vec<_>>>()? {
        while !std::fs::read_to_string(format!("/proc/{pid}/stat"))?.contains("(sleep) S") {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    println!("ready");
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

/// Listens on `$PORT` after `delay`, and leaves the time just before that in a file.
fn listen(delay: Duration) -> Result {
    let port: u16 = std::env::var("PORT")?.parse()?;
    std::thread::sleep(delay);
    std::fs::write(format!("listened-{port}"), now().as_nanos().to_string())?;
    let _listener = TcpListener::bind(("127.0.0.1", port))?;
    std::thread::sleep(LIFETIME);
    Ok(())
}
