//! The variables that a command starts with, as changes to those of the process that starts it.

use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Environment {
    /// None of the starting process's variables is passed on.
    is_cleared: bool,
    /// Each name is here once. `None` hides the variable.
    changes: Vec<(OsString, Option<OsString>)>,
    /// It comes before the name of each variable that is set.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    prefix: String,
}

fn is_same_name(first: &OsStr, second: &OsStr) -> bool {
    if cfg!(windows) { first.eq_ignore_ascii_case(second) } else { first == second }
}

impl Environment {
    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        self.change(name, Some(value));
    }

    pub fn remove(&mut self, name: impl AsRef<OsStr>) {
        self.change(name, None::<&OsStr>);
    }

    /// Sets the variable, or hides it if there is no value.
    pub fn change(&mut self, name: impl AsRef<OsStr>, value: Option<impl AsRef<OsStr>>) {
        let (name, mut prefixed) = (name.as_ref(), OsString::from(&self.prefix));
        prefixed.push(name);
        self.changes.retain(|(other, _)| !is_same_name(other, name) && !is_same_name(other, &prefixed));
        self.changes.push(match value {
            Some(value) => (prefixed, Some(value.as_ref().into())),
            None => (name.into(), None),
        });
    }

    /// Puts `prefix` before the name of each variable that has been set, or will be. A second call changes nothing.
    pub fn prefix_names(&mut self, prefix: &str) {
        if self.prefix.is_empty() {
            self.prefix = prefix.into();
            for (name, value) in std::mem::take(&mut self.changes) {
                self.change(name, value);
            }
        }
    }

    /// Hides every variable, also those that were set before.
    pub fn clear(&mut self) {
        (self.is_cleared, self.changes) = (true, Vec::new());
    }

    /// The value that the command will see.
    pub fn get(&self, name: &str) -> Option<OsString> {
        match self.changes.iter().find(|(other, _)| is_same_name(other, name.as_ref())) {
            Some((_, value)) => value.clone(),
            None if self.is_cleared => None,
            None => std::env::var_os(name),
        }
    }

    /// Whether the command gets this variable of the starting process as it is.
    pub(crate) fn passes_on(&self, name: &OsStr) -> bool {
        !self.is_cleared && self.changes.iter().all(|(other, _)| !is_same_name(other, name))
    }

    /// The variables that have been set.
    pub fn added(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.changes.iter().filter_map(|(name, value)| Some((name.as_os_str(), value.as_deref()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_change_of_a_name_counts() {
        let mut environment = Environment::default();
        environment.set("A", "1");
        environment.clear();
        environment.set("B", "1");
        environment.set("B", "2");
        environment.set("C", "3");
        environment.remove("C");
        assert_eq!(Vec::from_iter(environment.added()), [(OsStr::new("B"), OsStr::new("2"))]);
        assert_eq!((environment.get("PATH"), environment.passes_on("PATH".as_ref())), (None, false));
    }

    #[test]
    fn a_prefixed_variable_leaves_the_inherited_one_alone() {
        let mut environment = Environment::default();
        environment.set("PATH", "1");
        environment.set("A", "1");
        environment.prefix_names("X_");
        environment.prefix_names("X_");
        environment.set("B", "2");
        environment.remove("A");
        let names: Vec<_> = environment.added().map(|(name, _)| name).collect();
        assert_eq!(names, ["X_PATH", "X_B"]);
        assert!(environment.passes_on("PATH".as_ref()) && !environment.passes_on("A".as_ref()));
    }
}
