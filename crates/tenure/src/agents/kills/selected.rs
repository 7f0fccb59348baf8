//! The processes and listeners that a selection's patterns match now.

use std::collections::HashMap;

use regex_lite::Regex;
use tenure_core::model::process::Pid;
use tenure_core::model::text::base_name;
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;
use tenure_sys::sockets::{self, Listener};

use super::victims;
use crate::agents::client_process;
use crate::agents::kill_targets::{Selection, Text};

struct Test {
    pattern: Regex,
    /// What the pattern is compared with.
    text: Text,
    /// If this is false, it must not match.
    must_match: bool,
}

impl Test {
    fn accepts(&self, line: &str) -> bool {
        self.pattern.is_match(line) == self.must_match
    }
}

/// A pattern in a syntax that is not known here is left out. `None` if that leaves nothing to select by.
fn tests_of(selection: &Selection) -> Option<Vec<Test>> {
    let mut tests = Vec::new();
    for (pattern, text) in &selection.required {
        tests.extend(Regex::new(pattern).ok().map(|pattern| Test { pattern, text: *text, must_match: true }));
    }
    if tests.is_empty() {
        return None;
    }
    for pattern in &selection.excluded {
        tests.extend(Regex::new(pattern).ok().map(|pattern| Test { pattern, text: Text::Listing, must_match: false }));
    }
    Some(tests)
}

/// Every process is taken to be this user's, since a kill can reach no others.
fn user() -> String {
    std::env::var("USER").unwrap_or_default()
}

/// `None` if the selection can't be read.
pub(super) fn processes(selection: &Selection) -> Option<Vec<Pid>> {
    let (tests, user) = (tests_of(selection)?, user());
    let mut pids = victims::programs();
    pids.retain(|pid| tests.iter().all(|test| test.accepts(&text_of(*pid, test.text, &user))));
    // The hook and its shell will have exited before the kill runs.
    pids.retain(|pid| victims::can_be_killed(*pid) && !client_process::runs_hook(&procfs::arguments(*pid)));
    if selection.only_newest {
        let newest = pids.into_iter().max_by_key(|pid| (procfs::identity(*pid).map(|it| it.start), *pid));
        return Some(Vec::from_iter(newest));
    }
    Some(pids)
}

fn text_of(pid: Pid, text: Text, user: &str) -> String {
    let mut line = if text == Text::Name { String::new() } else { procfs::arguments(pid).join(" ") };
    if line.is_empty() {
        line = name_of(pid);
    }
    if text != Text::Listing {
        return line;
    }
    // `ps` may have a column for the program's name, for the command line, or for both.
    let program = base_name(line.split(' ').next().unwrap_or_default());
    format!("{user} {pid} {program} {line}")
}

fn name_of(pid: Pid) -> String {
    procfs::stat(pid).map(|stat| stat.name).unwrap_or_default()
}

/// The ports of the selected listeners. `None` if the selection can't be read.
pub(super) fn ports(selection: &Selection) -> Option<Vec<u16>> {
    let (tests, user) = (tests_of(selection)?, user());
    let mut holders = HashMap::new();
    for pid in victims::programs() {
        for inode in procfs::socket_inodes(pid).unwrap_or_default() {
            holders.entry(inode).or_insert(pid);
        }
    }
    let mut ports = Vec::new();
    for listener in sockets::listeners(None).log_failure().unwrap_or_default() {
        let line = line_of(&listener, holders.get(&listener.inode).copied().unwrap_or_default(), &user);
        if tests.iter().all(|test| test.accepts(&line)) {
            ports.push(listener.address.port());
        }
    }
    Some(ports)
}

/// One line with the words that `lsof`, `ss` and `netstat` each have for a listener.
fn line_of(listener: &Listener, pid: Pid, user: &str) -> String {
    let (address, port, name) = (listener.address, listener.address.port(), name_of(pid));
    let host = if address.ip().is_loopback() { "localhost" } else { "*" };
    let (family, protocol) = if address.is_ipv4() { ("IPv4", "tcp") } else { ("IPv6", "tcp6") };
    format!(
        "{name} {pid} {user} {family} TCP {protocol} LISTEN {address} {host}:{port} (LISTEN) {pid}/{name} \
         users:((\"{name}\",pid={pid},fd=3))"
    )
}
