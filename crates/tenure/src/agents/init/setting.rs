//! A setting other than a hook, which `init` adds only when a flag asks for it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Setting {
    /// The parts are joined by dots, and have none of their own.
    pub key: String,
    pub kind: Kind,
    /// The string itself for an entry of a list, and else the value as TOML writes it.
    pub value: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// A string that the list at the key must have.
    Entry,
    /// The value that the key must have.
    Value,
    /// A value for the key, unless the user has given it one.
    Default,
}

/// A setting that a file lacked, with what it takes to undo it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Applied {
    pub setting: Setting,
    /// The value that it has replaced.
    pub was: Option<String>,
    /// How many leading parts of the key the file had. The rest were made for this setting.
    pub existing_parts: usize,
}

impl Setting {
    pub fn new(key: &str, kind: Kind, value: impl Into<String>) -> Self {
        Self { key: key.into(), kind, value: value.into() }
    }

    /// The names of the tables that lead to the key, and its own name.
    pub fn split_key(&self) -> (Vec<&str>, &str) {
        match self.key.rsplit_once('.') {
            Some((parents, name)) => (parents.split('.').collect(), name),
            None => (Vec::new(), &self.key),
        }
    }

    /// The value as it reads in the file.
    pub fn written_value(&self) -> String {
        match self.kind {
            Kind::Entry => serde_json::Value::from(self.value.as_str()).to_string(),
            Kind::Value | Kind::Default => self.value.clone(),
        }
    }
}
