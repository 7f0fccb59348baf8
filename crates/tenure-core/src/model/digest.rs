//! A short fingerprint of some content, from which the content can't be recovered.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The first 128 bits of a SHA-256, in hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(String);

#[derive(Default)]
pub(crate) struct Hasher(Sha256);

impl Digest {
    pub fn of<T: AsRef<[u8]>>(fields: impl IntoIterator<Item = T>) -> Self {
        let mut hasher = Hasher::default();
        for field in fields {
            hasher.add_field(field);
        }
        hasher.finish()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Hasher {
    /// The length goes in too, so that `a`, `bc` differs from `ab`, `c`.
    pub fn add_field(&mut self, field: impl AsRef<[u8]>) {
        self.0.update((field.as_ref().len() as u64).to_le_bytes());
        self.0.update(field);
    }

    pub fn finish(self) -> Digest {
        let mut first = [0; 16];
        first.copy_from_slice(&self.0.finalize()[..16]);
        Digest(format!("{:032x}", u128::from_be_bytes(first)))
    }
}

/// For [`std::io::copy`].
impl std::io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_sees_where_fields_divide() {
        assert_ne!(Digest::of(["a", "bc"]), Digest::of(["ab", "c"]));
        assert_eq!(Digest::of(["a", "bc"]), Digest::of(["a", "bc"]));
    }
}
