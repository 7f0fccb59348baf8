//! What `up` takes to start a stack of three real servers, and to find it running and fresh.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::Result;
use crate::fresh::make_repository;
use crate::measure::{Report, Target, median, race, time};
use crate::proxy::start_portless;
use crate::rig::{Rig, installed};

const START_ROUNDS: usize = 61;
const RUNNING_ROUNDS: usize = 200;
const FILES: usize = 1_000;
const NAMES: [&str; 3] = ["api", "docs", "web"];
const SCOPE: &str = "scope = \"worktree\"";
const NODE_SERVER: &str = "require('http').createServer((_, response) => response.end('hello'))\
                           .listen(process.env.PORT, '127.0.0.1')";
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const TIMEOUT: Duration = Duration::from_secs(30);

struct Service {
    name: &'static str,
    /// A line for the shell, which listens on `$PORT`.
    line: String,
    port: u16,
}

/// Where a request goes: a port on loopback, and the `Host` to send.
type Address = (u16, String);

/// One way to start the stack.
struct Way<'a> {
    name: &'static str,
    target: Target,
    start: Vec<Command>,
    addresses: Vec<Address>,
    /// The `tenure` commands that end it again. With none, what `start` has started gets TERM.
    stop: Vec<(&'a Rig, &'static str)>,
}

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let Some(services) = services()? else {
        report.skipped("up / by hand", "it needs python3");
        return Ok(());
    };
    let (scoped, cold) = (Rig::new(&rig.tenure)?, Rig::new(&rig.tenure)?);
    for rig in [rig, &scoped, &cold] {
        make_repository(rig, FILES)?;
    }
    let mut ways = vec![
        by_hand(rig, &services),
        by_up("up", rig, "", &services)?,
        by_up("up, a worktree's stack at its stable URLs", &scoped, SCOPE, &services)?,
        by_up("the same, with no proxy running yet", &cold, SCOPE, &services)?,
    ];
    ways[3].target = Target::None;
    ways[3].stop.push((&cold, "stop proxy --session @shared"));
    for (name, way) in [("honcho", by_honcho(rig, &services)?), ("portless", by_portless(rig, &services)?)] {
        match way {
            Some(way) => ways.push(way),
            None => report.skipped(&format!("{name} / by hand"), "bench/stack fetches it"),
        }
    }
    compare_starts(&mut ways, &services, report)?;
    compare_running(rig, "", &services, report)?;
    compare_running(&scoped, SCOPE, &services, report)
}

/// Two of Python's and one of Node's, or without Node three of Python's.
fn services() -> Result<Option<Vec<Service>>> {
    let Some(python) = installed("python3") else { return Ok(None) };
    // All three are bound at once, so that the ports differ.
    let (mut services, mut listeners) = (Vec::new(), Vec::new());
    for name in NAMES {
        let line = match installed("node") {
            Some(node) if name == "web" => format!("exec {} -e \"{NODE_SERVER}\"", node.display()),
            _ => format!("exec {} -m http.server $PORT --bind 127.0.0.1", python.display()),
        };
        let listener = TcpListener::bind("127.0.0.1:0")?;
        services.push(Service { name, line, port: listener.local_addr()?.port() });
        listeners.push(listener);
    }
    Ok(Some(services))
}

fn write_config(rig: &Rig, top: &str, keys: &str, services: &[Service]) -> Result {
    let mut text = format!("{top}\n");
    for Service { name, line, port } in services {
        text += &format!(
            "[services.{name}]\ncommand = {line:?}\nport = {port}\nstrict_port = true\nttl = \"10m\"\n{keys}\n"
        );
    }
    Ok(fs::write(rig.folder.path().join("tenure.toml"), text)?)
}

fn direct(services: &[Service]) -> Vec<Address> {
    services.iter().map(|service| (service.port, "localhost".into())).collect()
}

fn by_hand<'a>(rig: &Rig, services: &[Service]) -> Way<'a> {
    let mut start = Vec::new();
    for service in services {
        let mut command = rig.command("/bin/sh", "-c");
        command.arg(&service.line).env("PORT", service.port.to_string());
        start.push(command);
    }
    Way { name: "by hand", target: Target::None, start, addresses: direct(services), stop: Vec::new() }
}

fn by_up<'a>(name: &'static str, rig: &'a Rig, top: &str, services: &[Service]) -> Result<Way<'a>> {
    write_config(rig, top, "", services)?;
    let mut addresses = direct(services);
    if top == SCOPE {
        rig.json("up --json")?;
        for (service, address) in services.iter().zip(&mut addresses) {
            let host = rig.host(&format!("{} --stable", service.name))?;
            *address = (host.rsplit(':').next().unwrap_or_default().parse()?, host);
        }
        rig.json("down --json")?;
    }
    Ok(Way { name, target: Target::AtMost(1.1), start: vec![rig.tenure("up")], addresses, stop: vec![(rig, "down")] })
}

fn by_honcho<'a>(rig: &Rig, services: &[Service]) -> Result<Option<Way<'a>>> {
    let Some(honcho) = installed("honcho") else { return Ok(None) };
    let entry = |Service { name, line, port }: &Service| format!("{name}: export PORT={port}; {line}\n");
    fs::write(rig.folder.path().join("Procfile"), services.iter().map(entry).collect::<String>())?;
    let start = vec![rig.command(honcho, "start")];
    Ok(Some(Way { name: "honcho", target: Target::None, start, addresses: direct(services), stop: Vec::new() }))
}

