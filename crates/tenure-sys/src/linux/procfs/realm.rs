//! The boot and the namespaces that this process is in.

use std::fs;
use std::sync::OnceLock;

use super::parse_stat;
use super::paths::read_short;
use crate::identity::Realm;
use crate::simulated;
use crate::simulated::macos::NO_BOOT_ID;

/// The kernel gives the first PID namespace this fixed inode.
pub const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The realm of a process that has entered a private network, which it does at most once.
static LATER_REALM: OnceLock<Realm> = OnceLock::new();

pub fn realm() -> &'static Realm {
    static FIRST_REALM: OnceLock<Realm> = OnceLock::new();
    LATER_REALM.get().unwrap_or_else(|| FIRST_REALM.get_or_init(read_realm))
}

pub(crate) fn note_new_network() {
    LATER_REALM.get_or_init(read_realm);
}

fn read_realm() -> Realm {
    // The link's text has the inode, and reading it is cheaper than following it.
    let namespace = |path| fs::read_link(path).ok()?.to_str()?.split(['[', ']']).nth(1)?.parse().ok();
    let boot = if NO_BOOT_ID.holds() { None } else { read_short("/proc/sys/kernel/random/boot_id").ok() };
    let init_start = || Some(parse_stat(&read_short("/proc/1/stat").ok()?)?.identity.start);
    Realm {
        boot: String::from_utf8_lossy(&boot.unwrap_or_default()).trim().to_owned(),
        init_start: if simulated::names().is_some() { init_start() } else { None },
        pid_namespace: namespace("/proc/self/ns/pid").unwrap_or(0),
        net_namespace: namespace("/proc/self/ns/net").unwrap_or(0),
    }
}
