//! The text of a shim, and the choice of the program behind it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::slice::SliceName;
use super::slot::Slot;
use super::text::{printable, shell_word};

/// How every shim starts. The rest of the line is its [`Terms`].
pub(crate) const HEAD: &str = "#!/bin/sh\n# Written by `tenure shim install`: ";
/// Wrappers that start one another more often than this are in a loop.
const MAX_DEPTH: u32 = 64;

/// A file name that is also one plain word of a shell line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Program(String);

impl Program {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Program {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-@".contains(c));
        if is_plain && text.len() <= 128 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Ok(Self(text.into()));
        }
        Err(Error::usage(format!("'{}' is not a program's name: give it without a folder, as cargo", printable(text))))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// Where a shim sends its program.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terms {
    pub slice: SliceName,
    pub slot: Option<Slot>,
}

/// A shim is a script and not a link, so that the program still runs once Tenure is gone. It calls only builtins,
/// since any other command may have a shim too.
pub fn script(program: &Program, terms: &Terms, tenure: &str, miss_file: &str) -> String {
    let (tenure, miss_file) = (shell_word(tenure), shell_word(miss_file));
    let slot = terms.slot.as_ref().map(|slot| format!(" --slot {slot}")).unwrap_or_default();
    let (slice, terms) = (terms.slice.stem(), serde_json::to_string(terms).unwrap_or_default());
    format!(
        r#"{HEAD}{terms}
tenure_program={tenure}
[ -x "$tenure_program" ] || tenure_program=$(command -v tenure)
[ -x "$tenure_program" ] && exec "$tenure_program" shim run --slice {slice}{slot} -- {program} "$@"
echo 'Tenure was not found' 2>/dev/null >{miss_file}
set -f
IFS=:
tenure_path=
for tenure_folder in $PATH; do
    [ "$tenure_folder/{program}" -ef "$0" ] || tenure_path=$tenure_path${{tenure_path:+:}}$tenure_folder
done
PATH=${{tenure_path:-/usr/bin:/bin}}
exec {program} "$@"
"#
    )
}

pub(crate) fn terms_in(script: &str) -> Option<Terms> {
    serde_json::from_str(script.strip_prefix(HEAD)?.lines().next()?).ok()
}

/// The way that one program's shim has been entered so far. It travels in the environment.
///
/// Another tool's wrapper, such as ccache's, looks its program up on `PATH` and finds the shim again.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Trail {
    pid: i32,
    depth: u32,
    /// Which of the programs of that name on `PATH` was taken.
    pub candidate: usize,
}

impl Trail {
    /// `None` if there is no program, or only wrappers that lead back here.
    pub fn next(earlier: Option<Self>, pid: i32, candidates: usize) -> Option<Self> {
        let depth = earlier.map_or(0, |earlier| earlier.depth.saturating_add(1));
        let candidate = match earlier {
            // This is the same process, or an endless chain of them, so the program that was chosen has led back here.
            Some(earlier) if earlier.pid == pid || depth > MAX_DEPTH => earlier.candidate.saturating_add(1),
            _ => 0,
        };
        if depth >= 2 * MAX_DEPTH {
            return None;
        }
        let last = candidates.checked_sub(1)?;
        Some(Self { pid, depth, candidate: candidate.min(last) })
    }

    pub fn write(self, program: &str) -> String {
        format!("{}:{}:{}:{program}", self.pid, self.depth, self.candidate)
    }

    pub fn read(text: &str, program: &str) -> Option<Self> {
        let [pid, depth, candidate, name] = text.splitn(4, ':').collect::<Vec<_>>()[..] else { return None };
        let trail = Self { pid: pid.parse().ok()?, depth: depth.parse().ok()?, candidate: candidate.parse().ok()? };
        (name == program).then_some(trail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_one_word_and_no_path() {
        assert!("g++".parse::<Program>().is_ok());
        for bad in ["", "../cc", "a/b", ".", "-x", "a b", "a;b", "$a", "a\n"] {
            assert!(bad.parse::<Program>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_loop_of_wrappers_ends() {
        let trails = std::iter::successors(Trail::next(None, 0, 2), |it| Trail::next(Some(*it), it.pid + 1, 2));
        let taken: Vec<_> = trails.map(|trail| trail.candidate).collect();
        assert_eq!((taken[1], taken.last(), taken.len()), (0, Some(&1), 128));
    }
}
