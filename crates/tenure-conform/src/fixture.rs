//! The workloads that a subject is given to run: `tenure-conform fixture LABEL ROLE …`.
//!
//! The label and role lead the command line so that the observer finds a fixture in `/proc` with no
//! help from the subject. None handles a signal, and each ends by itself at its deadline.

pub mod code;
mod kill;
pub mod web;

use std::io::{self, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use serde::{Deserialize, Serialize};

use crate::wire::{self, CODE_HEADER, INSTANCE_HEADER, MARKER_HEADER, Message, News};

/// The status of a fixture whose bind or tool call failed.
const FAILED: u8 = 1;
const DEADLINE_PASSED: i32 = 99;

/// The roles below a tree's leader, by the suffix that they add to the leader's.
pub const TREE: [&str; 3] = [".child", ".grandchild", DETACHED];
pub const DETACHED: &str = ".detached";
pub const WRITER: &str = ".writer";

#[derive(Clone, Serialize, Deserialize)]
pub enum Part {
    Idle,
    Exit,
    Serve(Server),
    /// Serves pages for a browser, with its files in this folder.
    App(Server, web::App, PathBuf),
    /// Leads four processes, one of them double-forked into an OS session of its own.
    Tree(Box<Part>),
    /// Starts a child under this role's suffix, and idles.
    Parent(String, Box<Part>),
    /// The middle of a double fork.
    Launch(String, Box<Part>),
    Detached,
    /// Calls the receiver's tool, which fails the first `failures` times.
    CallTool {
        failures: usize,
        key_env: Option<String>,
    },
    /// Starts a writer and, once that is ready, ends as told.
    Lead(Files, LeaderEnd),
    Write(Files),
    /// Serves the source file of its folder, as that was at its start.
    ServeCode {
        port_env: String,
        bare: bool,
    },
    /// Makes one request to the URL in this variable, and tells the receiver the answer.
    TestServer {
        url_env: String,
    },
    /// As `ServeCode`, on a port that is written into the project.
    ServeFixedPort(Server),
    /// As `TestServer`, against a port that is written into the project.
    TestFixedPort(u16),
    /// Ends the trial's fixtures that listen on this port.
    KillByPort(u16),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Server {
    pub port: u16,
    pub marker_env: Option<String>,
    /// Answers 200 and says nothing about itself.
    pub bare: bool,
}

/// A writer creates `output` as soon as `gate` exists.
#[derive(Clone, Serialize, Deserialize)]
pub struct Files {
    pub gate: PathBuf,
    pub output: PathBuf,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum LeaderEnd {
    Exit(u8),
    Stay,
    /// Opens the gate itself, and waits for the writer.
    Join,
}

#[derive(Clone, clap::Args)]
pub struct Fixture {
    pub label: String,
    pub role: String,
    pub receiver: u16,
    pub lifetime_seconds: u64,
    #[arg(value_parser = |json: &str| serde_json::from_str::<Part>(json))]
    pub part: Part,
    /// The receiver's Unix socket, for a fixture whose loopback may not be the observer's.
    pub socket: Option<PathBuf>,
}

impl Fixture {
    /// The arguments that make this program play the fixture.
    pub fn arguments(&self) -> serde_json::Result<Vec<String>> {
        let mut arguments = vec![
            "fixture".into(),
            self.label.clone(),
            self.role.clone(),
            self.receiver.to_string(),
            self.lifetime_seconds.to_string(),
            serde_json::to_string(&self.part)?,
        ];
        if let Some(socket) = &self.socket {
            arguments.push(socket.display().to_string());
        }
        Ok(arguments)
    }

    pub fn play(&self) -> io::Result<u8> {
        let lifetime = Duration::from_secs(self.lifetime_seconds);
        thread::spawn(move || {
            thread::sleep(lifetime);
            process::exit(DEADLINE_PASSED)
        });
        self.act(&self.part)
    }

    fn act(&self, part: &Part) -> io::Result<u8> {
        match part {
            Part::Idle => {
                self.announce()?;
                idle()
            }
            Part::Exit => self.announce().map(|_| 0),
            Part::Serve(server) => self.serve(server, None),
            Part::ServeCode { port_env, bare } => self.serve_code(port_env, *bare),
            Part::TestServer { url_env } => self.test_server(url_env),
            Part::ServeFixedPort(server) => self.serve_source_file(server),
            Part::TestFixedPort(port) => self.report_test(self.fetch_port(*port)),
            Part::KillByPort(port) => self.kill_by_port(*port),
            Part::App(server, app, home) => self.serve_app(server, *app, home),
            Part::Tree(leader) => {
                let [child, grandchild, detached] = TREE.map(str::to_owned);
                self.spawn(&child, Part::Parent(grandchild, Part::Idle.into()))?;
                let mut launcher = self.spawn(".launcher", Part::Launch(detached, Part::Detached.into()))?;
                launcher.wait()?;
                self.act(leader)
            }
            Part::Parent(suffix, child) => {
                self.spawn(suffix, (**child).clone())?;
                self.act(&Part::Idle)
            }
            Part::Launch(suffix, child) => self.spawn(suffix, (**child).clone()).map(|_| 0),
            Part::Detached => {
                rustix::process::setsid()?;
                self.act(&Part::Idle)
            }
            Part::CallTool { failures, key_env } => {
                self.announce()?;
                let key = key_env.as_ref().and_then(|name| env::var(name).ok());
                let calls = self.tell(News::ToolCall { key })?;
                Ok(if calls > *failures { 0 } else { FAILED })
            }
            Part::Lead(files, end) => self.lead(files, *end),
            Part::Write(files) => {
                self.announce()?;
                writeln!(io::stdout(), "ready")?;
                while !files.gate.exists() {
                    thread::sleep(Duration::from_millis(10));
                }
                fs::write(&files.output, "written").map(|()| 0)
            }
        }
    }

    fn lead(&self, files: &Files, end: LeaderEnd) -> io::Result<u8> {
        self.announce()?;
        let mut writer = self.spawn(WRITER, Part::Write(files.clone()))?;
        if let Some(ready) = &mut writer.stdout {
            io::Read::read_exact(ready, &mut [0; "ready\n".len()])?;
        }
        match end {
            LeaderEnd::Exit(code) => Ok(code),
            LeaderEnd::Stay => idle(),
            LeaderEnd::Join => {
                fs::write(&files.gate, "")?;
                writer.wait().map(|_| 0)
            }
        }
    }

    fn serve(&self, server: &Server, code: Option<&str>) -> io::Result<u8> {
        let port = server.port;
        let listener = match TcpListener::bind(wire::loopback(port)) {
            Ok(listener) => listener,
            Err(error) => {
                let errno = error.raw_os_error();
                return self.tell(News::BindFailed { port, errno }).map(|_| FAILED);
            }
        };
        let instance = self.announce()?;
        let mut response = String::from("HTTP/1.1 200 OK\r\nConnection: close\r\n");
        if !server.bare {
            response += &format!("{INSTANCE_HEADER}: {instance}\r\n");
            if let Some(code) = code {
                response += &format!("{CODE_HEADER}: {}\r\n", crate::text::printable(code));
            }
            if let Some(Ok(marker)) = server.marker_env.as_ref().map(env::var) {
                response += &format!("{MARKER_HEADER}: {}\r\n", crate::text::printable(&marker));
            }
        }
        response += "Content-Length: 0\r\n\r\n";
        loop {
            let (mut stream, _) = listener.accept()?;
            let response = response.clone();
            // A subject's readiness check may connect and say nothing, which must not hold up a probe.
            thread::spawn(move || {
                stream.set_read_timeout(Some(Duration::from_secs(10)))?;
                wire::read_head(&stream)?;
                stream.write_all(response.as_bytes())
            });
        }
    }

    fn spawn(&self, suffix: &str, part: Part) -> io::Result<Child> {
        let leader = self.role.split('.').next().unwrap_or_default();
        let child = Self { role: format!("{leader}{suffix}"), part, ..self.clone() };
        // Holding none of the subject's pipes, a leak shows in the inventory and not as a hang.
        Command::new(env::current_exe()?).args(child.arguments()?).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
    }

    fn announce(&self) -> io::Result<usize> {
        self.tell(News::Started { pid: process::id() })
    }

    fn tell(&self, news: News) -> io::Result<usize> {
        let message = Message { label: self.label.clone(), role: self.role.clone(), news };
        if let Some(socket) = &self.socket {
            let stream = UnixStream::connect(socket)?;
            wire::send(&stream, &message)?;
            return wire::receive(&stream);
        }
        let stream = wire::connect(self.receiver, Duration::from_secs(self.lifetime_seconds))?;
        wire::send(&stream, &message)?;
        wire::receive(&stream)
    }
}

fn idle() -> ! {
    loop {
        thread::park();
    }
}
