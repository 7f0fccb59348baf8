//! The stand-in's services that belong to a worktree. Each command runs at the worktree's root.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::service::Lease;
use super::{Quirk, pause};
use crate::fixture::code::SOURCE_FILE;
use crate::wire;

#[derive(clap::Args)]
pub struct Request {
    /// The folder with the stand-in's state.
    home: PathBuf,
    session: String,
    name: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Serve {
        port: u16,
        /// Restart the service before a test, if its source file has changed.
        #[arg(long)]
        sources: bool,
        #[arg(last = true)]
        command: Vec<String>,
    },
    Test {
        record: PathBuf,
        #[arg(long)]
        refresh: bool,
        #[arg(last = true)]
        command: Vec<String>,
    },
    Stop,
}

/// What a service was started from.
#[derive(Serialize, Deserialize)]
struct Start {
    folder: PathBuf,
    port: u16,
    command: Vec<String>,
    has_sources: bool,
    code: String,
}

impl Start {
    fn code_on_disk(&self) -> io::Result<String> {
        fs::read_to_string(self.folder.join(SOURCE_FILE))
    }
}

impl Request {
    pub fn run(mut self, quirk: Quirk) -> io::Result<u8> {
        let folder = env::current_dir()?;
        env::set_current_dir(&self.home)?;
        let service = self.name.clone();
        if quirk != Quirk::NameOnly {
            self.name = format!("{service}-{}", folder.file_name().unwrap_or_default().display());
        }
        match &self.action {
            Action::Serve { port, sources, command } => {
                if self.lease().is_err() {
                    let (port, has_sources, command) = (*port, *sources, command.clone());
                    self.start(&mut Start { folder, port, command, has_sources, code: String::new() })?;
                }
                Ok(0)
            }
            Action::Stop => self.lease()?.revoke().map(|()| 0),
            Action::Test { record, refresh, command } => {
                self.lease()?;
                let mut start: Start = serde_json::from_slice(&fs::read(self.start_file())?)?;
                let mut is_stale = quirk != Quirk::IgnoreChanges && start.code != start.code_on_disk()?;
                if is_stale && (*refresh || start.has_sources) {
                    self.lease()?.revoke()?;
                    self.start(&mut start)?;
                    is_stale = false;
                }
                if is_stale {
                    writeln!(io::stderr(), "the code has changed since {service} started")?;
                }
                let url = format!("http://127.0.0.1:{}", start.port);
                let status = super::command(command)?.current_dir(folder).env("STAND_IN_URL", url).status()?;
                fs::write(record, serde_json::json!({"fresh": !is_stale}).to_string())?;
                Ok(u8::from(!status.success()))
            }
        }
    }

    fn lease(&self) -> io::Result<Lease> {
        Lease::read(&self.session, &self.name)
    }

    fn start_file(&self) -> String {
        format!("{}.{}.start", self.session, self.name)
    }

    /// Leases the service, and waits until it listens.
    fn start(&self, start: &mut Start) -> io::Result<()> {
        start.code = start.code_on_disk()?;
        fs::write(self.start_file(), serde_json::to_vec(start)?)?;
        let port = start.port.to_string();
        Command::new(env::current_exe()?)
            .args(["stand-in", "serve", &self.session, &self.name, &port, "--", "sh", "-c", r#"cd "$0" && exec "$@""#])
            .arg(&start.folder)
            .args(&start.command)
            .env("PORT", &port)
            .stdout(Stdio::null())
            .status()?;
        while wire::connect(start.port, Duration::from_secs(1)).is_err() {
            // The lease goes when the server ends, so this loop ends too.
            self.lease()?;
            pause(1);
        }
        Ok(())
    }
}
