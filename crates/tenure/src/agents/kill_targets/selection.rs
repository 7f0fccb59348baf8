//! Processes that are picked by their names or command lines.

use tenure_core::model::shell::UNKNOWN;
use tenure_core::model::text::base_name;

use super::KillTarget;

/// What a pattern is compared with.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::agents) enum Text {
    Name,
    CommandLine,
    /// A line of the table that `ps` prints, or for a listener, `lsof`, `ss` or `netstat`.
    Listing,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::agents) struct Selection {
    /// A process must match all of these regular expressions.
    pub required: Vec<(String, Text)>,
    /// Its listing must match none of these.
    pub excluded: Vec<String>,
    pub only_newest: bool,
}

impl Selection {
    pub(super) fn of(pattern: &str, text: Text) -> Self {
        Self::default().and(pattern, text)
    }

    /// A pattern that can't be read is left out, so the selection has more processes and never fewer.
    pub(super) fn and(mut self, pattern: &str, text: Text) -> Self {
        if !pattern.contains(UNKNOWN) {
            self.required.push((pattern.into(), text));
        }
        self
    }

    pub(super) fn unless(mut self, pattern: &str) -> Self {
        if !pattern.contains(UNKNOWN) {
            self.excluded.push(pattern.into());
        }
        self
    }
}

impl From<Selection> for KillTarget {
    fn from(selection: Selection) -> Self {
        if selection.required.is_empty() { Self::Unreadable } else { Self::Matching(selection) }
    }
}

pub(super) fn matching(pattern: &str, text: Text) -> KillTarget {
    Selection::of(pattern, text).into()
}

pub(super) fn named(name: &str) -> KillTarget {
    // The kernel keeps only the first 15 bytes of a process's name.
    let name: String = base_name(name).chars().take(15).collect();
    matching(&format!("^{}$", regex_lite::escape(&name)), Text::Name)
}
