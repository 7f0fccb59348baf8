//! Ids and names. Each is checked when it is made, so any of them is safe as a file name.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
pub use tenure_sys::hash::stable_hash;

use super::error::{Error, Result};
use super::text::printable;

const MAX_NAME: usize = 64;
const ID_LENGTH: usize = 12;
/// Base 32 without the letters that are misread.
const ID_DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

macro_rules! checked_string {
    ($(#[$doc:meta])* $type:ident, $check:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(try_from = "String")]
        pub struct $type(String);

        impl $type {
            /// The text itself.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $type {
            type Error = Error;
            fn try_from(text: String) -> Result<Self> {
                $check(&text).map(|()| Self(text))
            }
        }

        impl FromStr for $type {
            type Err = Error;
            fn from_str(text: &str) -> Result<Self> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }
    };
}

checked_string!(
    /// A workload's id. It is the same in every attempt, and is never a valid [`Name`].
    Id,
    check_id
);
checked_string!(
    /// The name of a task or a service.
    Name,
    check_name
);
checked_string!(
    /// The name of a session.
    SessionName,
    check_session
);

fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.as_bytes()[0].is_ascii_digit() && text.bytes().all(|byte| ID_DIGITS.contains(&byte))
}

fn check_id(text: &str) -> Result<()> {
    if is_id(text) { Ok(()) } else { Err(Error::usage(format!("'{}' is not a workload id", printable(text)))) }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

fn check_word(text: &str, also: Option<char>) -> Result<()> {
    let leads = |c: char| c.is_ascii_alphanumeric() || Some(c) == also;
    if text.len() <= MAX_NAME && text.starts_with(leads) && text.chars().all(|c| is_name_char(c) || Some(c) == also) {
        return Ok(());
    }
    Err(Error::usage(format!(
        "'{}' is not a valid name: use up to {MAX_NAME} letters, digits, '.', '_' and '-', \
         and start with a letter or a digit",
        printable(text)
    )))
}

fn check_name(text: &str) -> Result<()> {
    if is_id(text) {
        return Err(Error::usage(format!("'{text}' has the shape of a workload id: start the name with a letter")));
    }
    check_word(text, None)
}

fn check_session(text: &str) -> Result<()> {
    check_word(text, Some('@'))
}

/// The nearest valid name of at most `limit` characters. It starts with a letter.
fn tidy(text: &str, limit: usize, fallback: &str) -> String {
    let text = text.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let tidy: String = text.chars().map(|c| if is_name_char(c) { c } else { '-' }).take(limit).collect();
    if tidy.is_empty() { fallback.to_owned() } else { tidy }
}

/// A hash of at most 12 characters that is safe in a file name and a host name. It is the same in every release.
pub(super) fn short_hash(bytes: &[u8], length: usize) -> String {
    // FNV leaves the high bits nearly alike for inputs that differ only in their last byte, so they are mixed.
    let hash = stable_hash(bytes.iter().copied()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    base32(hash, length).collect()
}

fn base32(bits: u64, length: usize) -> impl Iterator<Item = char> {
    (0..length).map(move |place| char::from(ID_DIGITS[(bits >> (59 - 5 * place)) as usize & 31]))
}

impl Id {
    #[doc(hidden)]
    pub fn from_random(bits: u64) -> Self {
        let first = char::from(ID_DIGITS[bits as usize & 7]);
        Self(std::iter::once(first).chain(base32(bits, ID_LENGTH - 1)).collect())
    }
}

impl Name {
    /// For a name that Tenure has made itself.
    pub(crate) fn from_valid(text: String) -> Self {
        Self(text)
    }

    /// A name for the service that a program would be.
    pub(crate) fn for_program(program: &str) -> Self {
        Self(tidy(program.rsplit(std::path::is_separator).next().unwrap_or(program), MAX_NAME, "service"))
    }
}

/// Tenure's own session names hold an `@`. Nobody can claim such a name as a child.
impl SessionName {
    /// Holds what every session uses, so that no session's end touches it.
    #[doc(hidden)]
    pub fn shared() -> Self {
        Self("@shared".into())
    }

    /// Stands in for the session of a workload whose state was destroyed.
    #[doc(hidden)]
    pub fn unknown() -> Self {
        Self("@unknown".into())
    }

    /// The default session of a worktree or folder.
    pub(crate) fn for_folder(path: &std::path::Path) -> Self {
        let base = path.file_name().unwrap_or_default().to_string_lossy();
        let hash = short_hash(path.as_os_str().as_encoded_bytes(), 7);
        Self(format!("{}@{hash}", tidy(&base, 24, "folder")))
    }

    /// The session of an unnamed `session run`.
    pub(crate) fn for_run(program: &str, id: &Id) -> Self {
        Self(format!("{}@{id}", tidy(Name::for_program(program).as_str(), 24, "run")))
    }

    /// The session of an agent's conversation. An id that does not fit in a name is hashed.
    #[doc(hidden)]
    pub fn for_conversation(client: &str, id: &str) -> Self {
        let name = format!("{client}@{id}");
        let fits = name.len() <= MAX_NAME && id.chars().all(is_name_char) && check_id(id).is_err();
        Self(if fits { name } else { format!("{client}@{:016x}", stable_hash(id.bytes())) })
    }

    /// Whether [`Self::for_run`] made this name, which is then never used again.
    pub(crate) fn is_single_use(&self) -> bool {
        self.0.split_once('@').is_some_and(|(_, tail)| check_id(tail).is_ok())
    }

    pub(crate) fn is_reserved(&self) -> bool {
        self.0.contains('@')
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for bad in ["", ".", "..", "../x", "a/b", "/a", "a\0", "-a", ".a", "a b", "é", &"a".repeat(65)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
            assert!(bad.parse::<SessionName>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_folder_keeps_its_session_name_between_releases() {
        assert_eq!(SessionName::for_folder(Path::new("/src/shop")).as_str(), "shop@8emy515");
        assert_ne!(SessionName::for_folder(Path::new("/a/shop")), SessionName::for_folder(Path::new("/b/shop")));
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(256))]

        #[test]
        fn an_id_is_never_a_name(bits: u64) {
            let id = Id::from_random(bits);
            prop_assert!(id.as_str().parse::<Id>().is_ok());
            prop_assert!(id.as_str().parse::<Name>().is_err());
        }

        #[test]
        fn derived_names_are_valid(text in ".{0,100}", bits: u64) {
            prop_assert!(Name::for_program(&text).as_str().parse::<Name>().is_ok());
            prop_assert!(SessionName::for_folder(Path::new(&text)).as_str().parse::<SessionName>().is_ok());
            let session = SessionName::for_run(&text, &Id::from_random(bits));
            prop_assert!(session.as_str().parse::<SessionName>().is_ok() && session.is_single_use());
        }
    }
}
