//! The variables that a script has surely set by the time that it reaches a command.

use std::collections::HashMap;

use super::UNKNOWN;
use crate::model::shell::MAX_EXPANSION;

/// A longer value is taken as unknown, because `a=$a$a` doubles it with each line.
const MAX_VALUE: usize = 4096;

pub(super) struct Variables {
    values: HashMap<String, String>,
    /// How many conditions and loops are around the command that is being read.
    pub branches: usize,
    /// How much text all expansions have given.
    expanded: usize,
}

impl Default for Variables {
    fn default() -> Self {
        // Whichever shell `$SHELL` names, it is a shell.
        Self { values: HashMap::from([("SHELL".into(), "sh".into())]), branches: 0, expanded: 0 }
    }
}

impl Variables {
    pub fn assign(&mut self, name: &str, value: &str) {
        let was_set = self.values.get(name).is_some_and(|old| !old.is_empty() && !old.contains(UNKNOWN));
        // If a branch replaces one name with another, the variable holds a name either way. An option that only
        // one branch gives may be missing.
        let is_another_name = was_set && !value.is_empty() && !value.contains(['-', UNKNOWN]);
        if (self.branches == 0 || is_another_name) && value.len() <= MAX_VALUE {
            self.values.insert(name.into(), value.into());
        } else {
            self.forget(name);
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.values.remove(name);
    }

    /// The value of `${NAME}`, or of a form such as `${NAME:-ARGUMENT}`.
    pub fn expand(&mut self, name: &str, operator: Option<&str>, argument: &str) -> String {
        let default = argument.trim_matches(['"', '\'']);
        let value = match (operator, self.values.get(name)) {
            _ if self.expanded > MAX_EXPANSION => return UNKNOWN.into(),
            (None, Some(value)) => value.clone(),
            (Some(":-" | ":="), Some(value)) if !value.is_empty() => value.clone(),
            (Some(":-" | ":="), _) if !default.contains(['$', '`']) => default.into(),
            // The script stops here unless there is a value, so the result must not look as if it could be empty.
            (Some(":?"), _) => format!("{name}{UNKNOWN}"),
            _ => return UNKNOWN.into(),
        };
        if matches!(operator, Some(":=" | ":?")) {
            self.assign(name, &value);
        }
        self.expanded += value.len();
        value
    }
}
