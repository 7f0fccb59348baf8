//! The keys of `[defaults]`. A service takes them too.

use super::item::Item;
use crate::model::error::Result;
use crate::model::keep;
use crate::model::spec::parse_backend;
use crate::model::time::parse_duration;
use crate::ops::defaults::Settings;

pub(super) const KEYS: &[&str] = &["timeout", "grace", "backend", "fence", "keep", "best_effort"];

pub(super) fn read_table(table: &Item<'_>) -> Result<Settings> {
    table.check_keys(KEYS)?;
    read(table)
}

/// Leaves the table's other keys alone.
pub(super) fn read(table: &Item<'_>) -> Result<Settings> {
    Ok(Settings {
        timeout: table.optional("timeout", |item| item.quantity(parse_duration))?,
        grace: table.optional("grace", |item| item.quantity(parse_duration))?,
        backend: table.optional("backend", |item| item.parse(parse_backend))?,
        fence: table.optional("fence", Item::switch)?,
        keep: table.optional("keep", |item| Ok(item.list(|rule| rule.parse(keep::parse_rules))?.concat()))?,
        best_effort: table.optional("best_effort", Item::switch)?,
        ..Settings::default()
    })
}
