//! The proxy against nginx and portless, each with one worker before the same server. `bench/proxy` fetches portless.

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;

use crate::Result;
use crate::measure::{Report, Target};
use crate::rig::{Rig, installed, number_in_proc};

const ROUNDS: usize = 5;
const LOAD: &str = "--threads 1 --connections 64 --duration 3s --latency";
/// Every server is a service, so that none can outlast the benchmark for long.
const LEASE: &str = "--ttl 10m --json";
const PRIVATE_ORIGIN: &str = "inside";

pub struct Server {
    pub port: u16,
    host: String,
    pid: u64,
}

#[derive(Clone, Copy)]
struct Load {
    per_second: f64,
    p99_millis: f64,
    /// The server's own, user and system. A busy machine moves it less than the other two.
    cpu_micros: f64,
}

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let nginx = installed("nginx").or(Some("/usr/sbin/nginx".into())).filter(|path| path.is_file());
    let (Some(nginx), Some(wrk)) = (nginx, installed("wrk")) else {
        report.skipped("proxy / nginx", "it needs nginx and wrk");
        return Ok(());
    };
    fs::File::create(rig.folder.path().join("large"))?.set_len(1 << 30)?;
    let files = format!("location / {{ return 200 {}; }} location /large {{ root .; }}", "x".repeat(1024));
    let origin = server(rig, &start_nginx(rig, &nginx, "origin", "", &files)?)?;
    // The same work as Tenure's on each request, and connections that are kept on both sides.
    let peer = start_nginx(
        rig,
        &nginx,
        "peer",
        &format!(
            "upstream origin {{ server 127.0.0.1:{}; keepalive 128; keepalive_requests 1000000000; }}",
            origin.port
        ),
        "location / { proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ''; \
         proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Host $http_host; \
         proxy_set_header X-Forwarded-Proto http; add_header Tenure-Marker bench@0000000:origin:1:0000000000000000; }",
    )?;
    let peer = server(rig, &peer)?;
    let host = rig.host("origin --pinned")?;
    let own = Server { host, ..server(rig, &rig.json("show proxy --session @shared --json")?)? };
    let inside = start_nginx(rig, &nginx, PRIVATE_ORIGIN, "", &files)?;
    let host = rig.host(&format!("--port {}", inside["lease"]["port"]))?;
    let into_network = Server { host, ..own };
    let portless = start_portless(rig, origin.port)?;

    let servers: Vec<_> = [&own, &into_network, &peer].into_iter().chain(&portless).collect();
    let mut rounds = Vec::new();
    // They take turns, so that a slow moment hits them all. The first round is a warm-up.
    for _ in 0..=ROUNDS {
        rounds.push(servers.iter().map(|server| load(rig, &wrk, server)).collect::<Result<Vec<_>>>()?);
    }
    let median = |place: usize, figure: fn(&Load) -> f64| {
        let mut figures: Vec<_> = rounds[1..].iter().map(|round| figure(&round[place])).collect();
        figures.sort_by(f64::total_cmp);
        figures[ROUNDS / 2]
    };
    let comparisons =
        [(0, 2, "proxy / nginx", 0.8), (1, 2, "into a private network / nginx", 0.8), (0, 3, "proxy / portless", 3.0)];
    for (own_place, place, name, least) in comparisons {
        if place == servers.len() {
            report.skipped("proxy / portless", "bench/proxy fetches it");
            break;
        }
        let mut compare = |what: &str, unit: &str, target, figure| {
            let (own, peer) = (median(own_place, figure), median(place, figure));
            let detail = format!("{own:.1}{unit} / {peer:.1}{unit}");
            report.figure(&format!("{name}, {what}"), own / peer, "x", target, &detail);
        };
        compare("requests a second", "", Target::AtLeast(least), |load| load.per_second);
        compare("p99 latency", "ms", Target::None, |load| load.p99_millis);
        compare("CPU time for a request", "µs", Target::None, |load| load.cpu_micros);
    }
    memory(&own, report)
}

fn memory(proxy: &Server, report: &mut Report) -> Result {
    let mut show = |what: &str| -> Result {
        let kibibytes = number_in_proc(proxy.pid, "status", "VmHWM:")? as f64;
        report.figure(what, kibibytes / 1024.0, "MiB", Target::None, "");
        Ok(())
    };
    let send = |text: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", proxy.port))?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        stream.write_all(format!("GET /large HTTP/1.1\r\nHost: {}\r\n{text}", proxy.host).as_bytes()).map(|()| stream)
    };
    show("peak resident size, after that load")?;
    if io::copy(&mut send("Connection: close\r\n\r\n")?, &mut io::sink())? < 1 << 30 {
        return Err("the large body was cut short".into());
    }
    show("and after a body of 1 GiB")?;
    for what in ["and after 200 stalled heads of 60 KiB", "and after 200 more"] {
        let head = format!("Filler: {}", "x".repeat(60 * 1024));
        for mut stalled in (0..200).map(|_| send(&head)).collect::<io::Result<Vec<_>>>()? {
            io::copy(&mut stalled, &mut io::sink())?;
        }
        show(what)?;
    }
    Ok(())
}

