//! Ports for tests, and services as a client sees them.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use super::time::deadline;
use super::{Process, Running, Value, World, eventually, text};

/// A free port whose successor is free too. Tenure allocates none this low, and an abstract socket
/// keeps every other test and suite off the pair until this suite exits.
#[cfg(target_os = "linux")]
pub fn spare_port() -> u16 {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{self, UnixListener};
    // Not by a trial bind, which could live on in another thread's fork.
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let is_free = |port: u16| !tables.iter().any(|table| table.contains(&format!(":{port:04X} 0000")));
    let claim = |port: &u16| {
        let name = net::SocketAddr::from_abstract_name(format!("tenure suite port {port}")).unwrap();
        UnixListener::bind_addr(&name).map(std::mem::forget).is_ok() && (*port..port + 2).all(is_free)
    };
    (14_000..19_000).step_by(2).find(claim).expect("a spare port")
}

/// Likewise, with a locked file.
#[cfg(target_os = "macos")]
pub fn spare_port() -> u16 {
    let is_free = |port: u16| TcpStream::connect(("localhost", port)).is_err();
    let claim = |port: &u16| {
        let file = fs::File::create(std::env::temp_dir().join(format!("tenure suite port {port}"))).unwrap();
        (*port..port + 2).all(is_free) && file.try_lock().map(|()| std::mem::forget(file)).is_ok()
    };
    (14_000..19_000).step_by(2).find(claim).expect("a spare port")
}

/// What `fixture listener` says of itself.
#[derive(Debug, PartialEq)]
pub struct Answer {
    pub pid: i32,
    pub generation: u64,
    pub marker: String,
}

/// `place` is a URL or an address. `None` if nothing answers there.
pub fn ask(place: &str) -> Option<Answer> {
    let address: SocketAddr = place.trim().trim_start_matches("http://").parse().expect("a literal address");
    assert!(address.ip().is_loopback(), "{address} is not on loopback");
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(deadline())).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    let mut words = response.split_once("\r\n\r\n")?.1.split(' ');
    Some(Answer {
        pid: words.next()?.parse().ok()?,
        generation: words.next()?.parse().ok()?,
        marker: words.next()?.into(),
    })
}

/// A server that Tenure did not start.
pub fn stranger(world: &World, settings: &str) -> (Running, u16) {
    let mut running = world.command(format!("fixture listener {settings}")).start();
    let port = running.expect("listening").parse().unwrap();
    (running, port)
}

/// One generation of a service that runs `fixture listener`.
pub struct Served {
    pub record: Value,
    pub url: String,
    pub port: u16,
    pub server: Process,
}

impl Served {
    /// Checks that the lease names the server which answers at its URL.
    #[track_caller]
    pub fn from(record: Value) -> Self {
        let lease = &record["lease"];
        let (url, port) = (text(&lease["url"]).to_owned(), lease["port"].as_u64().unwrap() as u16);
        let answer = ask(&url).unwrap_or_else(|| panic!("nothing answers for {record}"));
        assert_eq!((&*answer.marker, Some(answer.generation)), (text(&lease["marker"]), lease["generation"].as_u64()));
        Self { server: Process::open(answer.pid), url, port, record }
    }

    pub fn id(&self) -> &str {
        text(&self.record["id"])
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(ask(&self.url).map(|answer| answer.pid), Some(self.server.pid), "the server at {}", self.url);
    }

    #[track_caller]
    pub fn assert_gone(&self) {
        assert!(!self.server.is_alive(), "the server at {} is still alive", self.url);
    }
}

impl World {
    /// `tenure serve` with these words, which must start `fixture listener`.
    #[track_caller]
    pub fn serve(&self, words: impl AsRef<str>) -> Served {
        Served::from(self.run(format!("tenure serve --json {}", words.as_ref())).exits(0).json())
    }

    /// The record of a workload, live or ended. `words` may add `--session`.
    #[track_caller]
    pub fn show(&self, words: impl AsRef<str>) -> Value {
        self.run(format!("tenure show --json {}", words.as_ref())).exits(0).json()
    }

    /// Waits until the log of a service has these words.
    #[track_caller]
    pub fn await_log(&self, name: &str, words: &str) {
        let log = || self.run(format!("tenure logs {name}")).stdout;
        eventually(&format!("the log has {words:?}"), || log().contains(words));
    }

    /// The proxy is in the shared session, so it outlives the services that it was started for.
    #[track_caller]
    pub fn stop_proxy(&self) {
        self.run("tenure stop proxy --session @shared").exits(0);
    }

    /// No process, no live workload and no cgroup.
    #[track_caller]
    pub fn assert_all_settled(&self) {
        self.assert_nothing_left();
        assert_eq!(self.live(), [] as [Value; 0]);
        assert_eq!(self.cgroups(), [] as [PathBuf; 0]);
    }

    /// For an ending that no command waits for. Its guards may exit just after its record is written.
    #[track_caller]
    pub fn wait_until_all_settled(&self) {
        eventually("all is settled", || self.live().is_empty() && self.cgroups().is_empty());
        self.wait_until_nothing_left();
    }
}
