//! The machine that a stage plays for private networks. It has a network namespace of its own, which leads nowhere.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;
use std::{env, fs, io, thread};

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{self as os, DumpableBehavior, Gid, Signal, Uid};
use rustix::thread::{self as own_thread, UnshareFlags};

use crate::support::{millis, sys, tether};

pub const PORT: u16 = 7000;
/// From inside, the host's server answers here only if its port is shared.
pub const SHARED: &str = "127.0.0.1";
/// And here only through pasta.
pub const OUTSIDE: &str = "192.0.2.1";

/// A folder that goes first on the `PATH` of the stage's commands.
pub const PROGRAMS: &str = "programs";

const GREETING: &str = "the host";
const TUN: &str = "/dev/net/tun";
const NOBODY: u32 = 65534;

/// Call this before the stage has threads, since only the calling one moves. The mount namespace is the stage's already.
pub fn set_up() {
    sys::unshare(UnshareFlags::NEWNET);
    let mut steps = format!("link set lo up\naddress add {OUTSIDE}/32 dev lo\n");
    if make_tun().is_ok() {
        steps += "tuntap add near mode tap\nlink set near up\naddress add 198.51.100.2/24 dev near\n";
        steps += "route add default via 198.51.100.1\n";
    }
    fs::write("steps", steps).unwrap();
    assert!(Command::new("ip").args(["-batch", "steps"]).status().unwrap().success());

    // With these, a holder relays DNS, and an ordinary user's network has a mount namespace.
    cover("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    cover("/etc/ssh/ssh_config", "Include /etc/group\n");
    shield_pasta();
    fs::create_dir(".git").unwrap();
    // Root's network has no user namespace. So each kind of user gets one of the two back ends.
    if env::var("TENURE_DEFAULT_BACKEND").unwrap() == "subreaper" {
        become_nobody();
    }

    let server = TcpListener::bind(("0.0.0.0", PORT)).unwrap();
    thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client.write_all(GREETING.as_bytes());
        }
    });
}

/// As on a user's machine, anyone may open it.
fn make_tun() -> io::Result<()> {
    mount("tmpfs", "/dev/net", "tmpfs", MountFlags::empty(), None)?;
    mknodat(CWD, TUN, FileType::CharacterDevice, Mode::empty(), makedev(10, 200))?;
    fs::set_permissions(TUN, fs::Permissions::from_mode(0o666))?;
    fs::File::open(TUN).map(drop)
}

fn cover(path: &str, text: &str) {
    if fs::exists(path).unwrap() {
        let name = path.rsplit('/').next().unwrap();
        fs::write(name, text).unwrap();
        mount_bind(name, path).unwrap();
    }
}

/// A signal interrupts any call that the injector holds. pasta gets SIGCHLD as it starts, and gives up on such a call.
fn shield_pasta() {
    let path = env::var_os("PATH").unwrap();
    let real = env::split_paths(&path).map(|folder| folder.join("pasta")).find(|file| file.is_file()).unwrap();
    fs::create_dir(PROGRAMS).unwrap();
    let shield = format!("{PROGRAMS}/pasta");
    fs::write(&shield, format!("#!/bin/sh\nexec env --block-signal=CHLD '{}' \"$@\"\n", real.display())).unwrap();
    fs::set_permissions(shield, fs::Permissions::from_mode(0o755)).unwrap();
}

fn become_nobody() {
    let named = ["HOME", "TMPDIR", tether::VARIABLE].map(|name| env::var(name).unwrap());
    for path in named.iter().map(String::as_str).chain([".", "..", "../.."]) {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    own_thread::set_thread_groups(&[]).unwrap();
    own_thread::set_thread_gid(Gid::from_raw(NOBODY)).unwrap();
    own_thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
    // A change of user resets both.
    os::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    os::set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
}

/// The inode of the caller's network namespace.
pub fn own_namespace() -> String {
    fs::metadata("/proc/self/ns/net").unwrap().ino().to_string()
}

/// A route inside a private network goes with pasta's interface, and so with pasta.
pub fn has_route(pid: i32) -> bool {
    super::table::read(pid, "net/route").is_some_and(|table| table.lines().count() > 1)
}

pub fn answers_at(address: &str) -> bool {
    let ask = || {
        let mut server = TcpStream::connect_timeout(&format!("{address}:{PORT}").parse().unwrap(), millis(1_000))?;
        server.set_read_timeout(Some(millis(1_000)))?;
        let mut greeting = [0; GREETING.len()];
        server.read_exact(&mut greeting).map(|()| greeting == GREETING.as_bytes())
    };
    ask().unwrap_or(false)
}
