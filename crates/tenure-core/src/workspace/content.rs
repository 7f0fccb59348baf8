//! The digest of one file, and the stamp that shows whether it has to be read again.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher as _};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tenure_sys::files;

use crate::model::digest::{Digest, Hasher};

/// A larger file is data or a program, and is judged by its stamp. Touching it is then a change.
const MAX_READ: u64 = 256 << 20;
/// A file's times come from a clock that moves only at each tick of the kernel.
const TICK: Duration = Duration::from_millis(50);
/// Some file systems keep whole seconds, and FAT keeps every other one.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// What `stat` says of a file. If the stamp is as before, so is the content.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub hash: u64,
    pub size: u64,
    pub changed: SystemTime,
}

impl Stamp {
    pub fn of(found: &walkdir::Metadata) -> Self {
        let (inode, changed) = files::inode_and_change_time(found);
        // This hash may differ between builds of Tenure, which only makes them read the file again.
        let mut hasher = DefaultHasher::new();
        (found.len(), found.modified().ok(), inode, changed).hash(&mut hasher);
        Self { hash: hasher.finish(), size: found.len(), changed }
    }

    /// Whether any edit after `now` is sure to change the stamp. One in the same tick would not.
    pub fn is_settled(self, now: SystemTime) -> bool {
        let has_fraction = self.changed.duration_since(UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() != 0);
        let tick = if has_fraction { TICK } else { COARSE_TICK };
        now.duration_since(self.changed).is_ok_and(|age| age > tick)
    }

    /// How many bytes [`digest`] reads.
    pub fn bytes_to_read(self) -> u64 {
        if self.size > MAX_READ { 0 } else { self.size }
    }

    /// Stands in for the digest of a file that is not read.
    pub fn as_digest(self) -> Digest {
        Digest::of([self.hash.to_le_bytes()])
    }
}

/// `path` must be a regular file, since opening a FIFO would wait.
pub(super) fn digest(path: &Path, stamp: Stamp) -> io::Result<Digest> {
    let file = File::open(path)?;
    if stamp.size > MAX_READ {
        return Ok(stamp.as_digest());
    }
    let mut hasher = Hasher::default();
    io::copy(&mut file.take(MAX_READ + 1), &mut hasher)?;
    Ok(hasher.finish())
}

/// A path as text. Two names that are not UTF-8 still get different texts.
pub(super) fn name(path: &Path) -> String {
    match path.to_str() {
        Some(text) => text.into(),
        None => path.as_os_str().as_encoded_bytes().escape_ascii().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_not_trusted_within_a_tick_of_the_last_edit() {
        let stamp = |millis| Stamp { hash: 0, size: 0, changed: UNIX_EPOCH + Duration::from_millis(millis) };
        let now = UNIX_EPOCH + Duration::from_millis(10_500);
        assert!(stamp(10_400).is_settled(now) && !stamp(10_490).is_settled(now) && !stamp(10_600).is_settled(now));
        assert!(stamp(8000).is_settled(now) && !stamp(9000).is_settled(now));
    }
}
