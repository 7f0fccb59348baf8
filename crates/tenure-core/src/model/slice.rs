//! The names of systemd slices. A dash in one means nesting: `agent-web.slice` is in `agent.slice`.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::caps::unless_none;
use super::error::{Error, Result};
use super::text::printable;

const MAX_NAME: usize = 128;

/// A slice's full unit name. It is safe as a file name and in a unit file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SliceName(String);

impl SliceName {
    /// Where a scope goes unless another slice is named.
    pub fn agent() -> Self {
        Self("agent.slice".into())
    }

    pub fn build() -> Self {
        Self("build.slice".into())
    }

    /// People's own terminals: never capped, never killed, and closed to workloads.
    pub fn human() -> Self {
        Self("human.slice".into())
    }

    /// The slices that `slices install` makes.
    pub fn standard() -> [Self; 3] {
        [Self::agent(), Self::build(), Self::human()]
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Without `.slice`.
    pub fn stem(&self) -> &str {
        self.0.strip_suffix(".slice").unwrap_or(&self.0)
    }

    /// Whether this is `outer` or nested in it.
    pub fn is_within(&self, outer: &Self) -> bool {
        self.stem().strip_prefix(outer.stem()).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    /// Whether `slices kill` takes it, when these are listed as killable.
    pub fn is_killable(&self, listed: &[Self]) -> bool {
        !self.is_human() && listed.iter().any(|outer| self.is_within(outer))
    }

    pub fn is_human(&self) -> bool {
        self.is_within(&Self::human())
    }

    /// The innermost slice on a cgroup's path.
    pub fn around(cgroup: &Path) -> Option<Self> {
        cgroup.ancestors().find_map(Self::of_cgroup)
    }

    /// The slice whose own cgroup this is. systemd puts `_` before a name that the kernel's files could have, such as
    /// `io.slice`, and before one that starts with `_`.
    pub fn of_cgroup(cgroup: &Path) -> Option<Self> {
        let name = cgroup.file_name()?.to_str().filter(|name| name.ends_with(".slice"))?;
        name.strip_prefix('_').unwrap_or(name).parse().ok()
    }
}

impl FromStr for SliceName {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let stem = text.strip_suffix(".slice").unwrap_or(text);
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        if stem.len() <= MAX_NAME && stem.split('-').all(is_word) {
            return Ok(Self(format!("{stem}.slice")));
        }
        Err(Error::usage(format!(
            "'{}' is not a slice name: use up to {MAX_NAME} letters, digits and _, with single dashes inside",
            printable(text)
        )))
    }
}

impl TryFrom<String> for SliceName {
    type Error = Error;
    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for SliceName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

pub fn parse_slice(text: &str) -> Result<Option<SliceName>> {
    unless_none(text, str::parse)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> SliceName {
        text.parse().unwrap()
    }

    #[test]
    fn a_name_is_one_unit_and_nothing_else() {
        assert_eq!(name("agent"), name("agent.slice"));
        for bad in ["", ".slice", "-", "-.slice", "a--b", "a-", "../a", "a b", "a\nB=1", "a.scope", "é"] {
            assert!(bad.parse::<SliceName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_escaped_cgroup_has_its_slices_name() {
        for (cgroup, slice) in [("/_io.slice/a.scope", "io"), ("/_io.slice/io-a.slice", "io-a"), ("/__a.slice", "_a")] {
            assert_eq!(SliceName::around(Path::new(cgroup)), Some(name(slice)));
        }
    }

    #[test]
    fn dashes_nest() {
        assert!(name("human-tty").is_human() && !name("humane").is_human());
        let cgroup = Path::new("/user.slice/u.service/agent.slice/a.scope/x");
        assert_eq!(SliceName::around(cgroup), Some(SliceName::agent()));
    }
}