fn server(rig: &Rig, record: &Value) -> Result<Server> {
    let port = record["lease"]["port"].as_u64().ok_or("no port")?.try_into()?;
    let pid = rig.json(&format!("port {port} --json"))?["listeners"][0]["pid"].as_u64().ok_or("no listener")?;
    Ok(Server { port, host: format!("origin.localhost:{port}"), pid })
}

fn start_nginx(rig: &Rig, nginx: &Path, name: &str, upstream: &str, locations: &str) -> Result<Value> {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;"));
    let config = format!(
        "daemon off; master_process off; pid {name}.pid; events {{}} http {{ access_log off; {} \
         keepalive_requests 1000000000; {upstream} server {{ listen 127.0.0.1:PORT; {locations} }} }}",
        temporary.join(" ")
    );
    let script =
        format!("sed s/PORT/$PORT/ {name}.in >{name}.conf && exec \"$1\" -e stderr -p \"$PWD\" -c {name}.conf");
    fs::write(rig.folder.path().join(format!("{name}.in")), config)?;
    fs::write(rig.folder.path().join(format!("{name}.sh")), script)?;
    let flag = if name == PRIVATE_ORIGIN { "--private-ports" } else { "" };
    rig.json(&format!("serve {name} {flag} {LEASE} -- sh {name}.sh {}", nginx.display()))
}

pub fn start_portless(rig: &Rig, origin: u16) -> Result<Option<Server>> {
    let paths = ["TENURE_BENCH_NODE", "TENURE_BENCH_PORTLESS"].map(|name| env::var_os(name).map(PathBuf::from));
    let [Some(node), Some(program)] = paths else { return Ok(None) };
    std::os::unix::fs::symlink(node, rig.folder.path().join("node"))?;
    std::os::unix::fs::symlink(program, rig.folder.path().join("portless.js"))?;
    // By default it edits /etc/hosts and installs a certificate.
    let script = format!(
        "export PORTLESS_STATE_DIR=\"$PWD/portless\" PORTLESS_SYNC_HOSTS=0 PORTLESS_HTTPS=0 PORTLESS_PORT=$PORT\n\
         ./node portless.js alias origin {origin} && exec ./node portless.js proxy start --foreground --no-tls -p $PORT"
    );
    fs::write(rig.folder.path().join("portless.sh"), script)?;
    server(rig, &rig.json(&format!("serve portless {LEASE} -- sh portless.sh"))?).map(Some)
}

fn load(rig: &Rig, wrk: &Path, server: &Server) -> Result<Load> {
    let cpu_seconds = || -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", server.pid))?;
        let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2).map(str::parse::<f64>);
        Ok(ticks.sum::<std::result::Result<f64, _>>()? / 100.0)
    };
    let before = cpu_seconds()?;
    let mut command = rig.command(wrk, &format!("{LOAD} http://127.0.0.1:{}/ --header", server.port));
    let text = String::from_utf8(command.arg(format!("Host: {}", server.host)).output()?.stdout)?;
    if text.contains("Non-2xx") || text.contains("Socket errors") {
        return Err(format!("requests to {} failed:\n{text}", server.host).into());
    }
    let requests = text.lines().find(|line| line.contains(" requests in ")).ok_or("wrk gave no count")?;
    let requests: f64 = word_after(requests, "")?.parse()?;
    let p99 = word_after(&text, " 99%")?;
    let units = [("us", 0.001), ("ms", 1.0), ("s", 1000.0)];
    let (p99, scale) =
        units.iter().find_map(|(unit, scale)| Some((p99.strip_suffix(unit)?, scale))).ok_or("no unit")?;
    Ok(Load {
        per_second: word_after(&text, "Requests/sec:")?.parse()?,
        p99_millis: p99.parse::<f64>()? * scale,
        cpu_micros: (cpu_seconds()? - before) * 1e6 / requests,
    })
}

fn word_after<'a>(text: &'a str, label: &str) -> Result<&'a str> {
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    word.ok_or_else(|| format!("no '{label}' in:\n{text}").into())
}