fn by_portless<'a>(rig: &Rig, services: &[Service]) -> Result<Option<Way<'a>>> {
    let Some(proxy) = start_portless(rig, services[0].port)? else { return Ok(None) };
    let (mut start, mut addresses) = (Vec::new(), Vec::new());
    for Service { name, line, port } in services {
        fs::write(rig.folder.path().join(format!("{name}.sh")), line)?;
        let words = format!("portless.js {name} --app-port {port} /bin/sh {name}.sh");
        let mut command = rig.command(env::var_os("TENURE_BENCH_NODE").unwrap_or_default(), &words);
        command
            .env("PORTLESS_STATE_DIR", rig.folder.path().join("portless"))
            .env("PORTLESS_PORT", proxy.port.to_string());
        // By default it edits /etc/hosts and installs a certificate.
        command.env("PORTLESS_SYNC_HOSTS", "0").env("PORTLESS_HTTPS", "0");
        start.push(command);
        addresses.push((proxy.port, format!("{name}.localhost:{}", proxy.port)));
    }
    Ok(Some(Way { name: "portless, with its proxy running", target: Target::None, start, addresses, stop: Vec::new() }))
}

/// The first way is the peer.
fn compare_starts(ways: &mut [Way<'_>], services: &[Service], report: &mut Report) -> Result {
    let mut samples = vec![Vec::new(); ways.len()];
    // They take turns, so that a slow moment hits them all. The first round is a warm-up.
    for round in 0..=START_ROUNDS {
        for turn in 0..ways.len() {
            let index = (round + turn) % ways.len();
            let took = start_once(&mut ways[index], services)?;
            if round > 0 {
                samples[index].push(took);
            }
        }
    }
    let times: Vec<_> = samples.into_iter().map(median).collect();
    for (way, took) in ways.iter().zip(&times).skip(1) {
        report.ratio(&format!("{} / by hand", way.name), *took, times[0], way.target);
    }
    Ok(())
}

/// The time until each of the services has answered.
fn start_once(way: &mut Way<'_>, services: &[Service]) -> Result<Duration> {
    let (began, mut children) = (Instant::now(), Children(Vec::new()));
    for command in &mut way.start {
        children.0.push(command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    }
    for address in &way.addresses {
        wait_until(&format!("{}: {} answers", way.name, address.1), || answers(address))?;
    }
    let took = began.elapsed();
    if !way.stop.is_empty() {
        for mut up in children.0.drain(..) {
            if !up.wait()?.success() {
                return Err(format!("{} has failed", way.name).into());
            }
        }
    }
    drop(children);
    for (rig, words) in &way.stop {
        time(rig.tenure(words).stderr(Stdio::null()))?;
    }
    for service in services {
        wait_until(&format!("{} has stopped", way.name), || TcpStream::connect(("127.0.0.1", service.port)).is_err())?;
    }
    Ok(took)
}

/// Each leads a process group, which gets TERM when this is dropped.
struct Children(Vec<Child>);

impl Drop for Children {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = kill_process_group(Pid::from_child(child), Signal::TERM);
            let _ = child.wait();
        }
    }
}

fn wait_until(what: &str, is_so: impl Fn() -> bool) -> Result {
    let began = Instant::now();
    while !is_so() {
        if began.elapsed() > TIMEOUT {
            return Err(format!("gave up waiting until {what}").into());
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn answers((port, host): &Address) -> bool {
    let ask = || -> std::io::Result<Vec<u8>> {
        let mut stream = TcpStream::connect(("127.0.0.1", *port))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes())?;
        let mut response = Vec::new();
        stream.read_to_end(&mut response)?;
        Ok(response)
    };
    ask().is_ok_and(|response| response.get(9..12) == Some(b"200"))
}

/// `git status` stands for the check of the sources, as in the benchmark `fresh`.
fn compare_running(rig: &Rig, top: &str, services: &[Service], report: &mut Report) -> Result {
    let timeout = installed("timeout").ok_or("GNU timeout is not installed")?;
    let kind = if top == SCOPE { "a worktree's stack" } else { "a session's stack" };
    for (what, keys, is_checked) in
        [("no sources", "sources = []", false), ("sources", "sources = [\"src/**\"]", true), ("neither key", "", true)]
    {
        write_config(rig, top, keys, services)?;
        let started = rig.json("up --json")?;
        let mut up = rig.tenure("up");
        up.stderr(Stdio::null());
        let times =
            race(RUNNING_ROUNDS, &mut [up, rig.command(&timeout, "10 /bin/true"), rig.command("git", "status")])?;
        // A quick answer is worth nothing unless it was the right one.
        let now = rig.json("up --json")?;
        if (0..services.len()).any(|index| now[index]["lease"]["marker"] != started[index]["lease"]["marker"]) {
            return Err(format!("`up` has restarted a fresh service, with {what}").into());
        }
        rig.json("down --json")?;
        let (check, less) = if is_checked { (times[2], " less git status") } else { (Duration::ZERO, "") };
        let line = format!("{kind}, {what}: up{less} / timeout");
        report.ratio(&line, times[0].saturating_sub(check), times[1], Target::AtMost(10.0));
    }
    Ok(())
}
