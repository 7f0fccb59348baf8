//! The `[audit]` table of a project's `tenure.toml` and of the user's config.

use std::str::FromStr;

use super::item::Item;
use crate::model::error::{Error, Result};

pub(super) const KEYS: &[&str] = &["agents", "guards", "accept"];
pub(super) const ACCEPT_KEYS: &[&str] = &["kind", "subject", "reason"];

/// The `[audit]` tables of both files, combined. The audit defines the kinds of finding, so it supplies their type.
pub struct AuditSettings<Kind> {
    pub agents: Vec<String>,
    pub guards: Vec<String>,
    pub accepted: Vec<AcceptedFinding<Kind>>,
}

/// A finding that the user has looked at and wants as it is.
#[derive(Debug, Clone)]
pub struct AcceptedFinding<Kind> {
    pub kind: Option<Kind>,
    pub subject: String,
    pub reason: String,
}

/// Adds what the file's table says, if it has one.
pub(super) fn read<Kind: FromStr<Err = Error>>(root: &Item<'_>, settings: &mut AuditSettings<Kind>) -> Result<()> {
    let Some(table) = root.get("audit") else { return Ok(()) };
    table.check_keys(KEYS)?;
    let names = |key| table.optional(key, |item| item.list(|name| name.text().map(String::from)));
    settings.agents.extend(names("agents")?.unwrap_or_default());
    settings.guards.extend(names("guards")?.unwrap_or_default());
    settings.accepted.extend(table.optional("accept", |item| item.list(acceptance))?.unwrap_or_default());
    Ok(())
}

fn acceptance<Kind: FromStr<Err = Error>>(table: &Item<'_>) -> Result<AcceptedFinding<Kind>> {
    table.check_keys(ACCEPT_KEYS)?;
    let required = |key| {
        let text = table.optional(key, Item::text)?.filter(|text| !text.trim().is_empty());
        text.map(String::from).ok_or_else(|| table.error(format_args!("an accepted finding needs a `{key}`")))
    };
    let kind = table.optional("kind", |item| item.parse(str::parse))?;
    Ok(AcceptedFinding { kind, subject: required("subject")?, reason: required("reason")? })
}
