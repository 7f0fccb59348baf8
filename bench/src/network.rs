//! Private ports beside bare pasta and a plain run. `bench/private-ports` makes the machine that this needs.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::Result;
use crate::measure::{Report, Target, median, race, time};
use crate::rig::{Rig, installed, number_in_proc, start_until_ready};

/// The options that Tenure gives it.
const PASTA: &str = "--quiet --config-net --no-map-gw -t none -u none -T none -U none --";
const PRIVATE: &str = "run --private-ports --";
const TRANSFERS: usize = 9;
const TRANSFER_TIME: Duration = Duration::from_secs(1);
const BLOCK: usize = 1 << 20;

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let (Some(pasta), Ok(far)) = (installed("pasta"), env::var("TENURE_BENCH_FAR")) else {
        report.skipped("private ports / pasta", "bench/private-ports runs it, with the package passt");
        return Ok(());
    };
    let bare = |command: &str| {
        let mut bare = rig.command(&pasta, &format!("{PASTA} {command}"));
        // It complains of the resolver on loopback.
        bare.stderr(Stdio::null());
        bare
    };
    let private = |command: &str| rig.tenure(&format!("{PRIVATE} {command}"));
    let plain = |command: &str| rig.tenure(&format!("run -- {command}"));

    let (mut own, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..61 {
        own.push(time(&mut private("/bin/true"))?);
        while rig.json("ps --all --json")?.as_array().is_some_and(|live| !live.is_empty()) {}
        peer.push(time(&mut bare("/bin/true"))?);
    }
    report.ratio("the first command of a network / bare pasta", median(own), median(peer), Target::AtMost(1.5));

    let mut first = start_until_ready(&mut private("FIXTURE sleepers 0 together"))?;
    let times = race(1000, &mut [private("/bin/true"), plain("/bin/true")])?;
    report.ratio("a later command / a plain run", times[0], times[1], Target::AtMost(1.5));
    let [inside, outside] = rates([private("FIXTURE loopback"), plain("FIXTURE loopback")])?;
    compare(report, "loopback, inside / on the host", inside, outside, Target::AtLeast(0.9));
    for direction in ["download", "upload"] {
        let command = format!("FIXTURE {direction} {far}");
        let [own, peer, direct] = rates([private(&command), bare(&command), plain(&command)])?;
        compare(report, &format!("{direction} / through bare pasta"), own, peer, Target::None);
        compare(report, &format!("{direction} / from the host"), own, direct, Target::None);
    }
    memory(rig, report)?;
    drop(first.stdin.take());
    first.wait()?;
    Ok(())
}

/// The median of the megabytes a second that each command prints. They take turns.
fn rates<const N: usize>(mut commands: [Command; N]) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..TRANSFERS {
        for (command, samples) in commands.iter_mut().zip(&mut samples) {
            samples.push(String::from_utf8(command.output()?.stdout)?.trim().parse::<u64>()?);
        }
    }
    Ok(samples.map(|mut samples| *samples.select_nth_unstable(TRANSFERS / 2).1 as f64))
}

fn compare(report: &mut Report, what: &str, own: f64, peer: f64, target: Target) {
    report.figure(what, own / peer, "x", target, &format!("{own} MB/s / {peer} MB/s"));
}

/// The anonymous memory of the network's service, which is pasta and four processes of Tenure's.
fn memory(rig: &Rig, report: &mut Report) -> Result {
    // The holder is what listens on a shared port.
    let listing = rig.json(&format!("run --private-ports --share-port 9 -- {} port 9 --json", rig.tenure.display()))?;
    let holder = listing["listeners"][0]["pid"].as_u64().ok_or("no holder")?;
    let keeper = number_in_proc(holder, "status", "PPid:")?;
    let (mut all, mut of_pasta) = (0, 0);
    let mut processes = vec![number_in_proc(keeper, "status", "PPid:")?, keeper, holder];
    for thread in fs::read_dir(format!("/proc/{holder}/task"))? {
        let children = fs::read_to_string(thread?.path().join("children")).unwrap_or_default();
        processes.extend(children.split_whitespace().filter_map(|pid| pid.parse::<u64>().ok()));
    }
    for pid in processes {
        let kibibytes = number_in_proc(pid, "status", "RssAnon:")?;
        all += kibibytes;
        if fs::read_to_string(format!("/proc/{pid}/comm"))?.starts_with("pas") {
            of_pasta = kibibytes;
        }
    }
    let detail = format!("{all} kB / {of_pasta} kB");
    report.figure("a network's memory / its pasta's", all as f64 / of_pasta as f64, "x", Target::None, &detail);
    Ok(())
}

/// Sends without end to each client that asks for that with its first byte, and reads the others to their end.
pub fn serve(listener: TcpListener) {
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            thread::spawn(move || {
                let mut block = vec![0; BLOCK];
                let is_download = client.read_exact(&mut block[..1]).is_ok() && block[0] == 1;
                while move_block(&mut client, &mut block, is_download).is_ok_and(|length| length > 0) {}
            });
        }
    });
}

fn move_block(stream: &mut TcpStream, block: &mut [u8], is_sender: bool) -> io::Result<usize> {
    if is_sender { stream.write(block) } else { stream.read(block) }
}

/// Prints the megabytes a second. The time is fixed, since pasta can stall for long.
pub fn transfer(address: &str, is_download: bool) -> Result {
    let (mut stream, mut block) = (TcpStream::connect(address)?, vec![0; BLOCK]);
    stream.set_write_timeout(Some(TRANSFER_TIME / 10))?;
    stream.write_all(&[u8::from(is_download)])?;
    let (began, mut bytes) = (Instant::now(), 0);
    while began.elapsed() < TRANSFER_TIME {
        match move_block(&mut stream, &mut block, !is_download) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            moved => bytes += moved?,
        }
    }
    println!("{}", bytes as u128 / began.elapsed().as_micros());
    Ok(())
}

pub fn transfer_over_loopback() -> Result {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    serve(listener);
    transfer(&address, true)
}
