//! The `[audit]` table, which both files take.

use super::item::Item;
use crate::model::audit::{Acceptance, Rules};
use crate::model::error::Result;

pub(super) const KEYS: &[&str] = &["agents", "guards", "accept"];
pub(super) const ACCEPT_KEYS: &[&str] = &["kind", "subject", "reason"];

/// Adds what the file's table says, if it has one.
pub(super) fn read(root: &Item<'_>, rules: &mut Rules) -> Result<()> {
    let Some(table) = root.get("audit") else { return Ok(()) };
    table.check_keys(KEYS)?;
    let names = |key| table.optional(key, |item| item.list(|name| name.text().map(String::from)));
    rules.agents.extend(names("agents")?.unwrap_or_default());
    rules.guards.extend(names("guards")?.unwrap_or_default());
    rules.accepted.extend(table.optional("accept", |item| item.list(acceptance))?.unwrap_or_default());
    Ok(())
}

fn acceptance(table: &Item<'_>) -> Result<Acceptance> {
    table.check_keys(ACCEPT_KEYS)?;
    let required = |key| {
        let text = table.optional(key, Item::text)?.filter(|text| !text.trim().is_empty());
        text.map(String::from).ok_or_else(|| table.error(format_args!("an accepted finding needs a `{key}`")))
    };
    let kind = table.optional("kind", |item| item.parse(str::parse))?;
    Ok(Acceptance { kind, subject: required("subject")?, reason: required("reason")? })
}
