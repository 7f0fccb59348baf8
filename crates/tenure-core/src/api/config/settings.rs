//! The keys of `[defaults]`. A service takes them too.

use super::item::Item;
use crate::api::defaults::Settings;
use crate::model::caps::{Limits, parse_cpus, parse_memory, parse_pids};
use crate::model::error::Result;
use crate::model::keep;
use crate::model::lease::parse_ttl;
use crate::model::slice::parse_slice;
use crate::model::spec::parse_backend;
use crate::model::time::parse_duration;

pub(super) const KEYS: &[&str] = &[
    "timeout",
    "grace",
    "backend",
    "fence",
    "keep",
    "slice",
    "memory",
    "pids",
    "cpus",
    "best_effort",
    "ttl",
    "private_ports",
    "share_ports",
];

pub(super) fn read_table(table: &Item<'_>) -> Result<Settings> {
    table.check_keys(KEYS)?;
    read(table)
}

/// Reads the keys in [`KEYS`], and ignores the table's other keys.
pub(super) fn read(table: &Item<'_>) -> Result<Settings> {
    let none = Limits::default();
    Ok(Settings {
        timeout: table.optional("timeout", |item| item.quantity(parse_duration))?,
        grace: table.optional("grace", |item| item.quantity(parse_duration))?,
        backend: table.optional("backend", |item| item.parse(parse_backend))?,
        fence: table.optional("fence", Item::boolean)?,
        private_ports: table.optional("private_ports", Item::boolean)?,
        share_ports: table.optional("share_ports", |item| item.list(Item::port))?,
        keep: table.optional("keep", |item| Ok(item.list(|rule| rule.parse(keep::parse_rules))?.concat()))?,
        slice: table.optional("slice", |item| item.parse(parse_slice))?,
        memory: table
            .optional("memory", |item| cap(item, parse_memory, |memory_bytes| Limits { memory_bytes, ..none }))?,
        pids: table.optional("pids", |item| cap(item, parse_pids, |pids| Limits { pids, ..none }))?,
        cpus: table.optional("cpus", |item| cap(item, parse_cpus, |cpus| Limits { cpus, ..none }))?,
        best_effort: table.optional("best_effort", Item::boolean)?,
        ttl: table.optional("ttl", |item| item.quantity(parse_ttl))?,
        ..Settings::default()
    })
}

/// Reads one cap. Its range is checked here, so that the error can name the line.
fn cap<T: Copy>(item: &Item<'_>, parse: fn(&str) -> Result<T>, as_limits: impl Fn(T) -> Limits) -> Result<T> {
    item.quantity(|text| parse(text).and_then(|value| as_limits(value).check().map(|()| value)))
}
