//! The stand-in's services. A lease is a file, and its holder ends the service when the file has
//! expired or gone.

use std::io::{self, Write};
use std::process::Stdio;
use std::{env, fs};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{Quirk, pause};
use crate::kernel::procs::Process;
use crate::sys;

const DENIED: u8 = 3;

#[derive(clap::Args)]
pub struct Request {
    session: String,
    name: String,
    port: u16,
    #[arg(long, default_value_t = 3600.0)]
    ttl: f64,
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Lease {
    session: String,
    name: String,
    pub holder: Process,
    port: u16,
    generation: usize,
    marker: String,
    /// In seconds since the epoch, for show.
    expires: f64,
    /// In seconds since boot, which decides.
    deadline: f64,
}

fn now(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl Request {
    pub fn serve(&self) -> io::Result<()> {
        let mut holder = std::process::Command::new(env::current_exe()?)
            .args(["stand-in", "hold"])
            .args(env::args().skip(3))
            .stdout(Stdio::null())
            .spawn()?;
        loop {
            if let Ok(lease) = Lease::read(&self.session, &self.name) {
                return writeln!(io::stdout(), "{}", serde_json::to_string(&lease)?);
            } else if holder.try_wait()?.is_some() {
                return Err(io::Error::other("the service did not start"));
            }
            pause(1);
        }
    }

    pub fn hold(&self, quirk: Quirk) -> io::Result<()> {
        let Self { session, name, .. } = self;
        rustix::process::setsid()?;
        super::adopt_orphans()?;
        let counter = format!("{session}.{name}.starts");
        let generation = 1 + fs::read(&counter).unwrap_or_default().len();
        fs::write(counter, "|".repeat(generation))?;
        let me = Process::find(std::process::id()).ok_or(io::ErrorKind::NotFound)?;
        let marker = format!("{session}.{name}.{generation}");
        if quirk == Quirk::PidNamespace {
            sys::unshare_pids()?;
        }
        let mut server = super::command(&self.command)?.env("STAND_IN_MARKER", &marker).spawn()?;
        let (port, unleased) = (self.port, Lease::new(session, name, me));
        Lease { port, generation, marker, ..unleased }.renew(self.ttl)?;
        let lasts = |lease: Lease| match quirk {
            Quirk::WallClock => now(ClockId::Realtime) < lease.expires,
            _ => now(ClockId::Boottime) < lease.deadline,
        };
        while Lease::read(session, name).is_ok_and(lasts) && server.try_wait()?.is_none() {
            pause(2);
        }
        let _ = fs::remove_file(Lease::path(session, name));
        super::kill(|_| true)
    }
}

impl Lease {
    pub fn new(session: &str, name: &str, holder: Process) -> Self {
        Self {
            session: session.to_owned(),
            name: name.to_owned(),
            holder,
            port: 0,
            generation: 1,
            marker: String::new(),
            expires: 0.0,
            deadline: 0.0,
        }
    }

    fn path(session: &str, name: &str) -> String {
        format!("{session}.{name}.lease")
    }

    pub fn read(session: &str, name: &str) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(Self::path(session, name))?)?)
    }

    pub fn all() -> io::Result<Vec<Self>> {
        let paths = fs::read_dir(".")?.flatten().map(|entry| entry.path());
        let leases = paths.filter(|path| path.extension().is_some_and(|end| end == "lease"));
        let read = |path| serde_json::from_slice(&fs::read(path).ok()?).ok();
        Ok(leases.filter_map(read).collect())
    }

    pub fn write(&self) -> io::Result<()> {
        let path = Self::path(&self.session, &self.name);
        let draft = format!("{path}.draft");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, path)
    }

    pub fn renew(mut self, ttl: f64) -> io::Result<()> {
        self.expires = now(ClockId::Realtime) + ttl;
        self.deadline = now(ClockId::Boottime) + ttl;
        self.write()
    }

    pub fn revoke(&self) -> io::Result<()> {
        fs::remove_file(Self::path(&self.session, &self.name))?;
        while self.holder.is_alive() {
            pause(1);
        }
        Ok(())
    }
}

pub fn release(session: &str, port: u16, quirk: Quirk) -> io::Result<u8> {
    for lease in Lease::all()?.iter().filter(|lease| lease.port == port) {
        if lease.session != session && quirk != Quirk::NaiveRelease {
            return Ok(DENIED);
        }
        lease.revoke()?;
    }
    Ok(0)
}

pub fn list(quirk: Quirk) -> io::Result<()> {
    let mut leases = Lease::all()?;
    if quirk == Quirk::SuccessSummary {
        leases.clear();
    }
    writeln!(io::stdout(), "{}", serde_json::to_string(&leases)?)
}
